package keyed

import (
	"cmp"
	"math"
	"slices"
)

const (
	// chunkLen rows are allocated at a time, so a table grows without being copied.
	chunkLen = 1 << 10
	// A table's index has so many parts, each for a range of hashes. Growing or sorting one takes little memory.
	bucketBits = 8
	// rowOverhead is a row's key and state, and its place in an index that has just doubled.
	rowOverhead = 8 + 12 + 11
)

// state is what a table keeps of a row beside its values.
type state struct {
	squares float32 // Adagrad's sum
	pushes  uint32
	cut     uint16 // the first that has it as it is now, or 0 if the base has; see [Cut]
	idle    uint8  // the jobs that have started from it since it was trained
	stride  uint8  // the code of its recent moves' root mean square, or 0
}

type chunk struct {
	keys   [chunkLen]int64
	states [chunkLen]state
	values []float32
	// The rows' names lie one after another in text. Both are nil until a row has one.
	ends []uint32
	text []byte
}

// bucket is a hash table with open addressing. It holds each row's number plus 1.
type bucket struct {
	places []uint32
	used   int
}

// table is one shard's rows of a keyed table. Rows are numbered as they come, and none is removed.
type table struct {
	width   int
	shards  uint64
	rows    int
	chunks  []*chunk
	buckets [1 << bucketBits]bucket

	// These are for a table with a size.
	changes changes
	decayed float32
	squares float64 // of all its values
}

func (t *table) key(row int) int64    { return t.chunks[row/chunkLen].keys[row%chunkLen] }
func (t *table) state(row int) *state { return &t.chunks[row/chunkLen].states[row%chunkLen] }

func (t *table) values(row int) []float32 {
	return t.chunks[row/chunkLen].values[row%chunkLen*t.width:][:t.width]
}

func (t *table) name(row int) []byte {
	c, i := t.chunks[row/chunkLen], row%chunkLen
	if c.ends == nil {
		return nil
	}
	return c.text[c.ends[i]:c.ends[i+1]]
}

func (t *table) bucketOf(hash uint64) *bucket { return &t.buckets[hash*t.shards>>(64-bucketBits)] }

// find returns a key's row, or -1.
func (t *table) find(key int64) int {
	hash := Hash(key)
	places := t.bucketOf(hash).places
	for mask := uint64(len(places) - 1); len(places) > 0; hash++ {
		if row := int(places[hash&mask]) - 1; row < 0 || t.key(row) == key {
			return row
		}
	}
	return -1
}

// add makes a row of zeros for a key that has none.
func (t *table) add(key int64, name []byte) (row int) {
	if row, t.rows = t.rows, t.rows+1; row%chunkLen == 0 {
		t.chunks = append(t.chunks, &chunk{values: make([]float32, chunkLen*t.width)})
	}
	c, i := t.chunks[row/chunkLen], row%chunkLen
	if c.keys[i] = key; c.ends == nil && len(name) > 0 {
		c.ends = make([]uint32, chunkLen+1)
	}
	if c.ends != nil {
		c.text = append(c.text, name...)
		c.ends[i+1] = uint32(len(c.text))
	}
	b := t.bucketOf(Hash(key))
	if b.used++; 4*b.used > 3*len(b.places) {
		old := b.places
		b.places = make([]uint32, max(8, 2*len(old)))
		for _, place := range old {
			if place > 0 {
				t.place(b, int(place-1))
			}
		}
	}
	t.place(b, row)
	return row
}

func (t *table) set(row int, r Row, cut uint16) {
	copy(t.values(row), r.Values)
	*t.state(row) = state{r.Squares, max(1, r.Pushes), cut, uint8(min(r.Idle, math.MaxUint8)), 0}
}

func (t *table) place(b *bucket, row int) {
	at, mask := Hash(t.key(row)), uint64(len(b.places)-1)
	for b.places[at&mask] != 0 {
		at++
	}
	b.places[at&mask] = uint32(row + 1)
}

// each calls f with the rows that have changed since a cut, in the order of their hashes.
func (t *table) each(since uint16, f func(row int) error) error {
	type entry struct {
		hash uint64
		row  int
	}
	var entries []entry
	for _, b := range &t.buckets {
		entries = entries[:0]
		for _, place := range b.places {
			if row := int(place) - 1; row >= 0 && t.state(row).cut > since {
				entries = append(entries, entry{Hash(t.key(row)), row})
			}
		}
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.hash, b.hash) })
		for _, e := range entries {
			if err := f(e.row); err != nil {
				return err
			}
		}
	}
	return nil
}

// cost returns about the bytes of one row.
func (t *table) cost(name []byte) int64 {
	return int64(rowOverhead + 4*t.width + min(4, len(name)) + len(name))
}
