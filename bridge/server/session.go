package server

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// session is one worker's stream.
//
// Nothing is queued for it. When woken it compares what it last told the worker
// with how things stand, and sends the difference, so a slow reader costs no memory.
type session struct {
	job    *job
	stream *arrowio.Stream
	member *sparkjob.Member
	end    context.CancelCauseFunc
	news   chan struct{}
	told   sparkjob.Reply
}

// serve runs a session until the worker leaves, is fenced or the job ends.
func (j *job) serve(call arrowio.Call, hello sparkjob.Hello, stream *arrowio.Stream) error {
	ctx, end := context.WithCancelCause(call)
	defer end(nil)
	s := &session{job: j, stream: stream, end: end, news: make(chan struct{}, 1)}
	if err := j.join(s, hello); err != nil {
		return err
	}
	defer j.leave(s)
	log := j.log.With("rank", hello.Rank, "peer", call.Peer())
	log.Info("worker joined", "attempt", hello.Attempt, "resumed", hello.Resume != nil)
	j.advance()

	go func() { end(s.receive()) }()
	err := s.welcome(hello)
	for err == nil {
		select {
		case <-s.news:
			err = s.update()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	log.Info("worker left", "cause", err)
	if errors.Is(err, io.EOF) {
		return s.update() // a client that closes its side first still gets its ack
	}
	return err
}

func (s *session) wake() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (s *session) receive() (err error) {
	defer arrowio.Recover(s.job.log, &err)
	for {
		var header sparkjob.Push
		update, err := s.stream.Receive(&header, s.job.packetLimit)
		if err != nil {
			return err
		}
		if err := s.job.push(s.member, header, update); err != nil {
			return err
		}
	}
}

// welcome brings a worker to the published centre by the cheapest way it has.
func (s *session) welcome(hello sparkjob.Hello) (err error) {
	center := s.job.center
	var catchUp easgd.CatchUp
	var buffers easgd.Update
	known := hello.Digest == center.InitialDigest()
	switch {
	case hello.Resume != nil:
		catchUp, err = center.Since(*hello.Resume)
	case known:
		catchUp, err = center.Since(0)
	default:
		catchUp, err = center.Snapshot()
	}
	if err == nil && hello.Resume == nil {
		buffers, err = center.Buffers(!known)
	}
	if err != nil {
		return err
	}
	catchUp.Update = slices.Concat(catchUp.Update, buffers)

	reply := s.state()
	s.job.mu.Lock()
	reply.Position = new(s.job.progress.Position(hello.Rank))
	s.job.mu.Unlock()
	return s.send(reply, catchUp)
}

// update sends whatever the worker lacks, if anything.
func (s *session) update() error {
	reply := s.state()
	catchUp, err := s.job.center.Since(s.told.Version)
	if err != nil {
		return err
	}
	if catchUp.Version == s.told.Version && reply.Ack == s.told.Ack && reply.Joined == s.told.Joined {
		return nil
	}
	return s.send(reply, catchUp)
}

func (s *session) state() sparkjob.Reply {
	j := s.job
	j.mu.Lock()
	defer j.mu.Unlock()
	reply := sparkjob.Reply{Ack: s.told.Ack, Due: s.told.Due, Live: j.members.Live(), Stop: j.progress.Stopped()}
	if j.members.MayProceed(s.member) {
		reply.Ack, reply.Due = s.member.Acked, s.member.Due
	}
	if reply.Ack == 0 {
		reply.Joined = j.members.Joined()
	}
	return reply
}

func (s *session) send(reply sparkjob.Reply, catchUp easgd.CatchUp) error {
	reply.Version, reply.Snapshot = catchUp.Version, catchUp.Snapshot
	s.told = reply
	s.job.tallies.down.add(catchUp.Update)
	return s.stream.Send(reply, catchUp.Update)
}
