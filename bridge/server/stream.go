package server

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// slotTime is how long one push may keep its slot in the intake, if there is memory for it elsewhere.
const slotTime = 2 * time.Second

// stream carries one worker's packets. The center has at most one action of each kind
// outstanding for it, so its channels never block an event.
type stream struct {
	*arrowio.Stream
	job     *job
	conn    exchange.Conn
	replies chan exchange.Send
	listen  chan struct{}
	closed  chan error
}

// serve runs a stream until the center closes it, or it breaks.
func (j *job) serve(call arrowio.Call, hello sparkjob.Hello, wire *arrowio.Stream) error {
	s := &stream{Stream: wire, job: j, replies: make(chan exchange.Send, 1), listen: make(chan struct{}, 1), closed: make(chan error, 1)}
	j.do(func(now float64) []exchange.Action {
		j.conns++
		s.conn, j.streams[j.conns] = j.conns, s
		return j.center.Join(now, s.conn, hello)
	})
	if s.conn == 0 {
		return arrowio.Errorf(arrowio.Unavailable, "job %q is being closed", j.Job)
	}
	// The wire is used only by goroutines that this one need not wait for, so a peer
	// that is frozen in mid-message cannot keep its stream from ending.
	ctx, end := context.WithCancelCause(call)
	defer end(nil)
	go func() { end(s.send(ctx)) }()
	go func() { end(s.receive(ctx)) }()
	select {
	case err := <-s.closed:
		return err
	case <-ctx.Done():
		j.do(func(now float64) []exchange.Action { return j.center.Lost(now, s.conn, context.Cause(ctx)) })
		return context.Cause(ctx)
	}
}

func (s *stream) event(f func(now float64, conn exchange.Conn) []exchange.Action) {
	s.job.do(func(now float64) []exchange.Action { return f(now, s.conn) })
}

func (s *stream) send(ctx context.Context) (err error) {
	defer arrowio.Recover(s.job.log, &err)
	for {
		select {
		case reply := <-s.replies:
			s.job.counts.down.add(reply.Update)
			if err := s.Send(reply.Reply, reply.Update); err != nil {
				return err
			}
			s.event(s.job.center.Sent)
		case <-ctx.Done():
			return nil
		}
	}
}

// receive reads the worker's packets. The server takes in only a few at a time, so
// that its memory does not grow with the workers; the others wait in their senders.
func (s *stream) receive(ctx context.Context) (err error) {
	defer arrowio.Recover(s.job.log, &err)
	for err == nil {
		select {
		case <-s.listen:
			err = s.Await()
		case <-ctx.Done():
			return nil
		}
		if err == nil {
			s.event(s.job.center.Arriving)
			err = s.receiveOne(ctx)
		}
	}
	if errors.Is(err, io.EOF) {
		s.event(s.job.center.HangUp)
		<-ctx.Done()
	}
	return err
}

// receiveOne lets a push that arrives slowly go on without its slot, so that it holds up nobody for long.
func (s *stream) receiveOne(ctx context.Context) error {
	j := s.job
	select {
	case j.intake <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	release, settled := sync.OnceFunc(func() { <-j.intake }), make(chan struct{})
	defer release()
	defer close(settled)
	slow := time.AfterFunc(slotTime, func() {
		if size := exchange.PushSize(j.Settings, j.center.Shard); j.budget.Borrow(size) {
			release()
			<-settled
			j.budget.Return(size)
		}
	})
	var header sparkjob.Push
	update, err := s.Receive(&header, j.packetLimit)
	if slow.Stop(); err != nil {
		return err
	}
	j.touch()
	j.counts.up.add(update)
	in := j.center.Check(header, update)
	j.do(func(now float64) []exchange.Action { return j.center.Push(now, s.conn, in) })
	if header.Last { // it may have to wait for its turn, and keeps its slot meanwhile
		select {
		case <-s.listen:
			s.listen <- struct{}{}
		case <-ctx.Done():
		}
	}
	return nil
}
