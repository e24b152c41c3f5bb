package bridge

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

func TestEveryRuleConvergesWithConcurrentWorkers(t *testing.T) {
	for _, rule := range []string{"whiten", "follow", "pruned", "easgd"} {
		for shards, staleness := range map[int]string{1: "null", 2: "0", 3: "2"} {
			t.Run(fmt.Sprint(rule, "/staleness=", staleness), func(t *testing.T) {
				job := create(t, serve(t, shards), fmt.Sprintf(`{"workers": 3, "rule": %q, "staleness": %s}`, rule, staleness))
				target := normal(1)
				var group errgroup.Group
				for _, w := range []*worker{join(t, job.Ticket(), 0), join(t, job.Ticket(), 1), join(t, job.Ticket(), 2)} {
					group.Go(func() error { return w.descend(target, 40, job.Ticket().Settings.Paced()) })
				}
				check(t, group.Wait())
				if d := rmsDistance(pull(t, job), target); d > 0.05 {
					t.Errorf("the centre is %.3f from the target, having started at 1", d)
				}
			})
		}
	}
}

func TestLockstepWaitsForTheRound(t *testing.T) {
	job := create(t, serve(t, 2), `{"workers": 2, "density": 1, "staleness": 0}`)
	a, b := join(t, job.Ticket(), 0), join(t, job.Ticket(), 1)
	a.move(2)
	b.move(6)
	first := inBackground(a.push)
	select {
	case <-first:
		t.Fatal("the round ended without the second worker")
	case <-time.After(100 * time.Millisecond):
	}
	check(t, errors.Join(b.exchange(false), <-first))
	if a.x[0] != 4 || !slices.Equal(a.x, b.x) {
		t.Errorf("the workers are at %g and %g, want the mean", a.x[0], b.x[0])
	}
}

func TestAWorkerThatNeverReadsHoldsUpNobody(t *testing.T) {
	job := create(t, serve(t, 1), `{"workers": 2, "density": 1, "timeout": 30}`)
	busy, idle := join(t, job.Ticket(), 0), join(t, job.Ticket(), 1)
	for range 300 { // 24 MB of publications: more than every buffer on the way
		busy.move(1)
		check(t, busy.exchange(false))
	}
	check(t, busy.exchange(true))
	check(t, errors.Join(idle.exchange(false), idle.exchange(false), idle.exchange(false)))
	if want := pull(t, job); !slices.Equal(idle.x, want) || want[0] < 150 {
		t.Errorf("the idle worker caught up to %g of %g", idle.x[0], want[0])
	}
}

func TestEachPushCountsOnceWhenConnectionsAreCut(t *testing.T) {
	job := create(t, serve(t, 2), `{"density": 1, "timeout": 60}`)
	ticket := job.Ticket()
	ticket.Servers = slices.Clone(ticket.Servers)
	var relays []*relay
	for shard, address := range ticket.Servers {
		rng := rand.New(rand.NewPCG(uint64(shard), 1))
		relays = append(relays, newRelay(t, address, func() int64 { return rng.Int64N(500_000) }))
		ticket.Servers[shard] = relays[shard].address
	}
	w := join(t, ticket, 0)
	for i := range 30 {
		w.move(1)
		check(t, w.exchange(i == 29))
	}
	center, status := pull(t, job)[:weights], must(job.Status(t.Context(), false))
	if slices.Min(center) != 30 || slices.Max(center) != 30 || status.Exchanges != 30 {
		t.Errorf("30 pushes of 1 gave %g to %g in %d exchanges", slices.Min(center), slices.Max(center), status.Exchanges)
	}
	if cuts := relays[0].cuts.Load() + relays[1].cuts.Load(); cuts < 10 {
		t.Errorf("only %d connections were cut", cuts)
	}
}

func TestAPushThatOnlyOneShardTookCountsOnceOnBoth(t *testing.T) {
	job := create(t, serve(t, 2), `{"density": 1}`)
	ticket, budgets := job.Ticket(), make(chan int64, 1)
	budgets <- 40_000 // half of the first push
	relay := newRelay(t, ticket.Servers[1], func() int64 { return <-budgets })
	ticket.Servers = []string{ticket.Servers[0], relay.address}
	w := join(t, ticket, 0)
	w.move(1)
	left := inBackground(func() error { return w.exchange(true) })
	eventually(t, "one shard takes the push", func() bool { return must(job.Status(t.Context(), false)).Exchanges == 1 && relay.cuts.Load() > 0 })
	if half := pull(t, job)[:weights]; slices.Min(half) != 0 || slices.Max(half) != 1 {
		t.Fatal("the cut did not split the push")
	}
	budgets <- unlimited()
	check(t, <-left)
	if center := pull(t, job)[:weights]; slices.Min(center) != 1 || slices.Max(center) != 1 {
		t.Errorf("the centre is from %g to %g", slices.Min(center), slices.Max(center))
	}
}

func TestTrafficIsWhatCrossedTheSocket(t *testing.T) {
	job := create(t, serve(t, 1), `{}`)
	ticket := job.Ticket()
	relay := newRelay(t, ticket.Servers[0], unlimited)
	ticket.Servers = []string{relay.address}
	check(t, join(t, ticket, 0).descend(normal(2), 20, false))
	var status sparkjob.Status
	eventually(t, "the status has the bytes that the relay saw", func() bool { // a publication may be on its way
		status = must(job.Status(t.Context(), true))
		return status.Total() == relay.bytes.Load()
	})
	if body := status.Tensors["body"]; body.Up < status.Up/2 || body.Up > status.Up || body.Down > status.Down {
		t.Errorf("the largest tensor has %+v of %+v", body, status.Traffic)
	}
}

func TestOnlyAWorkerWithOtherValuesDownloadsTheModel(t *testing.T) {
	job := create(t, serve(t, 1), `{"workers": 3}`)
	down := func() int64 { return must(job.Status(t.Context(), false)).Down }
	first := join(t, job.Ticket(), 0)
	if down() > weights/4 {
		t.Errorf("a worker with the initial values was sent %d bytes", down())
	}
	copy(first.x, normal(3))
	first.x[weights] = 7 // a buffer
	check(t, first.exchange(false))
	eventually(t, "the push is published", func() bool { return must(job.Status(t.Context(), false)).Version > 0 })

	late := join(t, job.Ticket(), 1)
	replayed := down()
	stranger := must(joinWith(t, job.Ticket(), normal(4), agent.Options{Rank: 2}))
	if replayed > 2*weights || down()-replayed < 4*weights {
		t.Errorf("%d bytes for two workers that knew the start, %d for one that did not", replayed, down()-replayed)
	}
	if !slices.Equal(late.x, stranger.x) || slices.Max(late.x[:weights]) == 0 || late.x[weights] != 7 {
		t.Error("the log and the snapshot did not lead to the same, trained, values")
	}
}

func TestARetryFencesItsPredecessorAndLearnsItsPosition(t *testing.T) {
	job := create(t, serve(t, 2), `{}`)
	zeros := func() []float32 { return make([]float32, layout.Len()) }
	old := must(joinWith(t, job.Ticket(), zeros(), agent.Options{Attempt: 1}))
	check(t, old.exchange(false))
	retry := must(joinWith(t, job.Ticket(), zeros(), agent.Options{Attempt: 2}))
	old.move(1)
	err := old.exchange(false)
	wantError(t, err, "a newer worker has taken this rank")
	if !agent.Transient(err) || retry.Position().Steps != 8 || slices.Max(pull(t, job)) != 0 {
		t.Errorf("transient %v, position %+v, centre %g", agent.Transient(err), retry.Position(), slices.Max(pull(t, job)))
	}
}

func TestAQuorumHoldsTheStartButNotForEver(t *testing.T) {
	job := create(t, serve(t, 1), `{"workers": 3}`)
	joined := make(chan error)
	go func() {
		_, err := joinWith(t, job.Ticket(), normal(0), quorum(0, 2, 60))
		joined <- err
	}()
	select {
	case err := <-joined:
		t.Fatalf("the first worker did not wait: %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	_, err := joinWith(t, job.Ticket(), normal(0), quorum(1, 3, 0.1))
	check(t, errors.Join(err, <-joined))
}

func TestNaNNeverReachesTheCentre(t *testing.T) {
	job := create(t, serve(t, 1), `{}`)
	w := join(t, job.Ticket(), 0)
	w.move(1)
	w.x[weights-1] = float32(math.NaN())
	wantError(t, w.exchange(false), `tensor "head": a value is NaN`)
	if slices.Max(pull(t, job)) != 0 {
		t.Error("the centre moved")
	}
}

func TestAnAbortReachesWorkersAndOwner(t *testing.T) {
	job := create(t, serve(t, 2), `{}`)
	w := join(t, job.Ticket(), 0)
	check(t, job.Ticket().Abort(t.Context(), "bad row\nand a traceback"))
	wantError(t, w.exchange(false), "has ended: bad row")
	if failure := must(job.Status(t.Context(), false)).Failure; failure != "bad row\nand a traceback" {
		t.Errorf("the owner reads %q", failure)
	}
}

func TestAnAbortWithAHugeReasonArrives(t *testing.T) {
	job := create(t, serve(t, 1), `{}`)
	check(t, job.Ticket().Abort(t.Context(), strings.Repeat("x", 5<<20)))
	if failure := must(job.Status(t.Context(), false)).Failure; len(failure) != sparkjob.MaxReasonLen {
		t.Errorf("the owner reads %d bytes", len(failure))
	}
}

func TestEveryWaitEnds(t *testing.T) {
	job := create(t, serve(t, 1), `{"workers": 2, "staleness": 0, "timeout": 2}`)
	a := join(t, job.Ticket(), 0)
	join(t, job.Ticket(), 1)
	wantError(t, a.exchange(false), "another worker is stuck")

	closed := listen()
	check(t, closed.Close())
	ticket := job.Ticket()
	ticket.Servers, ticket.Settings.Timeout = []string{closed.Addr().String()}, 0.5
	_, err := joinWith(t, ticket, normal(0), agent.Options{})
	wantError(t, err, "cannot reach the server at "+ticket.Servers[0]+" from host ")
}

func TestAWorkerWithAnotherModelIsToldTheTensor(t *testing.T) {
	job := create(t, serve(t, 1), `{}`)
	other := slices.Clone(layout)
	other[1].Shape = []int{10, 100}
	_, _, err := agent.Join(t.Context(), job.Ticket(), other, normal(0), agent.Options{})
	wantError(t, err, `tensor "head" has shape [10 100], but [1000] in the job`)
}

func TestATicketOpensOnlyItsOwnJob(t *testing.T) {
	cluster := serve(t, 1)
	mine, theirs := create(t, cluster, `{}`).Ticket(), create(t, cluster, `{}`).Ticket()
	forged := theirs
	forged.Token = mine.Token
	_, err := joinWith(t, forged, normal(0), agent.Options{})
	wantError(t, err, "there is no job")

	_, err = agent.Create(t.Context(), mine.Cluster, sparkjob.DefaultSettings(), layout, normal(0))
	wantError(t, err, "only the server's own token may create")

	forged.Token = "a guess"
	wantError(t, forged.Abort(t.Context(), ""), "does not know this token")

	impostor := mine
	impostor.Certificate = serve(t, 0).Certificate
	wantError(t, impostor.Abort(t.Context(), ""), "certificate")
}

// Workers that solve their problem within a period, at uneven speeds, are the hardest
// case for stability. Some mixes are slow, but none may move away from the target.
func TestNoMixOfSettingsDiverges(t *testing.T) {
	rng, target := rand.New(rand.NewPCG(9, 9)), normal(9)
	for trial := range 12 {
		rule, workers := []string{"follow", "follow", "pruned"}[trial%3], 1<<rng.IntN(5)
		settings := fmt.Sprintf(`{"workers": %d, "rule": %q, "density": %g, "staleness": %s}`,
			workers, rule, []float64{0.001, 0.1, 0.3, 0.6, 1}[rng.IntN(5)], []string{"null", "null", "0", "3"}[rng.IntN(4)])
		job := create(t, serve(t, 1+rng.IntN(2)), settings)
		var all []*worker
		for rank := range workers {
			all = append(all, join(t, job.Ticket(), rank))
		}
		var group errgroup.Group
		for rank, w := range all {
			group.Go(func() error {
				defer w.Close() // without a last push, which could mend the centre
				for range 20 {
					copy(w.x, target)
					time.Sleep(time.Duration(rank%4) * time.Millisecond)
					if err := w.exchange(false); err != nil {
						return err
					}
				}
				return nil
			})
		}
		check(t, group.Wait())
		if d := rmsDistance(pull(t, job), target); d > 0.9 {
			t.Errorf("%s: the centre is %.2f from the target, having started at 1", settings, d)
		}
	}
}
