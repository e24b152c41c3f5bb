package exchange

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// script plays the driver by hand, and holds each Work until it is asked to run it.
type script struct {
	*Center
	t    *testing.T
	held []Work
}

func newScript(t *testing.T, workers int, options Options) *script {
	state := State{Description: sparkjob.Description{Settings: sparkjob.DefaultSettings(), Layout: layout[:2]}}
	state.Settings.Workers = workers
	return &script{Center: must(NewCenter(state, make([]float32, weights), options)), t: t}
}

func (s *script) join(conn Conn, rank int, attempt int64, digest string) []Action {
	id := sparkjob.Identity{Rank: rank, Attempt: attempt, Session: fmt.Sprint(conn)}
	return s.Join(0, conn, sparkjob.Hello{Identity: id, LayoutDigest: s.LayoutDigest, Digest: digest})
}

func (s *script) push(conn Conn, seq uint64) []Action {
	return s.Push(0, conn, s.Check(sparkjob.Push{Seq: seq, Report: sparkjob.Report{Steps: 7}}, nil))
}

func (s *script) finish() []Action {
	work := s.held[0]
	s.held = s.held[1:]
	work.Run()
	return s.Finish(0, work)
}

// want checks the replies, closures and work among some actions.
func (s *script) want(actions []Action, want string) {
	s.t.Helper()
	var got []string
	for _, action := range actions {
		switch a := action.(type) {
		case Send:
			if a.Reply.Position != nil {
				got = append(got, fmt.Sprintf("welcome %d at step %d", a.Conn, a.Reply.Position.Steps))
			} else {
				got = append(got, fmt.Sprintf("tell %d ack %d", a.Conn, a.Reply.Ack))
			}
		case Close:
			got = append(got, fmt.Sprintf("close %d", a.Conn))
		case Work:
			s.held, got = append(s.held, a), append(got, string(a.Task))
		}
	}
	if text := strings.Join(got, "; "); text != want {
		s.t.Fatalf("got %q, want %q", text, want)
	}
}

func TestANewerAttemptWaitsForThePushThatWasAdmitted(t *testing.T) {
	s := newScript(t, 1, Options{})
	known := s.values.InitialDigest()
	s.want(s.join(1, 0, 1, known), "welcome 1 at step 0")
	s.want(s.Sent(0, 1), "")
	s.want(s.push(1, 1), "apply")
	s.want(s.join(2, 0, 2, known), "")
	s.want(s.finish(), "tell 1 ack 1; close 1; welcome 2 at step 7; publish")
	s.want(s.push(1, 2), "")
}

type noSpare struct{}

func (noSpare) Borrow(int64) bool { return false }
func (noSpare) Return(int64)      {}

func TestWithoutSpareMemoryRejoinersShareASnapshotOrWaitForTheNext(t *testing.T) {
	s := newScript(t, 4, Options{Budget: noSpare{}})
	s.want(s.join(1, 0, 0, "other"), "snapshot")
	s.want(s.finish(), "welcome 1 at step 0")
	s.want(s.join(2, 1, 0, "other"), "welcome 2 at step 0")
	for range 1000 { // more than the log holds
		must(0, s.values.Publish(easgd.PublishOptions{Density: 0.095}))
	}
	s.want(s.join(3, 2, 0, "other"), "")
	s.want(s.Lost(0, 1, nil), "close 1")
	s.want(s.Lost(0, 2, nil), "close 2; snapshot")
	s.want(s.finish(), "welcome 3 at step 0")
}

func TestAWorkerOnASlowDownlinkTrainsOn(t *testing.T) {
	took := func(downRate float64) float64 {
		settings := sparkjob.DefaultSettings()
		settings.Workers = 4
		s := newSimulation(1, settings)
		for rank := range 3 {
			s.launch(rank, 0, 3, fastRoute)
		}
		slow := s.launch(3, 0, 3, route{latency: 0.001, upRate: 1e7, downRate: downRate})
		s.runUntil(1e4, func() bool { return slow.at.Epochs == 1 })
		first := s.now
		s.run()
		s.report(t, "a slow downlink")
		return first
	}
	// The link carries a third of what is published. These are simulated seconds.
	if ratio := took(200) / took(1e7); ratio > 3 {
		t.Errorf("its first epoch took %.1f times as long", ratio)
	}
}

func TestAJobsEndWritesOneCheckpoint(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Workers, settings.CheckpointSeconds = 32, 1e6
	s := newSimulation(2, settings)
	for rank := range s.trainers {
		s.launch(rank, 0, 1, fastRoute)
	}
	s.runUntil(1e4, func() bool { return s.unfinished == 0 })
	if written := s.servers[0].checkpoints; written != 2 || slices.ContainsFunc(s.trainers, func(t *trainer) bool { return !t.finished }) {
		t.Errorf("%d checkpoints were written, the first included", written)
	}
}

func TestTheLastOfTwoWorkersThatLeaveTogetherWaitsForACheckpoint(t *testing.T) {
	s := newScript(t, 2, Options{Stores: true})
	for rank, conn := range []Conn{1, 2} {
		s.join(conn, rank, 1, s.values.InitialDigest())
		s.Sent(0, conn)
	}
	var checkpoints []int
	for _, conn := range []Conn{1, 2} {
		s.storage.checkpoints.running = false
		s.want(s.Push(0, conn, s.Check(sparkjob.Push{Seq: 1, Last: true}, nil)), "apply")
		s.storage.checkpoints.running = true // so that those who wait for the next can be counted
		s.want(s.finish(), "")
		checkpoints = append(checkpoints, len(s.storage.checkpoints.waiting))
	}
	if !slices.Equal(checkpoints, []int{0, 1}) {
		t.Errorf("after each last push, %v acks waited for a checkpoint", checkpoints)
	}
}

func TestStepsThatOneShardHasLostAreRepeatedOnAll(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Shards = 2
	s := newSimulation(3, settings)
	only := s.launch(0, 0, 1, fastRoute)
	s.runUntil(1e4, func() bool { return only.at.Epochs == epochs })
	only.die(0)
	s.servers[1].kill(1) // with the only replica, so it goes back to its first checkpoint
	s.retry(only, 1)
	s.run()
	s.report(t, "a worker and one of two shards die together")
}

func TestRareSchedulesKeepTheGuarantees(t *testing.T) {
	for rule, seeds := range map[string]map[uint64]string{
		sparkjob.RuleFollow: {
			1761: "shards disagree on who is beyond the staleness bound",
			2149: "a worker joins a job in lockstep while no other is live",
			2400: "64 workers move the same rows of a table",
			3958: "a lone elastic worker downloads slowly",
			4793: "a worker that was far behind is left alone for a few steps",
			8062: "a worker that is far behind finishes last",
		},
		sparkjob.RuleWhiten: {
			2990: "a round falls due while the last workers wait for their checkpoint",
			3408: "a worker trains on while it reconnects, and so falls far behind",
			8386: "two workers that download slowly end their short epochs last",
			9634: "a worker falls far behind, and a restart hides that",
		},
	} {
		for seed, name := range seeds {
			s := randomSimulation(seed, rule)
			s.run()
			s.report(t, name)
		}
	}
}

func TestShardsInLockstepThatDisagreeOnTheRoundDoNotStopAJob(t *testing.T) {
	for _, seed := range []uint64{101, 170, 301} {
		rng, settings := rand.New(rand.NewPCG(seed, 0)), sparkjob.DefaultSettings()
		settings.Shards, settings.Workers, settings.Staleness = 2, 2+rng.IntN(5), new(0)
		s := randomFaults(seed, rng, settings)
		s.run()
		s.report(t, "lockstep")
	}
}

func TestATableClaimsNoMemoryForWhitening(t *testing.T) {
	model := sparkjob.Layout{{Name: "w", Shape: []int{100, 100}, Kind: sparkjob.Weight}, {Name: "table", Shape: []int{1_000_000, 16}, Kind: sparkjob.Weight}}
	claim := func(rule string) int64 {
		settings := sparkjob.DefaultSettings()
		settings.Rule, settings.Tables = rule, "1"
		return Claim(settings, settings.Split(model)[0], 4)
	}
	if more := claim(sparkjob.RuleWhiten) - claim(sparkjob.RuleFollow); more != 4*100*100 {
		t.Errorf("whiten claims %d bytes more than follow", more)
	}
}
