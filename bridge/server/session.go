package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// session is one worker's stream.
//
// Nothing is queued for it. When woken it compares what it last told the worker
// with how things stand, and sends the difference, so a slow reader costs no memory.
type session struct {
	job      *job
	stream   *arrowio.Stream
	member   *sparkjob.Member
	resume   *sparkjob.Resume
	end      context.CancelCauseFunc
	news     chan struct{}
	told     sparkjob.Reply
	assigned sparkjob.Assignment // the last that it was told
}

// serve runs a session until the worker leaves, is fenced or the job ends.
func (j *job) serve(call arrowio.Call, hello sparkjob.Hello, stream *arrowio.Stream) error {
	ctx, end := context.WithCancelCause(call)
	defer end(nil)
	s := &session{job: j, stream: stream, resume: hello.Resume, end: end, news: make(chan struct{}, 1)}
	if err := j.join(s, hello); err != nil {
		return err
	}
	defer j.leave(s)
	log := j.log.With("rank", hello.Rank, "peer", call.Peer())
	log.Info("worker joined", "attempt", hello.Attempt, "resumed", hello.Resume != nil)
	j.advance()

	// The stream is used only by goroutines that this one need not wait for, so a peer
	// that is frozen in mid-message cannot keep its session from ending.
	go func() { end(s.talk(ctx, hello)) }()
	<-ctx.Done()
	log.Info("worker left", "cause", context.Cause(ctx))
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// talk sends all that the worker is to hear.
func (s *session) talk(ctx context.Context, hello sparkjob.Hello) (err error) {
	defer arrowio.Recover(s.job.log, &err)
	if err := s.awaitRecovery(ctx); err != nil {
		return err
	}
	closed := make(chan struct{})
	go func() {
		if err := s.receive(ctx); !errors.Is(err, io.EOF) {
			s.end(err)
		}
		close(closed)
	}()
	for err = s.welcome(hello); err == nil; {
		select {
		case <-s.news:
			err = s.update()
		case <-closed: // a client that closes its side first still gets its ack
			return cmp.Or(s.update(), io.EOF)
		}
	}
	return err
}

func (s *session) wake() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// slotTime is how long one push may keep its slot in the intake.
const slotTime = 2 * time.Second

// receive applies the worker's pushes. The server takes in only a few at a time, so
// that its memory does not grow with the workers; the others wait in their senders.
// A push that arrives slowly goes on without its slot, and so holds up nobody for long.
func (s *session) receive(ctx context.Context) (err error) {
	defer arrowio.Recover(s.job.log, &err)
	for err == nil {
		if err := s.stream.Await(); err != nil {
			return err
		}
		select {
		case s.job.intake <- struct{}{}:
			err = s.receiveOne(sync.OnceFunc(func() { <-s.job.intake }))
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

func (s *session) receiveOne(release func()) error {
	defer release()
	timer := time.AfterFunc(slotTime, release)
	var header sparkjob.Push
	update, err := s.stream.Receive(&header, s.job.packetLimit)
	if timer.Stop(); err != nil {
		return err
	}
	return s.job.push(s.member, header, update, release)
}

// welcome brings a worker to the published centre by the cheapest way it has.
func (s *session) welcome(hello sparkjob.Hello) (err error) {
	center := s.job.center
	var catchUp easgd.CatchUp
	var buffers easgd.Update
	known := hello.Digest == center.InitialDigest()
	switch {
	case hello.Resume != nil:
		catchUp, err = center.Since(hello.Resume.Version)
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
	if hello.Resume != nil && s.job.predates(hello.Resume.Version) {
		reply.Restored = new(s.job.restored)
	}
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
	if catchUp.Version == s.told.Version && reply.Ack == s.told.Ack && reply.Joined == s.told.Joined && reply.Assignment == nil {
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
	now := sparkjob.Assignment{Batch: j.balancer.Batch(s.member.Rank), Quota: j.balancer.Quota(s.member.Rank)}
	if now.From, now.To = j.progress.Stretch(s.member.Rank); j.Shard == 0 && now != s.assigned {
		reply.Assignment = &now
	}
	return reply
}

func (s *session) send(reply sparkjob.Reply, catchUp easgd.CatchUp) error {
	reply.Version, reply.Snapshot = catchUp.Version, catchUp.Snapshot
	if s.told = reply; reply.Assignment != nil {
		s.assigned = *reply.Assignment
	}
	s.job.tallies.down.add(catchUp.Update)
	return s.stream.Send(reply, catchUp.Update)
}
