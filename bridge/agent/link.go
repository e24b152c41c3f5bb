package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// link is a worker's side of one shard: its replica, and its conversation with the server.
type link struct {
	life    context.Context //nolint:containedctx // The worker's, which bounds the streams.
	ticket  Ticket
	hello   sparkjob.Hello
	shard   sparkjob.Shard
	follow  bool
	replica *easgd.Replica

	conn       *connection
	connected  bool           // conn has given its first reply
	state      sparkjob.Reply // the latest
	position   sparkjob.Position
	assignment sparkjob.Assignment // the latest
	rows       int64               // as the worker reported them

	seq     uint64
	pending *outgoing       // the push that is not settled yet
	unsent  sparkjob.Report // of the exchanges that were skipped
}

type outgoing struct {
	header sparkjob.Push
	update easgd.Update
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
	l.connect(min(connectTimeout, l.ticket.Settings.Deadline()))
	for expired := time.After(time.Until(deadline)); !l.connected || l.state.Joined < quorum; {
		select {
		case p := <-l.conn.inbox:
			if err := l.handle(p); err != nil {
				return err
			}
		case <-expired:
			quorum = 0
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (l *link) connect(patience time.Duration) {
	l.conn.close()
	l.conn, l.connected = open(l.life, l.ticket, l.hello, easgd.MaxUpdateSize(l.shard.Blocks()), patience), false
}

// exchange pushes, and takes in replies until the exchange is settled. If the push
// before is still pending, it only goes on with that one.
func (l *link) exchange(ctx context.Context, header sparkjob.Push, hurry *hurry) error {
	l.unsent.Merge(header.Report)
	l.rows = max(l.rows, header.Rows)
	if l.pending != nil {
		l.replica.Skip()
	} else if err := l.push(header.Last); err != nil {
		return err
	}

	// A follower gets one correction an exchange, so it waits for the publication that
	// carries its push, unless the next exchange is due first.
	lockstep := l.ticket.Settings.Lockstep()
	awaitPublication, maySkip := !header.Last && (l.follow || lockstep), false
	for due := hurry.now; ; {
		if l.connected && l.state.Ack >= l.seq && (!awaitPublication || l.state.Version >= l.state.Due) {
			l.position.Advance(l.pending.header.Report)
			l.pending = nil
			dueVersion, err := l.state.Due, l.drain()
			l.replica.Release(dueVersion, l.state.Version)
			return err
		}
		if maySkip && !l.connected && len(l.conn.inbox) == 0 {
			return nil
		}
		select {
		case p := <-l.conn.inbox:
			if err := l.handle(p); err != nil {
				return err
			}
		case <-due:
			due, maySkip, awaitPublication = nil, hurry.maySkip, awaitPublication && lockstep
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// bufferPeriod is how many exchanges pass between a worker's reports of its buffers.
// They are exact and so cost 32 bits each, and training never reads their mean.
const bufferPeriod = 4

func (l *link) push(last bool) error {
	// An elastic force must pull towards the newest centre. A follower's x - r is the
	// same either way, and it can take publications only once x is a correction.
	if !l.follow {
		if err := l.drain(); err != nil {
			return err
		}
	}
	l.seq++
	header := sparkjob.Push{Seq: l.seq, Version: l.state.Version, Last: last, Report: l.unsent}
	update, err := l.replica.Push(max(1, l.state.Live), last)
	if err == nil && (last || header.EpochEnd != nil || l.seq%bufferPeriod == 1) {
		update, err = l.replica.AppendBuffers(update)
	}
	if err != nil {
		return err
	}
	l.pending, l.unsent = &outgoing{header, update}, sparkjob.Report{}
	if l.connected {
		l.conn.send(header, update)
	}
	return nil
}

// drain takes in the replies that have already come, as long as the connection holds.
func (l *link) drain() error {
	for n := len(l.conn.inbox); n > 0 && l.connected; n-- {
		if err := l.handle(<-l.conn.inbox); err != nil {
			return err
		}
	}
	return nil
}

// handle takes in a reply, or starts to reconnect if the connection was lost instead.
func (l *link) handle(p packet) error {
	switch {
	case p.lost:
		if l.connected {
			position := l.position
			if l.pending != nil && l.state.Ack >= l.seq {
				position.Advance(l.pending.header.Report)
			}
			l.hello.Digest = ""
			l.hello.Resume = &sparkjob.Resume{Version: l.state.Version, Acked: l.state.Ack, Live: l.state.Live, Position: position}
		}
		l.connect(l.ticket.Settings.Deadline())
		return nil
	case p.err != nil:
		return p.err
	case p.reply.Upload:
		snapshot, err := l.replica.Snapshot()
		if err == nil {
			l.conn.send(sparkjob.Push{Version: l.state.Version}, snapshot)
		}
		return err
	}

	before := l.state
	l.state = p.reply
	if p.reply.Ack <= before.Ack { // a server that reconnects or restarts may know less than it once said
		l.state.Ack, l.state.Due = before.Ack, before.Due
	}
	if !l.connected {
		l.welcomed(p.reply, before)
	}
	if a := p.reply.Assignment; a != nil {
		a.Quota = cmp.Or(a.Quota, l.assignment.Quota)
		l.assignment = *a
	}
	return l.replica.Receive(p.update, p.reply.Snapshot)
}

func (l *link) welcomed(reply, before sparkjob.Reply) {
	l.connected = true
	if l.hello.Resume == nil && reply.Position != nil {
		l.position = *reply.Position
	}
	if reply.Restored != nil {
		if l.pending != nil && before.Ack >= l.seq {
			l.replica.Release(before.Due, 0) // acknowledged, so it is settled with the others
		}
		l.replica.Restarted(*reply.Restored)
		l.unsent.Planned, l.unsent.Rows = max(l.unsent.Planned, l.assignment.Quota), l.rows // the server has forgotten them
	}
	if l.pending != nil && l.state.Ack < l.seq {
		l.conn.send(l.pending.header, l.pending.update)
	}
}
