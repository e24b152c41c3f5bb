package sparkjob

import (
	"cmp"
	"slices"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	// A model with fewer dense weights is copied whole in a millisecond.
	leastFragmented = 1 << 22
	// A larger one has at least so many fragments, of at most so many values.
	leastFragments, mostFragmentLen = 16, 1 << 24
	// A turn has at least so many steps: one each for the push, the reply and the correction.
	leastTurnSteps = 3
)

// Range is a part of a model's flat vector.
type Range struct {
	Offset int `json:"offset"`
	Len    int `json:"length"`
}

// Fragment is some blocks of dense weights, which pass between a training loop and its agent together. They lie one after
// another in a window that all fragments share, so neither needs room for a copy of the model. Fragments count from 1.
type Fragment []Range

// WindowLen returns the values that a worker's window should hold, or 0 if the model is not cut into fragments.
func (s Settings) WindowLen(l Layout) int {
	if dense := s.Ruled(l).Weights(); s.ExchangeRule().Fragmented && dense >= leastFragmented {
		return min(mostFragmentLen, dense/leastFragments+sparse.MaxBlockLen)
	}
	return 0
}

// WorthStaggering is false where every exchange has a cost of its own: a scan of the tables, or a wait for other workers.
func (s Settings) WorthStaggering(l Layout) bool {
	return s.WindowLen(l) > 0 && s.Tables == "" && s.Staleness == nil && !s.Unpruned()
}

// Turns returns how many exchanges a period of so many steps has.
func (s Settings) Turns(period int) int {
	if !s.Staggered {
		return 1
	}
	return max(1, min(leastFragments, period/leastTurnSteps))
}

// Placed is a worker's view of a shard: its blocks, and where each lies when it is staged.
type Placed struct {
	Blocks []easgd.Block
	Values [][]float32
}

// Place cuts the shards' dense weights into fragments that fit the window, which must hold any block. All
// other blocks lie in the flat vector, and so do those weights if the window is empty. A fragment ends within a band only if no window can hold that.
func Place(shards []Shard, flat, window []float32) ([]Placed, []Fragment) {
	type block struct{ shard, id int }
	placed, dense := make([]Placed, len(shards)), []block{}
	for i, shard := range shards {
		placed[i] = Placed{shard.Blocks(), shard.View(flat)}
		for id, span := range shard {
			if len(window) > 0 && !span.Buffer && span.Width == 0 {
				dense = append(dense, block{i, id})
			}
		}
	}
	slices.SortFunc(dense, func(a, b block) int { return cmp.Compare(shards[a.shard][a.id].Offset, shards[b.shard][b.id].Offset) })
	var fragments []Fragment
	used := len(window)
	for _, b := range dense {
		span := shards[b.shard][b.id]
		if used > 0 && used+max(span.Len, span.Rows*span.Columns) > len(window) {
			fragments, used = append(fragments, nil), 0
		}
		fragments[len(fragments)-1].extend(Range{span.Offset, span.Len})
		placed[b.shard].Blocks[b.id].Fragment, placed[b.shard].Values[b.id] = len(fragments), window[used:used+span.Len]
		used += span.Len
	}
	return placed, fragments
}

func (f *Fragment) extend(r Range) {
	if last := len(*f) - 1; last >= 0 && (*f)[last].Offset+(*f)[last].Len == r.Offset {
		(*f)[last].Len += r.Len
	} else {
		*f = append(*f, r)
	}
}
