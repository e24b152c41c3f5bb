package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var errClosed = errors.New("the worker is closed")

// Need is an [exchange.Need].
type Need = exchange.Need

// Order is an [exchange.Order].
type Order = exchange.Order

// What a caller can ask for; see [exchange.Need].
const (
	Train    = exchange.Train
	Rest     = exchange.Rest
	Exchange = exchange.Exchange
	EndEpoch = exchange.EndEpoch
	Leave    = exchange.Leave
)

// Options say which worker joins, and how.
type Options struct {
	Rank int `json:"rank"`
	// Attempt orders the workers that claim one rank: the higher fences the lower.
	// Between equals, the later to join wins.
	Attempt int64 `json:"attempt"`
	exchange.WorkerOptions
}

// Worker runs an [exchange.Worker] and its links, for a caller that obeys its orders and calls Beat
// several times in each lease. For weights in Go, [Loop] is that caller.
//
// After an error the worker is of no further use, and a new one may take its rank.
type Worker struct {
	ticket     Ticket
	id         sparkjob.Identity
	layout     sparkjob.Layout
	quorumWait time.Duration
	started    time.Time
	links      []*link
	gate       rowGate
	rowBytes   atomic.Int64 // since its latest report
	orders     chan Order   // has room for one that came unasked, and the answer that crossed it
	ended      chan struct{}
	cancel     context.CancelCauseFunc
	err        error // set before ended is closed

	mu       sync.Mutex // held for an event
	machine  *exchange.Worker
	deadline *time.Timer // runs while the caller waits
}

// Join is [Prepare] and [Worker.Join], for a worker without a window.
func Join(ctx context.Context, ticket Ticket, layout sparkjob.Layout, staging []float32, options Options) (*Worker, Order, error) {
	w, err := Prepare(ctx, ticket, layout, staging, options)
	if err != nil {
		return nil, Order{}, err
	}
	order, err := w.Join(ctx)
	return w, order, err
}

// Prepare returns a worker that has not joined yet. staging holds its flat vector, but for any fragments. It ends with ctx or Close.
func Prepare(ctx context.Context, ticket Ticket, layout sparkjob.Layout, staging []float32, options Options) (*Worker, error) {
	if err := errors.Join(ticket.Settings.Validate(), layout.Validate(), checkLen(staging, layout)); err != nil {
		return nil, err
	}
	if len(ticket.Servers) != ticket.Settings.Shards {
		return nil, fmt.Errorf("the ticket names %d servers for %d shards", len(ticket.Servers), ticket.Settings.Shards)
	}
	id := sparkjob.Identity{Rank: options.Rank, Attempt: options.Attempt, Session: rand.Text()[:12], Host: arrowio.Hostname()}
	machine, links := exchange.NewWorker(ticket.Settings, layout, id, ticket.Job, staging, options.WorkerOptions)
	running, cancel := context.WithCancelCause(ctx)
	w := &Worker{
		ticket: ticket, id: id, layout: layout, quorumWait: max(0, seconds(options.QuorumWait)), started: time.Now(),
		machine: machine, cancel: cancel, orders: make(chan Order, 2), ended: make(chan struct{}),
	}
	for range links {
		w.gate.opened = append(w.gate.opened, make(chan struct{}, 1))
	}
	var group sync.WaitGroup
	for shard, machine := range links {
		l := newLink(w, shard, machine)
		w.links = append(w.links, l)
		group.Go(func() { l.run(running) })
	}
	go func() {
		group.Wait() // so no link touches staging once the caller hears of the end
		w.err = context.Cause(running)
		close(w.ended)
	}()
	return w, nil
}

// Join enters the job, and returns the first order. staging then holds the published centre. A worker
// that has the job's initial values downloads only what has changed since.
func (w *Worker) Join(ctx context.Context) (Order, error) {
	w.wait("join", w.ticket.Settings.Deadline()+w.quorumWait, w.machine.Join)
	order, err := w.Next()
	if err != nil {
		w.Close()
		return Order{}, explainMismatch(ctx, w.ticket, w.layout, err)
	}
	return order, nil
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

// Ask is [exchange.Worker.Ask]. If no final order has come within the job's timeout, the worker ends.
func (w *Worker) Ask(need Need, steps int64) {
	w.wait("exchange", w.ticket.Settings.Deadline(), func(now float64) []exchange.Action { return w.machine.Ask(now, need, steps) })
}

// Copied is [exchange.Worker.Copied].
func (w *Worker) Copied(report sparkjob.Report) {
	report.TableBytes = int(w.rowBytes.Swap(0))
	w.do(func(now float64) []exchange.Action { return w.machine.Copied(now, report) })
}

// Passed is [exchange.Worker.Passed].
func (w *Worker) Passed() { w.do(w.machine.Passed) }

// Orders yields those that are to be obeyed.
func (w *Worker) Orders() <-chan Order { return w.orders }

// Ended is closed once the worker has failed or is closed. Next then says why.
func (w *Worker) Ended() <-chan struct{} { return w.ended }

// Next waits for an order.
func (w *Worker) Next() (Order, error) {
	select {
	case order := <-w.orders:
		return order, nil
	case <-w.ended:
		return Order{}, w.err
	}
}

// Position is [exchange.Worker.Position].
func (w *Worker) Position() sparkjob.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.machine.Position()
}

// Fragments is [exchange.Worker.Fragments].
func (w *Worker) Fragments() []sparkjob.Fragment { return w.machine.Fragments() }

// Prime is [exchange.Worker.Prime].
func (w *Worker) Prime(fragment int) { w.machine.Prime(fragment) }

// Stage is [exchange.Worker.Stage].
func (w *Worker) Stage(fragment int) { w.machine.Stage(fragment) }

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

// Close drops the worker's connections. What it has not pushed is lost.
func (w *Worker) Close() {
	w.cancel(errClosed)
	<-w.ended
}

func (w *Worker) now() float64 { return time.Since(w.started).Seconds() }

// wait runs an event after which the caller waits, for at most so long.
func (w *Worker) wait(what string, limit time.Duration, e event) {
	w.do(func(now float64) []exchange.Action {
		w.deadline = time.AfterFunc(limit, func() {
			w.cancel(fmt.Errorf("%w: the %s with %v took over %v; a server or, under a staleness bound, another worker is stuck",
				ErrUnreachable, what, w.ticket.Servers, limit.Round(time.Millisecond)))
		})
		return e(now)
	})
}

func (w *Worker) do(e event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, action := range e(w.now()) {
		switch a := action.(type) {
		case exchange.ToLinks:
			for _, l := range w.links {
				select {
				case l.events <- func(now float64) []exchange.Action { return a.Event(l.machine, now) }:
				case <-w.ended:
				}
			}
		case Order:
			if a.Final {
				w.deadline.Stop()
			}
			w.orders <- a
		}
	}
}
