package exchange

import (
	"math"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// ConnectSeconds bounds the attempts at a first connection. A wrong address
	// should fail fast, where a running job is worth waiting for.
	ConnectSeconds = 20
	// inboxLen bounds the replies that wait while the caller holds the staging vector.
	// Beyond it the server waits, and later sends all that was missed as one.
	inboxLen = 4
	// bufferPeriod is how many periods pass between a worker's reports of its buffers.
	// They are exact and so cost 32 bits each, and training never reads their mean.
	bufferPeriod = 4
	// sharedSteps is about how many steps pass between those of its shared buffers, if that is sooner.
	sharedSteps = 48
	// ackSeconds is how long training waits for the ack of a push that has been sent. One
	// that is later is behind publications on a slow link, which waiting would not speed up.
	ackSeconds = 2
	// maxLag is how many periods of publications a worker that skips exchanges may miss before it is behind.
	maxLag = 4
	// beatsPerLease bounds how often signs of life are sent.
	beatsPerLease = 8
)

// Packet is a reply, or the end of the stream.
type Packet struct {
	Reply  sparkjob.Reply
	Update easgd.Update
	// Lost is set if the stream had worked, and a new one may. Otherwise it ends with Err.
	Lost bool
	Err  error
}

// Link is a worker's end of one shard: its replica, and its conversation with the server.
//
// It works on the staging vector only from a join or a begin until its Settle. In between
// it keeps the replies that come, but after a Beat it does reconnect and help a server to recover.
type Link struct {
	machine
	settings sparkjob.Settings
	hello    sparkjob.Hello
	shard    sparkjob.Shard
	replica  *easgd.Replica
	rounded  bool // the replica has had a snapshot that was
	inbox    []Packet

	greeted   bool // the stream's first reply has come
	connected bool // that reply has been taken in
	lost      bool // the stream has ended, and no other has been dialled
	heard     float64
	sent      float64

	state   sparkjob.Reply // the latest
	outcome Outcome        // so far
	rows    int64          // as the worker reported them

	seq       uint64
	exchanges int   // the pushes that were not interim
	steps     int64 // since the latest of those
	awaited   bool  // and whether that had weights, which have not come back
	draft     *draft
	pending   *outgoing       // the push that is not settled yet
	unsent    sparkjob.Report // of the exchanges that were skipped
	// A worker that has outrun its exchange may take in many publications at once. Until it has
	// taken a step from there, all that it holds was learnt from the version that it had before.
	caughtUp, behind *uint64
	// What it has learnt twice stays in its weights until other workers or about so many more of its own steps have taken it back.
	excess   int64
	finished bool
	unsure   bool  // it is lone, and the centre may differ from the replica
	wait     *wait // nil while the caller holds the staging vector
}

// Outcome is what a link has to tell its worker of a join or an exchange.
type Outcome struct {
	trail      sparkjob.Trail
	assignment sparkjob.Assignment
	pacing     sparkjob.Pacing
	stop       bool
	pause      float64 // see [sparkjob.Reply.Pause]
	sent       bool    // it has made a push of the weights
	published  bool    // and that has come back
	through    float64 // see [sparkjob.Reply.Through]
	adopted    bool    // staging holds another worker's shared buffers
}

type outgoing struct {
	Transmit
	version   uint64 // the replica's, when it was made
	forgotten bool   // the server has restarted since
	outrun    bool   // the worker has trained for a period or more without its correction
	overdue   bool   // and has gone on without its ack, although the server was in reach
}

// wait is what a join or an exchange waits for.
type wait struct {
	joining     bool
	quorum      int
	publication bool    // that carries the push
	hurried     bool    // and it may be skipped
	until       float64 // when to stop waiting for the quorum or the ack
}

func newLink(settings sparkjob.Settings, hello sparkjob.Hello, shard sparkjob.Shard, placed sparkjob.Placed) *Link {
	return &Link{
		machine: newMachine(), settings: settings, hello: hello, shard: shard, outcome: Outcome{pacing: settings.Pacing()},
		replica: easgd.NewReplica(settings.ExchangeRule(), placed.Blocks, placed.Values),
	}
}

// Shard returns the link's part of the model.
func (l *Link) Shard() sparkjob.Shard { return l.shard }

// event runs f, takes in the replies if it may, and settles if it can.
func (l *Link) event(now float64, f func() error) []Action {
	l.now = now
	err := f()
	for err == nil && l.wait != nil && len(l.inbox) > 0 && (l.inbox[0].Err == nil || !l.complete()) {
		err = l.takeIn()
	}
	if l.wait != nil && err == nil {
		err = l.settle()
	}
	if err != nil && l.wait != nil {
		l.wait = nil
		l.do(Fail{err})
	} else if err != nil {
		l.inbox = append(l.inbox, Packet{Err: err})
	}
	return l.take()
}

// join connects, and waits up to so many seconds for a quorum of ranks.
func (l *Link) join(now float64, quorum int, seconds float64) []Action {
	return l.event(now, func() error {
		l.hello.Digest, l.wait = l.replica.Digest(), &wait{joining: true, quorum: quorum, until: now + seconds}
		l.do(Dial{l.hello, min(ConnectSeconds, l.settings.Timeout)})
		return nil
	})
}

// moveTo has the rank go on from a position, which the shard hears of if it had another.
func (l *Link) moveTo(at sparkjob.Position) {
	if l.outcome.trail.Position != at {
		l.outcome.trail, l.unsent.From = at.Trail(), &at
	}
}

// begin starts an exchange of the weights in staging. If the push before is still pending,
// it only goes on with that one. With fragments, a sweep of those follows.
func (l *Link) begin(now float64, report sparkjob.Report, last, fragments bool) []Action {
	return l.event(now, func() error {
		follows, o := l.settings.ExchangeRule().Follows, easgd.PushOptions{Last: last}
		// A follower gets one correction an exchange, so it waits for the publication that
		// carries its push, unless the next exchange is due first.
		l.wait = &wait{publication: !last && (follows || l.settings.Lockstep()), until: math.Inf(1)}
		l.outcome.pause, l.outcome.sent = 0, false
		l.redial()
		l.unsent.Merge(report)
		l.rows = max(l.rows, report.Rows)
		if l.pending != nil {
			o.Skip, l.awaited = true, false
			_, err := l.replica.Push(o)
			return err
		}
		// An elastic force must pull towards the newest centre. A follower's x - r is the
		// same either way, and it can take publications only once x is a correction.
		for !follows && len(l.inbox) > 0 {
			if err := l.takeIn(); err != nil {
				return err
			}
		}
		if l.steps += report.Steps; report.Interim {
			o.Skip = true
			return l.send(sparkjob.Push{Version: l.state.Version, Report: l.unsent}, o)
		}
		if l.excess -= l.steps; l.caughtUp != nil {
			l.excess = maxLag * int64(min(l.outcome.pacing.Period, math.MaxInt32))
		}
		if l.caughtUp != nil || l.steps > 0 {
			l.behind, l.caughtUp = l.caughtUp, nil
		}
		l.exchanges, l.steps = l.exchanges+1, 0
		return l.push(o, fragments)
	})
}

func (l *Link) push(o easgd.PushOptions, fragments bool) error {
	header := sparkjob.Push{Version: l.state.Version, Last: o.Last, Report: l.unsent}
	if header.Early = !o.Last && l.replica.Awaits(l.newest()); l.settings.Paced() {
		header.Version = max(header.Version, l.state.Due) // until then its own move stood in for the round's
	}
	if l.behind != nil {
		header.Version = *l.behind
	}
	// The others have probably learnt the same as a worker that is behind. If none is
	// left to take the excess back, it keeps its progress until its own steps have.
	o.Skip = header.Early || l.behind != nil && o.Last || l.excess > 0 && l.state.Live <= 1
	o.Workers, o.Density = max(1, l.state.Live), l.outcome.pacing.Density
	// A lone worker's push is exact wherever the job may return the centre: at its end, and at an epoch that may be the best.
	mayBeBest := header.EpochEnd != nil && l.settings.Patience != nil && (header.EpochEnd.Weight > 0 || header.Scores != nil)
	o.Values = l.settings.Lone && (o.Last || mayBeBest || l.replica.Unpruned(o.Density))
	o.Buffers = o.Last || o.Values || header.EpochEnd != nil || l.exchanges%(bufferPeriod*l.turns()) == 1
	o.Shared = (l.exchanges-1)%max(1, min(bufferPeriod, sharedSteps*l.turns()/l.outcome.pacing.Period)) == 0
	if l.awaited = !o.Skip; fragments && !o.Skip {
		l.draft, l.wait = &draft{header: header, options: o, wait: l.wait}, nil
		return nil
	}
	return l.send(header, o)
}

func (l *Link) turns() int { return l.settings.Turns(l.outcome.pacing.Period) }

func (l *Link) send(header sparkjob.Push, o easgd.PushOptions) error {
	update, err := l.replica.Push(o)
	if err != nil {
		return err
	}
	l.seq++
	header.Seq, header.Values, l.outcome.sent = l.seq, o.Values, !o.Skip
	l.pending, l.unsent, l.heard = &outgoing{Transmit: Transmit{header, update}, version: l.state.Version}, sparkjob.Report{}, l.now
	if l.connected {
		return l.transmitPending()
	}
	return nil
}

// transmitPending sends the push that is not acknowledged. A server that has restarted may lack any of
// a lone worker's pushes, and publishes nothing that would show which. So it gets all values anew.
func (l *Link) transmitPending() (err error) {
	if l.unsure {
		l.unsure, l.pending.Header.Values = false, true
		if l.pending.Update, err = l.replica.Snapshot(true); err != nil {
			return err
		}
	}
	l.transmit(l.pending.Transmit)
	return nil
}

// newest returns the version that the replica will have once the inbox has been taken in.
func (l *Link) newest() uint64 {
	version := l.state.Version
	for _, p := range l.inbox {
		if l.connected {
			version = max(version, p.Reply.Version)
		}
	}
	return version
}

// hurry says that the caller waits. With maySkip, training goes on without a
// shard that is out of reach or slow to answer.
func (l *Link) hurry(now float64, maySkip, outrun bool) []Action {
	return l.event(now, func() error {
		if l.draft != nil {
			l.draft.hurry = func() { l.shortenWait(maySkip, outrun) }
		} else if l.wait != nil && !l.wait.joining {
			l.shortenWait(maySkip, outrun)
		}
		return nil
	})
}

func (l *Link) shortenWait(maySkip, outrun bool) {
	t := l.wait
	l.pending.outrun = l.pending.outrun || outrun
	t.publication, t.hurried = t.publication && l.settings.Lockstep(), maySkip
	// A staleness bound is kept by holding acks back. An elastic worker never hands over
	// all that it has, so the exchanges that it skipped would be lost.
	if maySkip && l.settings.Staleness == nil && l.settings.ExchangeRule().Follows {
		if t.until = l.now + ackSeconds; l.pending.overdue {
			t.until = l.now
		}
	}
}

// Tick does what is due by the clock.
func (l *Link) Tick(now float64) []Action {
	return l.event(now, func() error { l.wakeAt = math.Inf(1); return nil })
}

// Beat says that the worker is alive.
func (l *Link) Beat(now float64) []Action {
	return l.event(now, func() error {
		if l.redial(); now-l.sent >= l.settings.Lease/beatsPerLease {
			l.beat()
		}
		return nil
	})
}

func (l *Link) beat() {
	if l.greeted && !l.finished {
		l.transmit(Transmit{Header: sparkjob.Push{Beat: true}})
	}
}

func (l *Link) transmit(t Transmit) {
	l.sent = l.now
	l.do(t)
}

// complete reports whether the wait has all that it waits for.
func (l *Link) complete() bool {
	if t := l.wait; t.joining {
		return l.connected && (l.state.Joined >= t.quorum || l.now >= t.until)
	}
	// A lone elastic worker moves the centre most of the way, and would repeat that move on a
	// replica that lacks it. Its publication waits for no other worker.
	lone := !l.settings.ExchangeRule().Follows && l.state.Live == 1 && !l.pending.Header.Last
	return l.connected && l.state.Ack >= l.seq && (!l.wait.publication && !lone || l.state.Version >= l.heldUntil())
}

// settle ends the wait, if it is complete or is to be skipped.
func (l *Link) settle() error {
	l.outcome.published = false
	switch t := l.wait; {
	case l.complete() && t.joining:
	case l.complete():
		l.outcome.trail.Advance(l.pending.Header.Report)
		if p := l.pending; p.outrun && l.state.Version > p.version+uint64(maxLag*l.turns()) && !l.settings.Lone {
			l.caughtUp = new(p.version)
		}
		l.outcome.published = l.awaited && !l.pending.forgotten && l.state.Version >= l.state.Due
		l.awaited = l.awaited && !l.pending.forgotten && !l.outcome.published
		l.replica.Release(l.heldUntil(), l.state.Version)
		l.finished, l.pending = l.pending.Header.Last, nil
	case t.hurried && l.connected && l.now >= t.until && l.now-l.heard > l.settings.Timeout:
		return errorf(Unavailable, "the server has not answered for %.0f s", l.now-l.heard)
	case t.hurried && (!l.connected || l.now >= t.until):
		l.pending.overdue = l.connected
		l.replica.Release(0, l.state.Version)
	default:
		if l.now < t.until {
			l.wake(t.until)
		}
		return nil
	}
	l.outcome.stop, l.outcome.adopted, l.outcome.through, l.wait = l.state.Stop, l.replica.TakeAdopted(), l.state.Through, nil
	l.do(Settle{l.outcome})
	return nil
}

// heldUntil returns the version up to which the worker keeps its acknowledged push in its weights. It lets go of a
// stale one at once. Otherwise it would unlearn all that the push repeats, of which the centre has taken only a part.
func (l *Link) heldUntil() uint64 {
	due := l.state.Due
	if lag := due - min(due, l.pending.Header.Version+1); l.settings.ExchangeRule().Stale(lag) {
		return min(due, l.state.Version)
	}
	return due
}
