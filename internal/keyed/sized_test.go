package keyed

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const sizedRows = 40

var (
	layout = sparkjob.Layout{{Name: "bias", Shape: []int{3}, Kind: sparkjob.Weight}, {Name: "table", Shape: []int{sizedRows, width}, Kind: sparkjob.Weight}}
	// both are a table of raw ids, and one with a size.
	both = withSize(false).RowTables(layout)
)

func withSize(lone bool) sparkjob.Settings {
	s := settings
	s.Rule, s.Tables, s.Lone = sparkjob.RuleFollow, "1", lone
	return s
}

// follower is a worker that trains only the table with a size.
type follower struct {
	store    **Store
	rank     int
	seq      uint64
	position uint64
}

func (f *follower) exchange(r Request) Reply {
	f.seq++
	r.Position = f.position
	requests := []Request{{}, r}
	h := Header{Worker: &sparkjob.Identity{Rank: f.rank}, Seq: f.seq, Exact: true}
	reply := must(DecodeReplies(both, requests, must((*f.store).Exchange(h, must(EncodeRequests(both, requests, true)))), true))[1]
	f.position = reply.Position
	return reply
}

func following(r Request) Request {
	r.Follow = true
	return r
}

// weightsOf takes all first values to be 1.
func weightsOf(s *Store, h Header) []float32 {
	h.Sized = true
	values := slices.Repeat([]float32{1}, layout.Len())
	file, _ := partOf(s, h)
	must(0, Read(bytes.NewReader(file), Overlay(s.shard.specs, values)))
	return values
}

func TestAFollowerHearsOnceOfEachRowThatOthersHaveChanged(t *testing.T) {
	defer func(usual int) { followLen = usual }(followLen)
	followLen = 2 * 3 * (width + 8)
	store := must(Open(withSize(false), layout, optionsIn(t.TempDir())))
	defer func() { store.Close() }()
	first, second := &follower{store: &store}, &follower{store: &store, rank: 1}
	hears := func(r Request, more bool, want ...int64) {
		t.Helper()
		if reply := first.exchange(following(r)); !slices.Equal(reply.Changed, want) || reply.More != more || len(reply.Values) != len(want)*width {
			t.Fatalf("it hears %+v, and not of %v", reply, want)
		}
	}
	for range 9 {
		second.exchange(pushOf(0, 7, 8))
	}
	hears(pushOf(0, 1), false, 7, 8)
	hears(Request{}, false)
	second.exchange(pushOf(1, 2, 3, 4, 7))
	hears(Request{}, true, 2, 3, 4)
	hears(Request{}, false, 7)

	store.Close() // positions do not outlive a shard, so it hears of all
	store, followLen = must(Open(withSize(false), layout, store.Options)), 1<<20
	hears(Request{}, false, 1, 2, 3, 4, 7, 8)
}

func TestTheWorkersDecaysAddUpAndOutliveTheShard(t *testing.T) {
	defer func(usual int) { leastWork = usual }(leastWork)
	for _, leastWork = range []int{1, 1000} { // in the rows' file, or in the log
		store := must(Open(withSize(false), layout, optionsIn(t.TempDir())))
		first, second := &follower{store: &store}, &follower{store: &store, rank: 1}
		push := pushOf(2, 5)
		push.Decay = math.Ln2
		first.exchange(push)
		must(0, store.KeepBest(1))
		second.exchange(Request{Decay: math.Ln2})
		for range 9 {
			first.exchange(pushOf(0, 9))
		}
		store.Close()
		store = must(Open(withSize(false), layout, store.Options))
		now, best, moved := weightsOf(store, Header{}), weightsOf(store, Header{Best: 1}), 3+5*width+2
		got := []float32{now[0], now[3], now[moved], best[3], best[moved], second.exchange(Request{}).Decayed}
		if store.Close(); !slices.Equal(got, []float32{1, 0.25, 0.75, 0.5, 1.5, 2 * math.Ln2}) {
			t.Errorf("with logs of %d rows: %v", leastWork, got)
		}
	}
}

func TestALoneWorkersRowsReplaceTheFirstValues(t *testing.T) {
	store := must(Open(withSize(true), layout, optionsIn(t.TempDir())))
	defer store.Close()
	worker := &follower{store: &store}
	worker.exchange(pushOf(0, 0))
	worker.exchange(pushOf(1, 0))
	if got := weightsOf(store, Header{}); !slices.Equal(got[2:6], []float32{1, 0, 1, 0}) || got[3+width] != 1 {
		t.Fatal(got[:3+2*width])
	}
}

func TestTheSameMoveOfATableWithASizeOvershootsOnlyALittle(t *testing.T) {
	store := must(Open(withSize(false), layout, optionsIn(t.TempDir())))
	defer store.Close()
	for rank := range 4 {
		(&follower{store: &store, rank: rank}).exchange(pushOf(0, 0))
	}
	if got := weightsOf(store, Header{})[3]; got < 2.5 || got > 2.6 || math.Abs(store.Squares()-float64((got-1)*(got-1))) > 1e-5 {
		t.Fatal(got, store.Squares())
	}
}

func TestARowBeyondATablesSizeIsRefused(t *testing.T) {
	for _, key := range []int64{-1, sizedRows} {
		_, err := DecodeRequests(both, must(EncodeRequests(both, []Request{{}, pushOf(0, key)}, false)), false)
		if err == nil || !strings.Contains(err.Error(), `tensor "table" has only the rows from 0 to 39`) {
			t.Errorf("row %d: %v", key, err)
		}
	}
}
