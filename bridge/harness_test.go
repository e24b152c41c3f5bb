package bridge

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/bridge/server"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const weights = 40_000

var layout = sparkjob.Layout{
	{Name: "body", Shape: []int{390, 100}, Kind: sparkjob.Weight},
	{Name: "head", Shape: []int{1000}, Kind: sparkjob.Weight},
	{Name: "variance", Shape: []int{4}, Kind: sparkjob.Buffer},
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error about %q", err, want)
	}
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

// serve starts n servers with TLS, which last as long as the test.
func serve(t testing.TB, n int) agent.Cluster {
	certificate, key, err := arrowio.NewCertificate()
	check(t, err)
	cluster := agent.Cluster{Token: "the server's token", Certificate: certificate}
	config := server.Config{Token: cluster.Token, TLS: must(arrowio.ServerTLS(certificate, key)), Log: slog.New(slog.DiscardHandler)}
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(func() { cancel(); running.Wait() })
	for range n {
		l := listen()
		cluster.Servers = append(cluster.Servers, l.Addr().String())
		running.Go(func() {
			if err := server.Serve(ctx, l, config); err != nil {
				t.Error(err)
			}
		})
	}
	return cluster
}

// create starts a job whose values are all zero.
func create(t testing.TB, cluster agent.Cluster, settings string) *agent.Job {
	t.Helper()
	var s sparkjob.Settings
	check(t, json.Unmarshal([]byte(settings), &s))
	job, err := agent.Create(t.Context(), cluster, s, layout, make([]float32, layout.Len()))
	check(t, err)
	t.Cleanup(func() { _ = job.Close(context.Background()) })
	return job
}

func pull(t testing.TB, job *agent.Job) []float32 {
	t.Helper()
	values := make([]float32, layout.Len())
	check(t, job.Pull(t.Context(), layout, values, false))
	return values
}

// worker is a training loop that takes a period of steps for each exchange.
type worker struct {
	*agent.Loop
	x []float32
}

func joinWith(t testing.TB, ticket agent.Ticket, values []float32, options agent.Options) (*worker, error) {
	loop, err := agent.NewLoop(t.Context(), ticket, layout, values, options)
	if err != nil {
		return nil, err
	}
	t.Cleanup(loop.Close)
	return &worker{loop, values}, nil
}

func quorum(rank, ranks int, seconds float64) agent.Options {
	options := agent.Options{Rank: rank}
	options.Quorum, options.QuorumWait = ranks, seconds
	return options
}

func join(t testing.TB, ticket agent.Ticket, rank int) *worker {
	t.Helper()
	w, err := joinWith(t, ticket, make([]float32, layout.Len()), agent.Options{Rank: rank})
	check(t, err)
	return w
}

func (w *worker) push() error { return w.Do(agent.Exchange, sparkjob.Report{Steps: 8}) }

func (w *worker) exchange(last bool) error {
	if last {
		return w.Do(agent.Leave, sparkjob.Report{Steps: 8})
	}
	if err := w.push(); err != nil {
		return err
	}
	return w.Do(agent.Rest, sparkjob.Report{})
}

func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func (w *worker) move(by float32) {
	for i := range weights {
		w.x[i] += by
	}
}

// descend trains towards a target, overlapping each exchange with the next steps.
func (w *worker) descend(target []float32, exchanges int, paced bool) error {
	for range exchanges {
		if err := w.push(); err != nil {
			return err
		}
		for i := range weights {
			w.x[i] += 0.3 * (target[i] - w.x[i])
		}
		for paced && w.Order.Exchanging { // the steps here take no time, so they would outrun every round
			time.Sleep(100 * time.Microsecond)
			if err := w.Step(sparkjob.Report{}); err != nil {
				return err
			}
		}
	}
	return w.exchange(true)
}

func normal(seed uint64) []float32 {
	rng, x := rand.New(rand.NewPCG(seed, 0)), make([]float32, layout.Len())
	for i := range weights {
		x[i] = float32(rng.NormFloat64())
	}
	return x
}

func rmsDistance(a, b []float32) float64 {
	var sum float64
	for i := range weights {
		sum += math.Pow(float64(a[i]-b[i]), 2)
	}
	return math.Sqrt(sum / weights)
}

// relay forwards connections to a server. It counts their bytes, and cuts each
// after the number of bytes, both ways together, that its budget function gives.
type relay struct {
	address string
	bytes   atomic.Int64
	cuts    atomic.Int64
}

func newRelay(t testing.TB, target string, budget func() int64) *relay {
	l := listen()
	t.Cleanup(func() { _ = l.Close() })
	r := &relay{address: l.Addr().String()}
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			left := new(atomic.Int64)
			left.Store(budget())
			go r.forward(near, far, left)
			go r.forward(far, near, left)
		}
	}()
	return r
}

func (r *relay) forward(from io.ReadCloser, to io.WriteCloser, left *atomic.Int64) {
	defer func() { _, _ = from.Close(), to.Close() }()
	for buf := make([]byte, 4096); ; {
		n, err := from.Read(buf)
		if left.Add(-int64(n)) < 0 {
			r.cuts.Add(1)
			return
		}
		r.bytes.Add(int64(n))
		if _, werr := to.Write(buf[:n]); err != nil || werr != nil {
			return
		}
	}
}

func unlimited() int64 { return math.MaxInt64 }
