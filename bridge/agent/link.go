package agent

import (
	"context"
	"errors"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/internal/exchange"
)

type event = func(now float64) []exchange.Action

// link drives a worker's [exchange.Link] to one shard, on a goroutine of its own.
type link struct {
	worker  *Worker
	shard   int
	machine *exchange.Link
	events  chan event    // has room for what is left of one exchange, and all of the next
	beats   chan struct{} // at most one waits
	conn    *connection
	alarm   *time.Timer
}

func newLink(w *Worker, shard int, machine *exchange.Link) *link {
	return &link{worker: w, shard: shard, machine: machine, events: make(chan event, 6), beats: make(chan struct{}, 1), alarm: time.NewTimer(time.Hour)}
}

func (l *link) run(ctx context.Context) {
	defer func() { l.conn.close() }()
	for {
		var inbox chan exchange.Packet
		if l.conn != nil && l.machine.Listening() {
			inbox = l.conn.inbox
		}
		select {
		case e := <-l.events:
			l.do(ctx, e)
		case p := <-inbox:
			packets := []exchange.Packet{p}
			for range len(inbox) {
				packets = append(packets, <-inbox)
			}
			l.do(ctx, func(now float64) []exchange.Action { return l.machine.Hear(now, packets...) })
		case <-l.beats:
			l.do(ctx, l.machine.Beat)
		case <-l.alarm.C:
			l.do(ctx, l.machine.Tick)
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) do(ctx context.Context, e event) {
	w := l.worker
	for _, action := range e(w.now()) {
		switch a := action.(type) {
		case exchange.Dial:
			l.conn.close()
			l.conn = open(ctx, w.ticket, a.Hello, easgd.MaxUpdateSize(l.machine.Shard().Blocks()), seconds(a.Patience))
		case exchange.Transmit:
			if !w.gate.pass(ctx, l.shard) {
				return
			}
			l.conn.send(a.Header, a.Update)
		case exchange.Wake:
			l.alarm.Reset(seconds(a.At - w.now()))
		case exchange.Swept:
			w.do(w.machine.Swept)
		case exchange.Settle:
			w.do(func(now float64) []exchange.Action { return w.machine.Settled(now, l.shard, a.Outcome) })
		case exchange.Fail:
			if refusal, ok := errors.AsType[*exchange.Error](a.Err); ok {
				a.Err = arrowio.Errorf(arrowio.Unavailable, "%v", refusal)
			}
			w.cancel(describeFailure(w.ticket.Servers[l.shard], l.machine.Shard().Explain(a.Err)))
		}
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
