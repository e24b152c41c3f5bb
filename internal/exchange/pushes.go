package exchange

import (
	"errors"
	"fmt"
	"math"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Incoming is a packet from a worker, after [Center.Check].
type Incoming struct {
	header sparkjob.Push
	update easgd.Update
	push   easgd.Push
	err    error
}

// Check decodes all of a packet, so that a bad one changes nothing. Like a Work's Run,
// it may be called beside other events.
func (c *Center) Check(header sparkjob.Push, update easgd.Update) Incoming {
	in := Incoming{header: header, update: update, err: header.Validate()}
	if header.Values && !c.Settings.Lone {
		in.err = errors.New("only a lone worker may push values")
	}
	if header.Interim && header.Last {
		in.err = errors.New("a last push cannot be interim")
	}
	if in.err == nil && !header.Beat {
		in.push, in.err = c.values.Check(update)
	}
	return in
}

// Arriving says that a packet has begun to arrive. On a slow link that may outlast a lease.
func (c *Center) Arriving(now float64, conn Conn) []Action {
	return c.event(now, func() {
		if s := c.sessions[conn]; s != nil {
			c.members.Excuse(s.member, now+c.Settings.Timeout)
		}
	})
}

// Push answers a Listen. A worker's update is applied exactly once, or not at all.
func (c *Center) Push(now float64, conn Conn, in Incoming) []Action {
	return c.event(now, func() {
		switch s := c.sessions[conn]; {
		case s == nil:
		case in.err != nil:
			c.close(s, errorf(Invalid, "push %d of worker %d: %v", in.header.Seq, s.member.Rank, c.Shard.Explain(in.err)))
		case !s.welcomed:
			c.rebase(s, append(easgd.Update{}, in.update...))
		case in.header.Beat:
			c.members.Excuse(s.member, now)
			c.do(Listen{conn})
		default:
			c.apply(s, in)
		}
	})
}

func (c *Center) apply(s *session, in Incoming) {
	member, header := s.member, in.header
	workers, err := c.members.Admit(member, header)
	if err != nil {
		c.close(s, memberError(err))
		return
	}
	if workers == 0 { // a repeat
		c.members.Excuse(member, c.now)
		c.do(Listen{s.conn})
		return
	}
	c.ranks[member.Rank].busy = true
	version := c.values.Version()
	origin := easgd.Origin{
		Rank: member.Rank, Workers: workers, Weight: c.members.Weight(member), Lag: version - min(version, header.Version), Last: header.Last,
		Values: header.Values, Turns: c.pacer.Turns(),
	}
	push, receipt := in.push, &c.ranks[member.Rank].receipt
	work := Work{Task: Apply, From: member.Identity, Seq: header.Seq, Steps: header.Steps, Origin: origin}
	if work.Repeat = receipt.Session == member.Session && receipt.Seq >= header.Seq && !header.Values; work.Repeat {
		push = nil
	}
	var size float64
	work.Run = func() {
		if c.values.Apply(push, origin); header.Last { // no publication need follow it
			size = c.size()
		}
	}
	work.done = func() {
		if c.applied++; !work.Repeat {
			*receipt = Receipt{member.Rank, member.Session, header.Seq, c.members.NextVersion()}
		}
		keep := c.record(member.Rank, header)
		if header.Last {
			c.leavers.applying--
			c.progress.Measure(size)
		}
		c.secure(s, header, keep)
	}
	if header.Last {
		c.leavers.waiting = append(c.leavers.waiting, work)
	} else {
		c.do(work)
	}
}

// record takes in a push's report, and returns whether the centre is now the best.
func (c *Center) record(rank int, header sparkjob.Push) bool {
	if header.From != nil {
		c.progress.Move(rank, header.From.Trail())
	}
	if c.Description.Shard == 0 {
		if header.From != nil {
			c.balancer.Join(rank, header.From.Samples, true)
		}
		c.balancer.Observe(rank, header.Report, c.now)
	}
	c.storage.changed, c.storage.unsaved = true, true
	keep := c.progress.Record(rank, header.Report, header.Last, c.now)
	c.pacer.Observe(header.Report, c.members.Live(), c.progress.Course())
	return keep
}

// secure holds a push's ack until a restart could no longer lose what no worker would repeat.
func (c *Center) secure(s *session, header sparkjob.Push, keep bool) {
	acknowledge := func() {
		if header.Last {
			c.leavers.unacked--
		}
		c.acknowledge(s)
	}
	switch {
	case keep:
		c.keepBest(acknowledge)
	case header.Last && c.members.Live() <= c.leavers.unacked: // no replica will hold the centre now, so the disk must
		c.afterWrite(&c.storage.checkpoints, acknowledge)
	case header.Last, header.EpochEnd != nil && c.Settings.Patience != nil: // shards must agree on the best epoch
		c.afterWrite(&c.storage.journal, acknowledge)
	default:
		acknowledge()
	}
}

func (c *Center) acknowledge(s *session) {
	c.members.Applied(s.member, c.now)
	c.pushed = c.now
	r := &c.ranks[s.member.Rank]
	if r.busy = false; c.sessions[s.conn] == s {
		c.do(Listen{s.conn})
		c.tell(s)
	}
	for _, next := range r.waiting {
		if c.sessions[next.conn] == next {
			c.admit(next)
		}
	}
	r.waiting = nil
}

// publish starts a publication, if one is due.
func (c *Center) publish() {
	if c.rewriting || c.failure != "" || c.leavers.unacked > 0 {
		return
	}
	if due, at := c.members.TakePublication(c.now); !due {
		c.wake(at)
		return
	}
	var size, disagreement float64
	var err error
	c.rewriting = true
	options := easgd.PublishOptions{Density: c.pacer.Pacing().Density, Done: c.progress.Course().Done}
	run := func() { err, size, disagreement = c.values.Publish(options), c.size(), c.values.Disagreement() }
	c.do(Work{Task: Publish, Run: run, done: func() {
		if c.rewriting, c.broadcast = false, true; err != nil {
			c.abort(fmt.Sprintf("the centre has diverged, so lower the learning rate: %v", c.Shard.Explain(err)))
			return
		}
		c.progress.Measure(size)
		c.damping = c.pacer.Damping(disagreement)
	}})
}

// size is the root mean square of the shard's weights, with the moves of its tables' rows. It is for Work.
func (c *Center) size() float64 {
	if c.rowSquares == nil {
		return c.values.Size()
	}
	return math.Hypot(c.values.Size(), math.Sqrt(c.rowSquares()/float64(max(1, c.Shard.Weights()))))
}
