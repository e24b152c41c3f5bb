package sparkjob

import (
	"fmt"
	"slices"
)

const (
	// A block's header costs about as much as a push of blockCost weights.
	blockCost = 170
	// Tensors below tinyLen values are packed, up to packLen values together.
	tinyLen, packLen = 512, 4096
	// fewTensors are never packed, because those that share a block are also pruned as one.
	fewTensors = 256
)

// WorthPacking reports whether tiny tensors would add a quarter or more to each push.
func (l Layout) WorthPacking() bool {
	saved := len(l.exchanged()) - len(l.packed(nil))
	return saved >= fewTensors && 4*blockCost*saved >= l.Len()
}

// Split divides a layout among the job's shards.
func (s Settings) Split(l Layout) []Shard {
	tables, l := s.tables(l), slices.Clone(l)
	for _, i := range places(s.Shared, l, func(t Tensor) bool { return t.Kind == Buffer }) {
		l[i].Kind = shared
	}
	if s.Packed {
		l = l.packed(tables)
	}
	return l.split(s.Shards, s.ExchangeRule().Banded, tables)
}

func (l Layout) exchanged() (kept Layout) {
	for _, t := range l {
		if t.Len() > 0 {
			kept = append(kept, t)
		}
	}
	return kept
}

// packed joins each run of tiny tensors of one kind into one. The flat vector stays the same.
func (l Layout) packed(tables map[string]bool) (packs Layout) {
	first := "" // of the open pack
	for _, t := range l.exchanged() {
		if t.Len() >= tinyLen || tables[t.Name] {
			packs, first = append(packs, t), ""
			continue
		}
		if last := len(packs) - 1; first != "" && packs[last].Kind == t.Kind && packs[last].Len()+t.Len() <= packLen {
			packs[last] = Tensor{Name: fmt.Sprintf("%s to %s", first, t.Name), Shape: []int{packs[last].Len() + t.Len()}, Kind: t.Kind}
		} else {
			packs, first = append(packs, t), t.Name
		}
	}
	return packs
}
