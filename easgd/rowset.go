package easgd

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// Row names one row of a table, by its block and its place among that block's rows.
type Row struct{ Block, Index int }

// rowSet is some of one block's rows. No call's cost grows with the block.
type rowSet struct {
	has  []uint64
	rows []uint16
}

func newRowSets(blocks []Block, ids []int) []rowSet {
	sets := make([]rowSet, len(blocks))
	for _, id := range ids {
		sets[id].has = make([]uint64, blocks[id].Len/blocks[id].Width/64+1)
	}
	return sets
}

// add reports whether the row is new.
func (s *rowSet) add(row int) bool {
	word, bit := &s.has[row/64], uint64(1)<<(row%64)
	if *word&bit != 0 {
		return false
	}
	*word, s.rows = *word|bit, append(s.rows, uint16(row))
	return true
}

// drain empties the set, and returns its rows in order. They are valid until the next add.
func (s *rowSet) drain() []uint16 {
	rows := s.rows
	for _, row := range rows {
		s.has[row/64] = 0
	}
	slices.Sort(rows)
	s.rows = rows[:0]
	return rows
}

// eachRow calls f with the part of v that lies in each row that it touches.
func eachRow(v *sparse.Vector, width int, f func(row int, part sparse.Vector)) {
	for i := len(v.Indices); i < len(v.Values); i++ { // a dense vector has none
		v.Indices = append(v.Indices, uint16(i))
	}
	for from, to := 0, 0; from < len(v.Indices); from = to {
		row := int(v.Indices[from]) / width
		for end := (row + 1) * width; to < len(v.Indices) && int(v.Indices[to]) < end; {
			to++
		}
		f(row, sparse.Vector{Indices: v.Indices[from:to], Values: v.Values[from:to]})
	}
}

// rowWriter encodes the differences of rows, block by block.
type rowWriter struct {
	encoder sparse.Encoder
	v       sparse.Vector // what was sent of the latest block
	update  Update
}

// write adds those of a block's rows in which x differs from r.
func (w *rowWriter) write(id, width int, rows []uint16, x, r []float32) (err error) {
	w.v.Reset()
	for _, row := range rows {
		if from := int(row) * width; !slices.Equal(x[from:from+width], r[from:from+width]) {
			for i := from; i < from+width; i++ {
				w.v.Indices, w.v.Values = append(w.v.Indices, uint16(i)), append(w.v.Values, x[i]-r[i])
			}
		}
	}
	if len(w.v.Values) == 0 {
		return nil
	}
	run := w.run()
	if *run, err = w.encoder.AppendRows(*run, id, width, &w.v); err != nil {
		return &BlockError{id, err}
	}
	return nil
}

// writeDecay must come before the block's rows.
func (w *rowWriter) writeDecay(id int, share float32) {
	run := w.run()
	*run = sparse.AppendDecay(*run, id, share)
}

func (w *rowWriter) run() *[]byte {
	if len(w.update) == 0 || len(w.update[len(w.update)-1]) > stripeLen {
		w.update = append(w.update, nil)
	}
	return &w.update[len(w.update)-1]
}

// take returns all that has been written, which is the caller's to keep.
func (w *rowWriter) take() (u Update) {
	u, w.update = w.update, nil
	return u
}
