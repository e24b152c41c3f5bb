package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var errClosed = errors.New("the worker is closed")

// Options say which worker joins, and how.
type Options struct {
	Rank int `json:"rank"`
	// Attempt orders the workers that claim one rank: the higher fences the lower.
	// Between equals, the later to join wins.
	Attempt int64 `json:"attempt"`
	// Quorum is how many ranks to wait for, so that a short job's first worker does
	// not finish alone. After QuorumWait seconds the worker starts without them.
	Quorum     int     `json:"quorum"`
	QuorumWait float64 `json:"quorum_wait"`
	// Beats promises calls of [Worker.Beat], several in each lease.
	Beats bool `json:"beats"`
}

// Worker exchanges one worker's weights through a staging vector, which it and
// its caller hold in turn:
//
//	write the weights to staging, Push    the worker holds it; training goes on
//	Settled is closed, or Collect         the caller holds it again
//	add staging to the weights
//
// After an error the worker is of no further use, and a new one may take its rank.
type Worker struct {
	ticket Ticket
	links  []*link
	ctx    context.Context //nolint:containedctx // Bounds the streams, which outlive each call.
	cancel context.CancelCauseFunc

	position sparkjob.Position
	hurry    *hurry
	skipped  bool          // the last exchange was ended by CollectOrSkip
	settled  chan struct{} // nil unless an exchange is under way
	err      error
}

// hurry tells an exchange that the next one is due.
type hurry struct {
	now     chan struct{}
	maySkip bool // set before now is closed
}

// Join enters a job. staging holds the worker's flat vector, and when Join
// returns, the published centre. A worker that has the job's initial values
// downloads only what has changed since. The worker ends with ctx or Close.
func Join(ctx context.Context, ticket Ticket, layout sparkjob.Layout, staging []float32, options Options) (*Worker, error) {
	if err := errors.Join(ticket.Settings.Validate(), layout.Validate(), checkLen(staging, layout)); err != nil {
		return nil, err
	}
	if len(ticket.Servers) != ticket.Settings.Shards {
		return nil, fmt.Errorf("the ticket names %d servers for %d shards", len(ticket.Servers), ticket.Settings.Shards)
	}
	w := &Worker{ticket: ticket}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	hello := sparkjob.Hello{Job: ticket.Job, LayoutDigest: layout.Digest()}
	hello.Rank, hello.Attempt, hello.Session = options.Rank, options.Attempt, rand.Text()[:12]
	hello.Host, hello.Beats = arrowio.Hostname(), options.Beats
	for i, shard := range ticket.Settings.Split(layout) {
		hello.Shard = i
		w.links = append(w.links, startLink(w.ctx, ticket, hello, shard, staging))
	}

	w.start(func(now float64, l *exchange.Link) []exchange.Action {
		return l.Join(now, options.Quorum, options.QuorumWait)
	})
	if err := w.await(ticket.Settings.Deadline()+max(0, seconds(options.QuorumWait)), "join"); err != nil {
		w.Close()
		return nil, explainMismatch(ctx, ticket, layout, err)
	}
	w.between(func(links []*exchange.Link) { w.position = exchange.Agree(links) })
	w.Stage()
	return w, nil
}

// explainMismatch names the tensor that differs, where the server saw only digests.
func explainMismatch(ctx context.Context, ticket Ticket, layout sparkjob.Layout, err error) error {
	var manifest sparkjob.Manifest
	if arrowio.Is(err, arrowio.Mismatch) && ticket.act(ctx, 0, sparkjob.ActionDescribe, sparkjob.Request{Job: ticket.Job}, &manifest) == nil {
		if difference := manifest.Layout.Match(layout); difference != nil {
			return difference
		}
	}
	return err
}

// Position returns how far earlier workers had brought this rank.
func (w *Worker) Position() sparkjob.Position { return w.position }

// Stopped reports whether the job has stopped early. Like Stage, it must not be
// called while an exchange is under way.
func (w *Worker) Stopped() (stopped bool) {
	w.between(func(links []*exchange.Link) { stopped = links[0].Stopped() })
	return stopped
}

// Assignment returns the worker's batch size and quota, as of the last exchange. It
// must not be called while one is under way.
func (w *Worker) Assignment() (part sparkjob.Assignment) {
	w.between(func(links []*exchange.Link) { part = links[0].Assignment() })
	return part
}

// Cadence says when to Push next, so that the push arrives with those of the other workers.
// It must not be called while an exchange is under way.
func (w *Worker) Cadence() (cadence sparkjob.Cadence) {
	w.between(func(links []*exchange.Link) { cadence = links[0].Cadence() })
	return cadence
}

// Retarget may follow Collect, and gives a better model where replies are late. Unless it
// returns 0, staging then holds no correction but a target: weights += share * (staging - weights).
// The job's [sparkjob.Settings.Tables] hold a correction either way.
func (w *Worker) Retarget() (share float32) {
	w.between(func(links []*exchange.Link) { share = exchange.Retarget(links) })
	return share
}

// Only may precede a Push. It says that of the job's [sparkjob.Settings.Tables], staging holds only the rows that
// start at these places in it. They must include all that have moved since a push last took them. The exchange then costs
// nothing for the other rows, and [Worker.Corrected] must follow Collect.
func (w *Worker) Only(starts []int64) {
	w.between(func(links []*exchange.Link) {
		for _, l := range links {
			l.Only(starts)
		}
	})
}

// Corrected returns where those rows start for which staging holds a correction. If the
// rows that Only named were not taken, name them again.
func (w *Worker) Corrected() (starts []int64, taken bool) {
	w.between(func(links []*exchange.Link) { starts, taken = exchange.Corrected(links) })
	return starts, taken
}

// Lone reports whether it is its job's only worker. Its corrections are then zero, and the centre is a copy
// of its weights. That copy is exact after the last push and, in a job with patience, at the end of an epoch.
// [Worker.Only] must not precede those pushes.
func (w *Worker) Lone() bool { return w.ticket.Settings.Lone }

// Stage writes the replica of the published centre to staging.
func (w *Worker) Stage() {
	w.between(func(links []*exchange.Link) {
		for _, l := range links {
			l.Stage()
		}
	})
}

// between calls f with the links' machines, while none of them takes an event.
func (w *Worker) between(f func([]*exchange.Link)) {
	var machines []*exchange.Link
	for _, l := range w.links {
		l.mu.Lock()
		defer l.mu.Unlock()
		machines = append(machines, l.machine)
	}
	f(machines)
}

// Beat tells the servers that the worker is alive, so that it keeps its lease however long
// it takes between pushes. It returns at once, and any goroutine may call it at any time.
func (w *Worker) Beat() {
	for _, l := range w.links {
		select {
		case l.beats <- struct{}{}:
		default:
		}
	}
}

// Push starts an exchange of the weights in staging, and returns at once. The last
// push hands over all that is left and ends the worker's part in the job.
// Collect must follow before the next Push.
func (w *Worker) Push(report sparkjob.Report, last bool) {
	if w.settled != nil {
		panic("agent: Push before Collect")
	}
	if w.skipped && (last || report.EpochEnd != nil) {
		panic("agent: a push that must arrive follows CollectOrSkip")
	}
	w.start(func(now float64, l *exchange.Link) []exchange.Action { return l.Begin(now, report, last) })
}

// Settled is closed once the exchange has run its course: Collect will not wait.
func (w *Worker) Settled() <-chan struct{} { return w.settled }

// Collect ends the exchange, and leaves in staging the correction to add to the
// weights. It waits for the push to be acknowledged, but takes whatever has been
// published by then. In lockstep it waits for the round.
func (w *Worker) Collect() error { return w.collect(false) }

// CollectOrSkip is Collect, but does not wait for a shard that is out of reach, and only
// briefly for one whose replies are slow to download.
// Training goes on, and that shard misses exchanges until it is back or the job's
// timeout has passed. The next push may neither be the last nor end an epoch.
func (w *Worker) CollectOrSkip() error { return w.collect(true) }

func (w *Worker) collect(maySkip bool) error {
	if w.settled == nil {
		panic("agent: Collect before Push")
	}
	w.hurry.maySkip, w.skipped = maySkip, maySkip
	close(w.hurry.now)
	return w.await(w.ticket.Settings.Deadline(), "exchange")
}

// start gives every link a turn in the background.
func (w *Worker) start(first func(float64, *exchange.Link) []exchange.Action) {
	settled, hurry := make(chan struct{}), &hurry{now: make(chan struct{})}
	w.settled, w.hurry = settled, hurry
	go func() {
		defer close(settled)
		if w.err != nil {
			return
		}
		w.err = w.ticket.eachServer(w.ctx, func(_ context.Context, shard int) error {
			l := w.links[shard]
			if err := l.turn(func(now float64) []exchange.Action { return first(now, l.machine) }, hurry); err != nil {
				w.cancel(describeFailure(w.ticket.Servers[shard], l.shard.Explain(err))) // frees the links that are blocked on a socket
			}
			return context.Cause(w.ctx)
		})
	}()
}

func (w *Worker) await(limit time.Duration, what string) error {
	timer := time.AfterFunc(limit, func() {
		w.cancel(fmt.Errorf("%w: the %s with %v took over %v; a server or, under a staleness bound, another worker is stuck",
			ErrUnreachable, what, w.ticket.Servers, limit.Round(time.Millisecond)))
	})
	defer timer.Stop()
	<-w.settled
	w.settled = nil
	return w.err
}

// Close drops the worker's connections. What it has not pushed is lost.
func (w *Worker) Close() {
	w.cancel(errClosed)
	if w.settled != nil {
		<-w.settled
	}
	for _, l := range w.links {
		<-l.done
	}
}
