package exchange

import (
	"cmp"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// Listening reports whether the driver may call Hear.
func (l *Link) Listening() bool { return len(l.inbox) < inboxLen }

// Hear takes what has come on the latest stream.
func (l *Link) Hear(now float64, packets ...Packet) []Action {
	return l.event(now, func() error {
		l.heard = now
		for _, p := range packets {
			if err := l.hear(p); err != nil {
				return err
			}
		}
		return nil
	})
}

// hear acts on what needs no staging vector, and keeps the rest.
func (l *Link) hear(p Packet) error {
	switch {
	case p.Lost:
		for l.wait != nil && len(l.inbox) > 0 {
			if err := l.takeIn(); err != nil {
				return err
			}
		}
		l.reconnect()
	case p.Reply.Upload:
		snapshot, err := l.replica.Snapshot(false)
		if err != nil {
			return err
		}
		l.transmit(Transmit{sparkjob.Push{Version: l.state.Version}, snapshot})
	default:
		if l.inbox = append(l.inbox, p); p.Reply.Position != nil {
			l.greeted = true
			l.beat()
		}
	}
	return nil
}

// reconnect goes on from the replies that have been taken in. Any others count as never sent.
func (l *Link) reconnect() {
	if l.connected {
		trail := l.outcome.trail
		if l.pending != nil && l.state.Ack >= l.seq {
			trail.Advance(l.pending.Header.Report)
		}
		l.hello.Digest = ""
		l.hello.Resume = &sparkjob.Resume{Version: l.state.Version, Acked: l.state.Ack, Live: l.state.Live, Rounded: l.rounded, Trail: trail}
	}
	if l.inbox, l.connected, l.greeted, l.lost = nil, false, false, !l.finished; l.wait != nil {
		l.redial()
	}
}

// redial follows a sign of life. A worker that is frozen must not take its lease back.
func (l *Link) redial() {
	if l.lost {
		l.lost = false
		l.do(Dial{l.hello, l.settings.Timeout})
	}
}

// takeIn applies the oldest reply that is waiting.
func (l *Link) takeIn() error {
	p := l.inbox[0]
	if l.inbox[0], l.inbox = (Packet{}), l.inbox[1:]; p.Err != nil {
		return p.Err
	}
	before := l.state
	l.state = p.Reply
	if p.Reply.Ack <= before.Ack { // a server that reconnects or restarts may know less than it once said
		l.state.Ack, l.state.Due = before.Ack, before.Due
	}
	if !l.connected {
		if err := l.welcomed(p.Reply, before); err != nil {
			return err
		}
	}
	if t := p.Reply.Pacing; t != nil {
		l.outcome.pacing = *t
	}
	if p.Reply.Pause > 0 {
		l.outcome.pause = float64(p.Reply.Pause) / 1e6
	}
	if a := p.Reply.Assignment; a != nil {
		quota := cmp.Or(a.Quota, l.outcome.assignment.Quota)
		l.outcome.assignment = *a
		l.outcome.assignment.Quota = quota
	}
	l.rounded = l.rounded || p.Reply.Snapshot && l.settings.ExchangeRule().RoundsSnapshots(l.shard.Blocks())
	return l.replica.Receive(p.Update, p.Reply.Snapshot)
}

func (l *Link) welcomed(reply, before sparkjob.Reply) error {
	l.connected = true
	if l.hello.Resume == nil && reply.Position != nil {
		l.outcome.trail = reply.Position.Trail()
	}
	if reply.Restored != nil {
		if l.pending != nil && before.Ack >= l.seq {
			l.replica.Release(before.Due, 0) // acknowledged, so it is settled with the others
		}
		if p := l.pending; p != nil { // versions have jumped ahead, which is no sign of what it has missed
			renumbered := func(old uint64) uint64 { return reply.Version - (*reply.Restored - min(old, *reply.Restored)) }
			p.forgotten, p.overdue, p.version, p.Header.Version = true, false, renumbered(p.version), renumbered(p.Header.Version)
		}
		l.replica.Restarted(*reply.Restored)
		l.unsure = l.settings.Lone
		l.unsent.Planned, l.unsent.Rows = max(l.unsent.Planned, l.outcome.assignment.Quota), l.rows // the server has forgotten them
	}
	if l.pending != nil && l.state.Ack < l.seq {
		return l.transmitPending()
	}
	return nil
}
