package bridgetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// The simulation drives the pure state of a shard and its workers through schedules
// that sockets would take hours to produce. It checks that
//
//   - each session's pushes are applied in order, once, and never after it was fenced;
//   - a replica always holds exactly what was published under its version;
//   - a restart goes on from the newest replica;
//   - once the faults end, every push is acknowledged and the centre reaches the target.
type simulation struct {
	rng      *rand.Rand
	settings sparkjob.Settings
	center   *easgd.Center
	members  *sparkjob.Members
	workers  []*simulated // by rank
	wire     []delivery   // pushes that may arrive at any later time, or never

	published map[uint64]string // digests, by version
	applied   map[string]uint64 // the last sequence number, by session
	attempts  int64
}

type simulated struct {
	id         sparkjob.Identity
	member     *sparkjob.Member
	replica    *easgd.Replica
	x, staging []float32
	version    uint64
	seq, acked uint64
	pending    easgd.Update
	waiting    bool
}

type delivery struct {
	member *sparkjob.Member
	seq    uint64
	update easgd.Update
}

var (
	simulatedBlocks = []easgd.Block{{Len: 2}}
	simulatedTarget = []float32{3, -5}
)

func (s *simulation) boot() {
	s.center, s.members = must(easgd.NewCenter(s.settings.ExchangeRule(), simulatedBlocks, make([]float32, 2))), sparkjob.NewMembers(s.settings)
}

func (s *simulation) newReplica(from easgd.CatchUp) (*easgd.Replica, []float32) {
	staging := make([]float32, 2)
	replica := easgd.NewReplica(s.settings.ExchangeRule(), simulatedBlocks, [][]float32{staging})
	must(0, replica.Receive(from.Update, true))
	replica.Stage()
	return replica, staging
}

func (s *simulation) publishedDigest() string {
	replica, _ := s.newReplica(must(s.center.Snapshot()))
	return replica.Digest()
}

// retry replaces a rank's worker. The old one's pushes stay on the wire.
func (s *simulation) retry(rank int) {
	s.attempts++
	w := &simulated{id: sparkjob.Identity{Rank: rank, Attempt: s.attempts, Session: fmt.Sprint(s.attempts)}, version: s.center.Version()}
	w.member = must(s.members.Join(w.id, nil, 0))
	w.replica, w.staging = s.newReplica(must(s.center.Snapshot()))
	w.x, s.workers[rank] = slices.Clone(w.staging), w
}

func (s *simulation) resume(w *simulated) {
	w.member = must(s.members.Join(w.id, &sparkjob.Resume{Version: w.version, Acked: w.acked}, 0))
}

// send trains and pushes, or sends the pending push again.
func (s *simulation) send(w *simulated) {
	if !w.waiting {
		for i, target := range simulatedTarget {
			w.x[i] += (target - w.x[i]) / 2
		}
		copy(w.staging, w.x)
		w.seq, w.waiting, w.pending = w.seq+1, true, easgd.Update{slices.Concat(must(w.replica.Push(s.members.Live(), false))...)}
	}
	s.wire = append(s.wire, delivery{w.member, w.seq, w.pending})
}

func (s *simulation) deliver(d delivery) error {
	workers, err := s.members.Admit(d.member, sparkjob.Push{Seq: d.seq})
	if zombie := s.workers[d.member.Rank].member != d.member; zombie != errors.Is(err, sparkjob.ErrFenced) || !zombie && err != nil {
		return fmt.Errorf("a push of a worker that is fenced=%v got the error %q", zombie, fmt.Sprint(err))
	}
	if workers > 0 {
		if s.applied[d.member.Session]++; s.applied[d.member.Session] != d.seq {
			return fmt.Errorf("push %d was applied as number %d", d.seq, s.applied[d.member.Session])
		}
		s.center.Apply(must(s.center.Check(d.update)), easgd.Origin{Rank: d.member.Rank, Workers: workers})
		s.members.Applied(d.member, 0)
	}
	if s.members.TakePublication() {
		must(0, s.center.Publish())
		s.published[s.center.Version()] = s.publishedDigest()
	}
	return nil
}

// hear takes in the server's state, if the worker has an exchange under way.
func (s *simulation) hear(w *simulated) error {
	if !w.waiting {
		return nil
	}
	catchUp := must(s.center.Since(w.version))
	must(0, w.replica.Receive(catchUp.Update, catchUp.Snapshot))
	if w.version = catchUp.Version; w.replica.Digest() != s.published[w.version] {
		return fmt.Errorf("replica %d is not version %d", w.id.Rank, w.version)
	}
	if w.member.Acked == w.seq && s.members.MayProceed(w.member) {
		w.replica.Release(w.member.Due, w.version)
		w.x[0], w.x[1], w.acked, w.waiting = w.x[0]+w.staging[0], w.x[1]+w.staging[1], w.seq, false
	}
	return nil
}

// restart loses all of the server's state but the initial checkpoint.
func (s *simulation) restart() error {
	newest := slices.MaxFunc(s.workers, func(a, b *simulated) int { return int(a.version) - int(b.version) })
	base := s.center.Version() + 1000
	s.boot()
	must(0, s.center.Rebase(base, must(newest.replica.Snapshot()), newest.version))
	s.members.Rebase(base, 0)
	if s.wire, s.published[base] = nil, s.publishedDigest(); s.published[base] != s.published[newest.version] {
		return errors.New("published progress was lost")
	}
	restored := newest.version
	for _, w := range s.workers {
		s.resume(w)
		s.send(w) // a worker finds the server gone during an exchange
		w.replica.Restarted(restored)
		s.applied[w.id.Session] = w.acked
	}
	return nil
}

func (s *simulation) step() error {
	w := s.workers[s.rng.IntN(len(s.workers))]
	switch roll := s.rng.IntN(100); {
	case roll < 30:
		s.send(w)
	case roll < 55:
		return s.hear(w)
	case roll < 58:
		s.members.Leave(w.member)
		s.resume(w)
	case roll < 61:
		s.retry(w.id.Rank)
	case roll < 64:
		return s.restart()
	case len(s.wire) > 0:
		i := s.rng.IntN(len(s.wire))
		d := s.wire[i]
		if roll < 90 { // or else it stays, to arrive again
			s.wire = slices.Delete(s.wire, i, i+1)
		}
		if roll >= 72 { // or else it is dropped
			return s.deliver(d)
		}
	}
	return nil
}

func (s *simulation) run() (err error) {
	s.boot()
	s.published[0] = s.publishedDigest()
	for rank := range s.workers {
		s.retry(rank)
	}
	for i := 0; i < 60 && err == nil; i++ {
		err = s.step()
	}
	for round := 0; round < 40 && err == nil; round++ {
		for _, w := range s.workers {
			s.send(w)
			err = errors.Join(err, s.deliver(s.wire[len(s.wire)-1]))
		}
		for _, w := range s.workers {
			err = errors.Join(err, s.hear(w))
		}
	}
	if c := s.center.AppendBlock(nil, 0); err == nil && max(c[0]-3, 3-c[0], c[1]+5, -5-c[1]) > 0.05 {
		return fmt.Errorf("the centre ended at %v", c)
	}
	return err
}

func TestRandomSchedulesKeepTheInvariants(t *testing.T) {
	for seed := range uint64(3000) {
		s := &simulation{rng: rand.New(rand.NewPCG(seed, 0)), settings: sparkjob.DefaultSettings(), published: map[uint64]string{}, applied: map[string]uint64{}}
		s.settings.Workers = 1 + s.rng.IntN(4)
		s.settings.Rule = []string{sparkjob.RuleFollow, sparkjob.RuleEASGD}[seed%2]
		s.settings.Staleness = []*int{nil, new(0), new(2)}[seed%3]
		s.workers = make([]*simulated, s.settings.Workers)
		if err := s.run(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}
