package keyed

import (
	"fmt"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	// MaxMessage bounds the bytes of a worker's requests to one shard, and of their replies, as float32.
	MaxMessage = 512 << 20
	// reachUnits is how finely a reach travels, for each length of its move.
	reachUnits = 8
)

// Request is what a worker tells and asks of one table. Each list of keys should ascend.
type Request struct {
	// Moved are the rows that it has trained since it last said so. Each has the version that it was trained from,
	// its values then, its move, what that adds to its sum of squares, and if that version is 0 its [Row.Name].
	Moved        []int64
	Versions     []uint8
	Bases, Moves []float32
	Squares      []float32
	Names        [][]byte
	// reaches travel in the place of Bases.
	reaches []float32

	// Seen are the keys that were too rare for a row, with how often it has met each.
	Seen   []int64
	Counts []uint32

	// Wanted are the rows that it needs, with the version that it holds of each, or 0.
	Wanted []int64
	Held   []uint8

	// The rest is for a table with a size. Decay comes before the moves: all rows shrink to exp(-Decay) of their size.
	Decay float32
	// Follow also wants each row that others have changed since a Position, which an earlier reply gave, or 0.
	Follow   bool
	Position uint64
	// Last has the moves rounded finely, since no later one will carry what is left out.
	Last    bool
	changed []int64
	more    bool
	size    int // as it was decoded
}

// Reply has the version of each wanted row.
type Reply struct {
	Versions []uint8
	// Counts are for those that do not exist, and say how often each key has been seen.
	Counts []uint32
	// Squares and Values are for those that exist in another version than the one held.
	Squares, Values []float32
	strides         []uint8
	// Sent are the request's moves as they travelled. Only [Join] sets them.
	Sent []float32

	// The rest is for a table with a size. Decayed sums all workers' decays.
	Decayed float32
	// Changed are the rows that follow the wanted ones, as if they had been wanted. More of them come after Position.
	Changed  []int64
	Position uint64
	More     bool
}

// EncodeRequests takes one for each table, and leaves in their Moves what was sent.
func EncodeRequests(tables []sparkjob.KeyedTable, requests []Request, exact bool) (b []byte, _ error) {
	for i, r := range requests {
		if !finite(r.Moves, r.Squares) {
			return nil, fmt.Errorf("%s: %w", nameOf(tables[i]), sparse.ErrNotFinite)
		}
		step := 1.0
		if r.Last {
			step /= 8
		}
		b = sparse.AppendPacked(appendKeys(b, r.Moved), r.Versions)
		b = appendRows(b, r.Moves, r.Squares, exact, func(_ int, size float64) float64 { return step * size })
		reaches, width := make([]int32, len(r.Moved)), tables[i].Width
		for j := range reaches {
			reaches[j] = int32(math.Round(reachUnits * float64(along(r.Bases[j*width:], r.Moves[j*width:][:width]))))
		}
		b = appendNumbers(b, reaches, func(x int32) uint64 { return uint64(uint32(x<<1 ^ x>>31)) })
		b = appendNumbers(b, r.Names, func(name []byte) uint64 { return uint64(len(name)) })
		b = sparse.AppendPacked(b, slices.Concat(r.Names...))
		b = appendCounts(appendKeys(b, r.Seen), r.Counts)
		b = sparse.AppendPacked(appendKeys(b, r.Wanted), r.Held)
		if tables[i].Sized() {
			b = appendNews(b, r.Decay, r.Position, r.Follow)
		}
	}
	return b, nil
}

func nameOf(t sparkjob.KeyedTable) string {
	if t.Sized() {
		return fmt.Sprintf("tensor %q", t.Name)
	}
	return fmt.Sprintf("table %q", t.Name)
}

func finite(values, squares []float32) bool {
	return sparse.Finite(values) && sparse.Finite(squares) && !slices.ContainsFunc(squares, func(x float32) bool { return x < 0 })
}

// DecodeRequests checks all of a message.
func DecodeRequests(tables []sparkjob.KeyedTable, message []byte, exact bool) ([]Request, error) {
	c, requests := &columns{data: message, room: MaxMessage / 4}, make([]Request, len(tables))
	for i, t := range tables {
		r, before := &requests[i], len(c.data)
		r.Moved = c.keys(t.Width)
		n := len(r.Moved)
		r.Versions = c.bytes(n)
		if r.Moves, r.Squares = c.rows(n, t.Width, exact); !finite(r.Moves, r.Squares) {
			return nil, fmt.Errorf("%s: %w", nameOf(t), sparse.ErrNotFinite)
		}
		r.reaches = readNumbers(c, n, func(x uint64) float32 { return float32(int32(x>>1)^-int32(x&1)) / reachUnits })
		r.Names = c.names(n)
		r.Seen = c.keys(0)
		r.Counts = c.counts(len(r.Seen))
		r.Wanted = c.keys(t.Width)
		r.Held = c.bytes(len(r.Wanted))
		if t.Sized() {
			r.Decay, r.Position, r.Follow = c.news()
			if outside := func(key int64) bool { return key < 0 || key >= int64(t.Rows) }; len(r.Seen) > 0 || slices.ContainsFunc(r.Moved, outside) {
				return nil, fmt.Errorf("%s has only the rows from 0 to %d", nameOf(t), t.Rows-1)
			}
		}
		r.size = before - len(c.data)
	}
	return requests, c.end()
}

func (c *columns) names(n int) [][]byte {
	total := 0
	lengths := readNumbers(c, n, func(x uint64) int { total += int(uint16(x)); return int(uint16(x)) })
	names := make([][]byte, n)
	if c.claim(uint64(total/32), 0); c.err != nil {
		return names
	}
	text := c.bytes(total)
	for i, length := range lengths {
		names[i], text = text[:length], text[length:]
	}
	return names
}

// stepFor keeps the error in a row's copy below its recent moves. The worker trains that error away, and its move
// then puts the opposite on the row. So the two must shrink together, for a row to settle.
func stepFor(size float64, stride uint8) float64 {
	if stride == 0 {
		return size / 8
	}
	return min(0.7*size, 2.5*float64(magnitudes[stride]))
}

// appendReply takes one of [Shard.Answer]. A message has one for each table.
func appendReply(b []byte, t sparkjob.KeyedTable, request Request, r Reply, exact bool) []byte {
	if t.Sized() {
		b = appendKeys(appendNews(b, r.Decayed, r.Position, r.More), r.Changed)
	}
	ahead := make([]byte, len(r.Versions))
	for j, version := range r.Versions {
		ahead[j] = version - request.Held[j]
	}
	b = appendCounts(sparse.AppendPacked(b, ahead), r.Counts)
	return appendRows(b, r.Values, r.Squares, exact, func(row int, size float64) float64 { return stepFor(size, r.strides[row]) })
}

// DecodeReplies checks all of a message.
func DecodeReplies(tables []sparkjob.KeyedTable, requests []Request, message []byte, exact bool) ([]Reply, error) {
	c, replies := &columns{data: message, room: MaxMessage / 4}, make([]Reply, len(tables))
	for i, t := range tables {
		r, absent, changed := &replies[i], 0, 0
		if t.Sized() {
			r.Decayed, r.Position, r.More = c.news()
			r.Changed = c.keys(t.Width)
		}
		all := slices.Concat(requests[i].Held, make([]uint8, len(r.Changed)))
		r.Versions = c.bytes(len(all))
		for j, held := range all {
			if r.Versions[j] += held; r.Versions[j] == 0 {
				absent++
			} else if r.Versions[j] != held {
				changed++
			}
		}
		r.Counts = c.counts(absent)
		r.Values, r.Squares = c.rows(changed, t.Width, exact)
	}
	return replies, c.end()
}
