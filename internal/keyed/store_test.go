package keyed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func optionsIn(dir string) Options {
	return Options{Dir: dir, Logged: true, Borrow: func(int64) bool { return true }}
}

func partOf(s *Store, h Header) ([]byte, Answer) {
	file, answer, err := s.Part(h)
	must(0, err)
	defer file.Close()
	return must(io.ReadAll(file)), answer
}

func pushTo(s *Store, seq uint64, keys ...int64) error {
	_, err := s.Exchange(Header{Worker: &sparkjob.Identity{}, Seq: seq}, must(EncodeRequests(tables, []Request{pushOf(0, keys...)}, false)))
	return err
}

// schedule runs workers against a store that suffers faults, and against a shard that hears each push once.
type schedule struct {
	*testing.T
	rng     *rand.Rand
	store   *Store
	model   *Shard
	workers [4]Header
	parts   [][]byte // of the last checkpoint
	cut     Cut
}

func (s *schedule) push(h Header) ([]byte, error) {
	r := pushOf(s.rng.IntN(width), s.rng.Int64N(4), 4+s.rng.Int64N(300))
	r.Versions[0], r.Squares[0], r.Names[1] = uint8(s.rng.IntN(256)), s.rng.Float32(), fmt.Appendf(nil, "\x01%d", r.Moved[1])
	r.Seen, r.Counts = []int64{-1 - s.rng.Int64N(9)}, []uint32{1}
	message := must(EncodeRequests(tables, []Request{r}, false))
	_, err := s.store.Exchange(h, message)
	return message, err
}

// restart kills the shard, perhaps in the middle of a record or while it writes its rows anew.
func (s *schedule) restart() {
	switch log := s.store.log; s.rng.IntN(3) {
	case 0:
		must(0, s.store.appendRecord(&log, Header{}, make([]byte, 50)))
		must(0, log.file.Truncate(log.size-1-s.rng.Int64N(60)))
	case 1:
		must(0, os.WriteFile(s.store.path("log", log.number+1), []byte("torn"), 0o600))
	}
	s.store.Close()
	s.store = must(Open(settings, nil, s.store.Options))
}

func (s *schedule) exchange(w *Header) {
	w.Seq++
	message := must(s.push(*w))
	s.model.Apply(must(DecodeRequests(tables, message, false)))
	for s.rng.IntN(5) == 0 { // the answer was lost
		if s.rng.IntN(2) == 0 {
			s.restart()
		}
		must(s.store.Exchange(*w, message))
	}
}

func (s *schedule) retry(w *Header) {
	old := *w
	*w = Header{Worker: &sparkjob.Identity{Rank: old.Worker.Rank, Attempt: old.Worker.Attempt + 1, Session: fmt.Sprint(s.rng.Int())}}
	if s.exchange(w); s.rng.IntN(2) == 0 {
		s.restart()
	}
	old.Seq++
	if _, err := s.push(old); !errors.Is(err, sparkjob.ErrFenced) {
		s.Fatalf("an earlier attempt's push got %v", err)
	}
}

func (s *schedule) checkpoint() {
	part, answer := partOf(s.store, Header{Since: s.cut})
	if answer.Whole {
		s.parts = nil
	}
	if s.rng.IntN(4) == 0 && s.parts != nil { // it could not be written
		return
	}
	if s.parts, s.cut = append(s.parts, part), answer.Cut; !reflect.DeepEqual(rowsIn(s.parts...), rowsIn(fileOf(s.model))) {
		s.Fatal("the checkpoint differs from the pushes that were answered")
	}
}

func TestRandomSchedulesLoseNoPushAndRepeatNone(t *testing.T) {
	defer func(usual int) { leastWork = usual }(leastWork)
	leastWork = 1
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := schedule{T: t, rng: rand.New(rand.NewPCG(seed, 0)), store: must(Open(settings, nil, optionsIn(t.TempDir()))), model: NewShard(tables, 1)}
			defer func() { s.store.Close() }()
			for rank := range s.workers {
				s.workers[rank].Worker = &sparkjob.Identity{Rank: rank}
			}
			for range 600 {
				switch w := &s.workers[s.rng.IntN(len(s.workers))]; s.rng.IntN(30) {
				case 0:
					s.retry(w)
				case 1, 2, 3:
					s.checkpoint()
				default:
					s.exchange(w)
				}
			}
			if s.restart(); !bytes.Equal(fileOf(s.store.shard), fileOf(s.model)) || s.store.log.number == 0 {
				t.Fatalf("the rows differ, or the log is still the first, after log %d", s.store.log.number)
			}
		})
	}
}

func TestAPartHasOnlyWhatHasChangedAndTheBestEpochStays(t *testing.T) {
	s := must(Open(settings, nil, optionsIn(t.TempDir())))
	defer s.Close()
	must(0, errors.Join(pushTo(s, 1, 1, 2), s.KeepBest(3)))
	first, answer := partOf(s, Header{})
	must(0, pushTo(s, 2, 2, 5))
	second, _ := partOf(s, Header{Since: answer.Cut})
	best, _ := partOf(s, Header{Best: 3})
	if _, has := rowsIn(second)[1]; has || len(rowsIn(second)) != 2 || !bytes.Equal(best, first) {
		t.Fatal(rowsIn(second), rowsIn(best))
	}
	if _, _, err := s.Part(Header{Best: 4}); !errors.Is(err, ErrNoBest) {
		t.Fatal(err)
	}
}

func TestWhatIsRefusedChangesNothing(t *testing.T) {
	o, room := optionsIn(t.TempDir()), int64(300)
	o.Borrow = func(bytes int64) bool { room -= bytes; return room >= 0 }
	s := must(Open(settings, nil, o))
	defer s.Close()
	must(0, pushTo(s, 1, 1, 2))
	before, other := fileOf(s.shard), NewShard(tables, 1)
	other.Apply(sent(pushOf(0, 9), true))
	full, cut := pushTo(s, 2, 2, 3, 4), s.Load(fileOf(other)[:len(fileOf(other))-1])
	if !errors.Is(full, ErrFull) || !errors.Is(cut, ErrDamaged) || !bytes.Equal(fileOf(s.shard), before) {
		t.Fatal(full, cut)
	}
}

func TestALogThatIsDamagedBeforeItsEndIsRefused(t *testing.T) {
	s := must(Open(settings, nil, optionsIn(t.TempDir())))
	must(0, pushTo(s, 1, 1))
	end := s.log.size
	must(0, pushTo(s, 2, 2))
	must(s.log.file.WriteAt([]byte("wrong"), end-5))
	s.Close()
	if _, err := Open(settings, nil, s.Options); err == nil || !strings.Contains(err.Error(), "is damaged at byte") {
		t.Fatal(err)
	}
}

func FuzzLog(f *testing.F) {
	s := must(Open(settings, nil, optionsIn(f.TempDir())))
	must(0, pushTo(s, 1, 1, 2))
	s.Close()
	f.Add(must(os.ReadFile(s.path("log", 0))))
	f.Fuzz(func(t *testing.T, log []byte) {
		s := must(Open(settings, nil, optionsIn(t.TempDir())))
		s.Close()
		must(0, os.WriteFile(s.path("log", 0), log, 0o600))
		if s, err := Open(settings, nil, s.Options); err == nil {
			s.Close()
			if kept := must(os.ReadFile(s.path("log", 0))); !slices.Equal(kept, log[:len(kept)]) {
				t.Fatal("recovery has changed the log's whole records")
			}
		}
	})
}
