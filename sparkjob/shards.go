package sparkjob

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparse"
)

// minSlice is the fewest values worth giving to each shard. A smaller slice of a
// tensor would spend more on block headers than it gains in balance.
const minSlice = 256

// Span is where one block lies in the model.
type Span struct {
	Tensor string `json:"tensor"`
	Offset int    `json:"offset"` // in the model's flat vector
	Len    int    `json:"length"`
	Buffer bool   `json:"buffer"`
	Shared bool   `json:"shared,omitempty"`
	// Rows, Columns, Width and Linear are those of [easgd.Block].
	Rows    int  `json:"rows,omitempty"`
	Columns int  `json:"columns,omitempty"`
	Width   int  `json:"width,omitempty"`
	Linear  bool `json:"linear,omitempty"`
}

// Shard is one server's part of a model, as spans in the order of their block ids.
type Shard []Span

// Split divides a layout among n shards.
//
// Every large tensor is sliced over all of them. Tensors differ widely in how fast
// they change, so this gives each shard a like sample of the model, and each can
// prune on its own. A small tensor goes whole to the shard that has least.
func (l Layout) Split(n int) []Shard { return l.split(n, false, nil) }

// split can also keep each of a matrix's [easgd.Bands] whole, on the shard that has least.
// It cuts a table only between rows.
func (l Layout) split(n int, banded bool, tables map[string]bool) []Shard {
	shards, sizes := make([]Shard, n), make([]int, n)
	least := func() int { return slices.Index(sizes, slices.Min(sizes)) }
	give := func(shard int, span Span, to int) {
		sizes[shard] += to - span.Offset
		for ; span.Offset < to; span.Offset, span.Rows = span.Offset+span.Len, 0 {
			span.Len = min(to-span.Offset, sparse.MaxBlockLen-sparse.MaxBlockLen%max(1, span.Width))
			shards[shard] = append(shards[shard], span)
		}
	}
	offset, linear := 0, l.linear()
	for _, t := range l {
		span, size := Span{Tensor: t.Name, Offset: offset, Buffer: t.Kind != Weight, Shared: t.Kind == shared}, t.Len()
		var bands []int
		if banded && t.Kind == Weight && !tables[t.Name] {
			span.Columns, bands = easgd.Bands(t.Shape)
			span.Linear = linear
		}
		switch {
		case tables[t.Name]:
			span.Width = t.Shape[1]
			for i := range n {
				span.Offset = offset + t.Shape[0]*i/n*span.Width
				give(i, span, offset+t.Shape[0]*(i+1)/n*span.Width)
			}
		case bands != nil:
			for _, span.Rows = range bands {
				end := span.Offset + span.Rows*span.Columns
				give(least(), span, end)
				span.Offset = end
			}
		case size < n*minSlice:
			give(least(), span, offset+size)
		default:
			for i := range n {
				span.Offset = offset + size*i/n
				give(i, span, offset+size*(i+1)/n)
			}
		}
		offset += size
	}
	return shards
}

// Len returns the number of values in the shard.
func (s Shard) Len() int {
	n := 0
	for _, span := range s {
		n += span.Len
	}
	return n
}

// Weights returns how many of the shard's values are trained.
func (s Shard) Weights() int {
	n := 0
	for _, span := range s {
		if !span.Buffer {
			n += span.Len
		}
	}
	return n
}

// Blocks describes the shard to the exchange rule.
func (s Shard) Blocks() []easgd.Block {
	blocks := make([]easgd.Block, len(s))
	for id, span := range s {
		blocks[id] = easgd.Block{Len: span.Len, Buffer: span.Buffer, Shared: span.Shared, Rows: span.Rows, Columns: span.Columns, Width: span.Width, Linear: span.Linear}
	}
	return blocks
}

// View returns the shard's blocks within a model's flat vector, without copying.
func (s Shard) View(flat []float32) [][]float32 {
	parts := make([][]float32, len(s))
	for id, span := range s {
		parts[id] = flat[span.Offset : span.Offset+span.Len]
	}
	return parts
}

// Explain names the tensor in an error that names only a block.
func (s Shard) Explain(err error) error {
	if block, ok := errors.AsType[*easgd.BlockError](err); ok {
		return fmt.Errorf("tensor %q: %w", s[block.Block].Tensor, block.Err)
	}
	return err
}
