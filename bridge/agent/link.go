package agent

import (
	"context"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// connectTimeout bounds the attempts at a first connection. A wrong address
	// should fail fast, where a running job is worth waiting for.
	connectTimeout = 20 * time.Second
	firstRetry     = 50 * time.Millisecond
	longestRetry   = 2 * time.Second
)

// link is a worker's side of one shard: its replica, and its conversation with the server.
type link struct {
	life    context.Context //nolint:containedctx // The worker's, which bounds the streams.
	ticket  Ticket
	hello   sparkjob.Hello
	shard   sparkjob.Shard
	follow  bool
	replica *easgd.Replica

	conn     *connection
	state    sparkjob.Reply // the latest
	position sparkjob.Position
}

func newLink(life context.Context, ticket Ticket, hello sparkjob.Hello, shard sparkjob.Shard, staging []float32) *link {
	rule := ticket.Settings.ExchangeRule()
	return &link{
		life: life, ticket: ticket, hello: hello, shard: shard, follow: rule.Follow,
		replica: easgd.NewReplica(rule, shard.Blocks(), shard.View(staging)),
	}
}

// join connects, and waits for the quorum until the deadline.
func (l *link) join(ctx context.Context, quorum int, deadline time.Time) error {
	l.hello.Digest = l.replica.Digest()
	if err := l.connect(ctx, min(connectTimeout, l.ticket.Settings.Deadline())); err != nil {
		return err
	}
	l.hello.Digest, l.hello.Resume = "", &l.state.Version
	for expired := time.After(time.Until(deadline)); l.state.Joined < quorum; {
		select {
		case p := <-l.conn.inbox:
			if _, err := l.handle(ctx, p); err != nil {
				return err
			}
		case <-expired:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// connect opens a stream and takes in its first reply. It tries again for a while
// if the server is unavailable.
func (l *link) connect(ctx context.Context, patience time.Duration) error {
	deadline := time.Now().Add(patience)
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		l.conn.close()
		l.conn = open(l.life, l.ticket, l.hello, easgd.MaxUpdateSize(l.shard.Blocks()))
		var err error
		select {
		case p := <-l.conn.inbox:
			err = l.take(p)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if !arrowio.Is(err, arrowio.Unavailable) || time.Now().Add(pause).After(deadline) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// exchange pushes, and takes in replies until the exchange is settled.
func (l *link) exchange(ctx context.Context, header sparkjob.Push, buffers bool, hurry <-chan struct{}) error {
	// An elastic force must pull towards the newest centre. A follower's x - r is the
	// same either way, and it can take publications only once x is a correction.
	if !l.follow {
		if err := l.drain(ctx); err != nil {
			return err
		}
	}
	header.Version = l.state.Version
	update, err := l.replica.Push(max(1, l.state.Live), header.Last)
	if err == nil && buffers {
		update, err = l.replica.AppendBuffers(update)
	}
	if err != nil {
		return err
	}

	// A follower gets one correction an exchange, so it waits for the publication that
	// carries its push, unless the next exchange is due first.
	lockstep := l.ticket.Settings.Lockstep()
	awaitPublication := !header.Last && (l.follow || lockstep)
	for resend := true; ; {
		if resend && l.state.Ack < header.Seq {
			l.conn.send(header, update)
		}
		if l.state.Ack >= header.Seq && (!awaitPublication || l.state.Version >= l.state.Due) {
			err := l.drain(ctx)
			l.replica.Release(l.state.Due, l.state.Version)
			return err
		}
		select {
		case p := <-l.conn.inbox:
			if resend, err = l.handle(ctx, p); err != nil {
				return err
			}
		case <-hurry:
			resend, hurry, awaitPublication = false, nil, awaitPublication && lockstep
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// drain takes in the replies that have already come.
func (l *link) drain(ctx context.Context) error {
	for range len(l.conn.inbox) {
		if reconnected, err := l.handle(ctx, <-l.conn.inbox); reconnected || err != nil {
			return err
		}
	}
	return nil
}

// handle takes in a reply, or reconnects if the connection was lost instead.
func (l *link) handle(ctx context.Context, p packet) (reconnected bool, err error) {
	if arrowio.Is(p.err, arrowio.Unavailable) {
		return true, l.connect(ctx, l.ticket.Settings.Deadline())
	}
	return false, l.take(p)
}

func (l *link) take(p packet) error {
	if p.err != nil {
		return p.err
	}
	if p.reply.Position != nil {
		l.position = *p.reply.Position
	}
	l.state = p.reply
	return l.replica.Receive(p.update, p.reply.Snapshot)
}
