package bridge

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/bridge/server"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// standing is a clear-text server that can be stopped and started again on its address.
type standing struct {
	agent.Cluster
	t      *testing.T
	config server.Config
	stop   func()
}

func newStanding(t *testing.T, config server.Config) *standing {
	config.Token, config.Log, config.StateDir, config.Scratch = "the server's token", slog.New(slog.DiscardHandler), t.TempDir(), true
	s := &standing{Cluster: agent.Cluster{Servers: []string{"127.0.0.1:0"}, Token: config.Token}, t: t, config: config}
	s.start()
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *standing) start() {
	l := must(net.Listen("tcp", s.Servers[0]))
	if s.stop == nil {
		s.Servers[0] = l.Addr().String()
	}
	ctx, cancel := context.WithCancel(context.Background())
	done, config := make(chan error), s.config
	go func() { done <- server.Serve(ctx, l, config) }()
	s.stop = sync.OnceFunc(func() { cancel(); check(s.t, <-done) })
}

// crash stops the server, and leaves its state folder as it was before.
func (s *standing) crash() {
	var before string
	eventually(s.t, "the state folder was copied", func() bool { // the server may rename a file meanwhile
		before = filepath.Join(s.t.TempDir(), "state")
		return os.CopyFS(before, os.DirFS(s.config.StateDir)) == nil
	})
	s.stop()
	s.config.StateDir = before
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("this never happened: " + what)
		}
	}
}

func together(workers []*worker, last bool) error {
	var group errgroup.Group
	for _, w := range workers {
		group.Go(func() error { return w.exchange(last) })
	}
	return group.Wait()
}

func TestACrashedServerAdoptsTheNewestReplica(t *testing.T) {
	s := newStanding(t, server.Config{})
	job := create(t, s.Cluster, `{"workers": 2, "density": 1}`)
	behind, ahead := join(t, job.Ticket(), 0), join(t, job.Ticket(), 1)
	for range 20 { // more than the idle worker's inbox takes in
		ahead.move(2)
		check(t, ahead.exchange(false))
	}
	want := pull(t, job)
	eventually(t, "the last publication arrives", func() bool { check(t, ahead.exchange(false)); return ahead.x[0] == want[0] })
	s.crash()
	s.start()

	check(t, together([]*worker{behind, ahead}, false))
	check(t, together([]*worker{behind, ahead}, false))
	status := must(job.Status(t.Context(), false))
	if got := pull(t, job); want[0] != 20 || !slices.Equal(got, want) || behind.x[0] != 20 {
		t.Errorf("the centre went from %g to %g, and the other worker is at %g", want[0], got[0], behind.x[0])
	}
	if status.Restarts != 1 || status.Workers[1].Steps < 8*23 {
		t.Errorf("%d restarts, and the workers %+v", status.Restarts, status.Workers)
	}
}

func TestTrainingGoesOnWhileTheServerIsAway(t *testing.T) {
	for name, stop := range map[string]func(*standing){"crash": (*standing).crash, "SIGTERM": func(s *standing) { s.stop() }} {
		s := newStanding(t, server.Config{})
		job := create(t, s.Cluster, `{"density": 1}`)
		w := join(t, job.Ticket(), 0)
		for i := range 10 {
			if i == 3 {
				stop(s)
			}
			w.move(1)
			check(t, w.Step(sparkjob.Report{Steps: 24}))
		}
		s.start()
		check(t, errors.Join(w.exchange(false), w.exchange(true)))
		center, steps := pull(t, job)[:weights], must(job.Status(t.Context(), false)).Steps
		if slices.Min(center) != 10 || slices.Max(center) != 10 || steps != 10*24+2*8 {
			t.Errorf("%s: 10 moves of 1 gave %g to %g in %d steps", name, slices.Min(center), slices.Max(center), steps)
		}
	}
}

func TestAFinishedJobSurvivesACrash(t *testing.T) {
	s := newStanding(t, server.Config{})
	job := create(t, s.Cluster, `{}`)
	check(t, join(t, job.Ticket(), 0).descend(normal(1), 3, false))
	want := pull(t, job)
	s.crash()
	s.start()
	if !slices.Equal(pull(t, job), want) {
		t.Error("the centre changed")
	}
}

func TestRecoveryDoesNotWaitForEverForAWorkerThatDiedToo(t *testing.T) {
	s := newStanding(t, server.Config{})
	job := create(t, s.Cluster, `{"workers": 2, "density": 1, "staleness": 0, "lease": 1}`)
	survivor, victim := join(t, job.Ticket(), 0), join(t, job.Ticket(), 1)
	survivor.move(4)
	check(t, together([]*worker{survivor, victim}, false))
	s.crash()
	victim.Close()
	s.start()
	check(t, survivor.exchange(false))
	if got := pull(t, job)[0]; got != 2 {
		t.Errorf("the centre is %g, and was 2", got)
	}
}

func TestAFrozenWorkerLosesItsLeaseAndMayComeBack(t *testing.T) {
	job := create(t, serve(t, 1), `{"workers": 2, "density": 1, "staleness": 0, "lease": 0.3}`)
	busy, frozen := join(t, job.Ticket(), 0), join(t, job.Ticket(), 1)
	busy.move(4)
	check(t, busy.exchange(false))
	if state := must(job.Status(t.Context(), false)).Workers[1].State; state != "expired" {
		t.Errorf("the frozen worker is %s", state)
	}
	check(t, errors.Join(busy.exchange(true), frozen.exchange(false)))
	if frozen.x[0] != pull(t, job)[0] || frozen.x[0] < 2 {
		t.Errorf("the thawed worker is at %g, the centre at %g", frozen.x[0], pull(t, job)[0])
	}
}

func TestTheMemoryBudgetRefusesAJobUntilThereIsRoom(t *testing.T) {
	s := newStanding(t, server.Config{Memory: exchange.Claim(sparkjob.DefaultSettings(), layout.Split(1)[0], 0) * 3 / 2})
	first := create(t, s.Cluster, `{}`)
	_, err := agent.Create(t.Context(), s.Cluster, sparkjob.DefaultSettings(), layout, normal(0))
	wantError(t, err, "use more shards, or raise its --memory")
	check(t, first.Close(t.Context()))
	create(t, s.Cluster, `{}`)
}

func TestAnAbandonedJobExpiresWithItsState(t *testing.T) {
	s := newStanding(t, server.Config{Expiry: time.Second})
	folder := filepath.Join(s.config.StateDir, create(t, s.Cluster, `{}`).Ticket().Job)
	must(os.Stat(folder))
	eventually(t, "the job expires", func() bool { return len(must(s.Jobs(t.Context()))) == 0 })
	if _, err := os.Stat(folder); err == nil {
		t.Error("its state is still there")
	}
}

func TestHealthAndMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	s := newStanding(t, server.Config{Metrics: registry})
	conn := must(grpc.NewClient("passthrough:///"+s.Servers[0], grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	if reply := must(healthpb.NewHealthClient(conn).Check(t.Context(), nil)); reply.Status != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("health: %v", reply)
	}

	check(t, join(t, create(t, s.Cluster, `{}`).Ticket(), 0).exchange(false))
	got := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		got[strings.TrimPrefix(family.GetName(), "sparsewire_")] = family.Metric[0].GetCounter().GetValue() + family.Metric[0].GetGauge().GetValue()
	}
	if got["jobs"] != 1 || got["live_workers"] != 1 || got["exchanges_total"] != 1 || got["received_bytes_total"] == 0 {
		t.Errorf("metrics: %v", got)
	}
}

func TestEachWorkersBuffersCountAgainstTheBudget(t *testing.T) {
	s := newStanding(t, server.Config{Memory: 100e6})
	queue := sparkjob.Layout{layout[1], {Name: "queue", Shape: []int{1e6}, Kind: sparkjob.Buffer}}
	settings := sparkjob.DefaultSettings()
	settings.Workers = 32
	_, err := agent.Create(t.Context(), s.Cluster, settings, queue, make([]float32, queue.Len()))
	wantError(t, err, "raise its --memory")
	settings.Workers = 2
	check(t, must(agent.Create(t.Context(), s.Cluster, settings, queue, make([]float32, queue.Len()))).Close(t.Context()))
}
