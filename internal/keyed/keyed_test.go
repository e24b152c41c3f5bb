package keyed

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

const width = 16

var (
	tables   = []sparkjob.KeyedTable{{Name: "t", Width: width}}
	settings = sparkjob.Settings{Workers: 4, Shards: 1, Keyed: tables}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pushOf moves one value of each of some new rows by 1.
func pushOf(column int, keys ...int64) Request {
	n := len(keys)
	r := Request{Moved: keys, Versions: make([]uint8, n), Bases: make([]float32, n*width), Moves: make([]float32, n*width), Squares: make([]float32, n), Names: make([][]byte, n)}
	for i := range keys {
		r.Moves[i*width+column] = 1
	}
	return r
}

func sent(r Request, exact bool) []Request {
	return must(DecodeRequests(tables, must(EncodeRequests(tables, []Request{r}, exact)), exact))
}

func fileOf(s *Shard) []byte {
	var file bytes.Buffer
	must(0, s.write(&file, kinds{true, true}, 0))
	return file.Bytes()
}

func rowsIn(files ...[]byte) map[int64]Row {
	rows := map[int64]Row{}
	for _, file := range files {
		must(0, Read(bytes.NewReader(file), func(r Row) error {
			r.Values, r.Name = slices.Clone(r.Values), append([]byte(nil), r.Name...)
			rows[r.Key] = r
			return nil
		}))
	}
	return rows
}

// Python's test_a_row_starts_as_on_the_shards has the same values.
func TestARowStartsAsInPython(t *testing.T) {
	row := make([]float32, 3)
	if Start(row, sparkjob.KeyedTable{Seed: 12345, Bound: 0.5}, -7); !slices.Equal(row, []float32{-0.1211441159248352, -0.41897833347320557, -0.39108192920684814}) {
		t.Fatal(row)
	}
}

func TestMovesAtRightAnglesAddUpAndTheSameMoveCountsTwiceAtMost(t *testing.T) {
	shard := NewShard(tables, 1)
	for worker := range width {
		shard.Apply(sent(pushOf(worker, 1), true))
		shard.Apply(sent(pushOf(0, 2), true))
	}
	rows := rowsIn(fileOf(shard))
	if slices.Min(rows[1].Values) != 1 || rows[2].Values[0] != 2 {
		t.Fatal(rows)
	}
}

func TestAWorkerHearsOnlyOfRowsThatDifferFromItsOwn(t *testing.T) {
	shard := NewShard(tables, 1)
	shard.Apply(sent(pushOf(0, 1, 2, 3), true))
	shard.Apply(sent(pushOf(1, 2), true))
	shard.Apply(sent(Request{Seen: []int64{4}, Counts: []uint32{5}}, true))
	requests := sent(Request{Wanted: []int64{1, 2, 4, 5}, Held: []uint8{1, 1, 0, 0}}, true)
	got := must(DecodeReplies(tables, requests, appendReply(nil, tables[0], requests[0], shard.Answer(requests)[0], true), true))[0]
	if !slices.Equal(got.Versions, []uint8{1, 2, 0, 0}) || !slices.Equal(got.Counts, []uint32{5, 0}) || !slices.Equal(got.Values, rowsIn(fileOf(shard))[2].Values) {
		t.Fatalf("%+v", got)
	}
}

func TestRoundedMovesArriveCloseAtAnyScale(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, scale := range []float64{1e-9, 1e-3, 1e4} {
		r := pushOf(0, slices.Repeat([]int64{1}, 100)...)
		for i := range r.Moves {
			r.Moves[i] = float32(scale * rng.NormFloat64())
		}
		moves, sum := slices.Clone(r.Moves), 0.0
		for i, x := range sent(r, false)[0].Moves {
			sum += math.Pow(float64(x-moves[i])/scale, 2) / float64(len(moves))
		}
		if sum > 0.1 {
			t.Errorf("at scale %g, rounding adds %g of the moves' variance", scale, sum)
		}
	}
}

func TestAMagnitudeGetsTheNearestCode(t *testing.T) {
	for x := 1e-15; x < 1e7; x *= 1.01 {
		if want := max(0, min(255, math.Round(4*math.Log2(x))+unitCode)); float64(codeOf(x)) != want || codeOf(0) != 0 {
			t.Fatalf("%g has code %d, not %g", x, codeOf(x), want)
		}
	}
}

func TestAMoveThatIsNotFiniteIsRefused(t *testing.T) {
	r := pushOf(0, 1)
	r.Moves[3] = float32(math.Inf(1))
	if _, err := EncodeRequests(tables, []Request{r}, false); !errors.Is(err, sparse.ErrNotFinite) {
		t.Fatal(err)
	}
}

func TestTheShardsFilesAreInOrderOneAfterAnother(t *testing.T) {
	all := make([]int64, 5000)
	for i := range all {
		all[i] = int64(i-2500) << 40
	}
	push := pushOf(0, all...)
	push.Names[2000] = []byte("\x01a name")
	var files [][]byte
	var hashes []uint64
	for _, part := range Split(tables, []Request{push}, 3) {
		shard := NewShard(tables, 3)
		shard.Apply(sent(part[0], true))
		files = append(files, fileOf(shard))
		must(0, Read(bytes.NewReader(fileOf(shard)), func(r Row) error { hashes = append(hashes, Hash(r.Key)); return nil }))
		if rows, _ := shard.Size(); rows < 1500 {
			t.Errorf("a shard has only %d rows", rows)
		}
	}
	rows := rowsIn(files...)
	if !slices.IsSorted(hashes) || !slices.Equal(slices.Sorted(maps.Keys(rows)), all) || string(rows[all[2000]].Name) != "\x01a name" {
		t.Fatal("the files lack rows, their order or a name")
	}
}

func FuzzRead(f *testing.F) {
	shard, push := NewShard(tables, 1), pushOf(0, 1, 2)
	push.Names[1] = []byte("\x01two")
	shard.Apply(sent(push, true))
	f.Add(fileOf(shard))
	f.Fuzz(func(t *testing.T, file []byte) {
		first, second := NewShard(tables, 1), NewShard(tables, 1)
		if first.Load(bytes.NewReader(file)) == nil {
			if err := second.Load(bytes.NewReader(fileOf(first))); err != nil || !bytes.Equal(fileOf(first), fileOf(second)) {
				t.Fatalf("the rows do not survive a second file: %v", err)
			}
		}
	})
}

func FuzzExchange(f *testing.F) {
	for _, exact := range []bool{false, true} {
		push, sized := pushOf(0, 1, 2), pushOf(1, 0, 5)
		push.Names[0], push.Seen, push.Counts, push.Wanted, push.Held = []byte("\x01one"), []int64{3}, []uint32{2}, []int64{1, 3}, []uint8{0, 0}
		sized.Decay, sized.Follow = 0.1, true
		f.Add(must(EncodeRequests(both, []Request{push, sized}, exact)), exact)
	}
	f.Fuzz(func(t *testing.T, message []byte, exact bool) {
		_, _ = DecodeReplies(both, []Request{{Held: []uint8{0, 1, 2}}, {Held: []uint8{3}}}, message, exact)
		asked, err := DecodeRequests(both, message, exact)
		if err != nil {
			return
		}
		shard, requests := NewShard(both, 1), slices.Clone(asked)
		shard.Apply(requests)
		shard.Follow(requests)
		replies := shard.Answer(requests)
		message = appendReply(appendReply(nil, both[0], requests[0], replies[0], exact), both[1], requests[1], replies[1], exact)
		got, err := DecodeReplies(both, asked, message, exact)
		if err != nil || !slices.Equal(got[0].Versions, replies[0].Versions) || !slices.Equal(got[1].Versions, replies[1].Versions) {
			t.Fatalf("the reply does not arrive: %v", err)
		}
	})
}
