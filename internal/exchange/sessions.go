package exchange

import (
	"errors"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// joinNewsDelay gathers joins, so that a thousand workers do not each hear of every other.
const joinNewsDelay = 0.02

// rank is one worker's place in the job.
type rank struct {
	holder *session
	// busy is set from a push's admission until it counts as applied. Joins wait meanwhile,
	// so once a newer attempt has the rank, nothing of an older one is still on its way in.
	busy    bool
	waiting []*session
	receipt Receipt
}

// session is one worker's stream.
//
// Nothing is queued for it. Whenever it is free, it compares what it last told the worker
// with how things stand, and sends the difference.
type session struct {
	conn   Conn
	hello  sparkjob.Hello
	member *sparkjob.Member // nil while its rank is busy

	prepared, ready, welcomed bool
	buffers                   easgd.Update // for the first reply
	told                      sparkjob.Reply
	assigned                  sparkjob.Assignment // the last that it was told
	pacing                    sparkjob.Pacing     // likewise
	sending                   *reading
	lagging                   bool // it has once fallen off the log
	hungUp                    bool // the worker will send no more
}

// Join takes a new stream's hello.
func (c *Center) Join(now float64, conn Conn, hello sparkjob.Hello) []Action {
	return c.event(now, func() {
		s := &session{conn: conn, hello: hello}
		c.sessions[conn] = s
		switch resume := hello.Resume; {
		case hello.Shard != c.Description.Shard:
			c.close(s, errorf(Mismatch, "this server holds shard %d of job %q, not shard %d", c.Description.Shard, c.Job, hello.Shard))
		case hello.LayoutDigest != c.LayoutDigest:
			c.close(s, errorf(Mismatch, "the worker's tensor layout is not that of job %q", c.Job))
		case resume != nil && (resume.Position.Validate() != nil || resume.Pushed.Validate() != nil || resume.Version > 1<<62):
			c.close(s, errorf(Invalid, "the position or version to resume from is impossible"))
		case hello.Rank >= 0 && hello.Rank < len(c.ranks) && c.ranks[hello.Rank].busy:
			c.ranks[hello.Rank].waiting = append(c.ranks[hello.Rank].waiting, s)
		default:
			c.admit(s)
		}
	})
}

// admit makes s the session of its rank, and ends the one before it.
func (c *Center) admit(s *session) {
	if err := c.Ended(); err != nil {
		c.close(s, err)
		return
	}
	member, err := c.members.Join(s.hello.Identity, s.hello.Resume, c.now)
	if err != nil {
		c.close(s, memberError(err))
		return
	}
	r := &c.ranks[member.Rank]
	old := r.holder
	s.member, r.holder = member, s
	c.close(old, memberError(sparkjob.ErrFenced))
	c.do(Log{false, "worker joined", []any{"rank", member.Rank, "host", member.Host, "attempt", member.Attempt, "resumed", s.hello.Resume != nil}})
	c.members.Excuse(member, c.now+c.Settings.Timeout) // it can give a sign of life only once it has downloaded the model
	c.wake(c.now + joinNewsDelay)
	c.tell(s)
}

// Lost says that a stream has broken.
func (c *Center) Lost(now float64, conn Conn, cause error) []Action {
	return c.event(now, func() { c.close(c.sessions[conn], cause) })
}

// HangUp answers a Listen if the worker has closed its side. It still gets its last ack.
func (c *Center) HangUp(now float64, conn Conn) []Action {
	return c.event(now, func() {
		if s := c.sessions[conn]; s != nil {
			s.hungUp = true
			c.tell(s)
		}
	})
}

// Sent says that a Send is done.
func (c *Center) Sent(now float64, conn Conn) []Action {
	return c.event(now, func() {
		if s := c.sessions[conn]; s != nil {
			c.endReading(s)
			c.tell(s)
		}
	})
}

func (c *Center) close(s *session, err error) {
	if s == nil || c.sessions[s.conn] != s {
		return
	}
	delete(c.sessions, s.conn)
	c.endReading(s)
	c.do(Close{s.conn, err})
	if s.member != nil && c.ranks[s.member.Rank].holder == s {
		c.ranks[s.member.Rank].holder = nil
		c.members.Leave(s.member)
		c.balancer.Leave(s.member.Rank)
		c.do(Log{false, "worker left", []any{"rank", s.member.Rank, "cause", err}})
	}
}

// tell sends a worker whatever it lacks, if anything.
func (c *Center) tell(s *session) {
	switch {
	case s == nil || c.sessions[s.conn] != s || s.sending != nil || c.recovery.active:
	case !s.prepared:
		c.prepare(s)
	case !s.ready:
	case !s.welcomed:
		c.welcome(s)
	default:
		reply := c.news(s)
		from := c.catchUp(s, s.told.Version, true)
		if from == nil { // an ack need not wait for room for a snapshot
			from = &reading{CatchUp: easgd.CatchUp{Version: s.told.Version}}
		}
		if from.Version != s.told.Version || reply.Ack != s.told.Ack || reply.Joined > s.told.Joined || reply.Assignment != nil {
			c.send(s, reply, from)
		} else if s.hungUp {
			c.close(s, nil)
		}
	}
}

// prepare settles where the worker's rank stands, and copies the buffers if it is new.
func (c *Center) prepare(s *session) {
	rank, resume := s.member.Rank, s.hello.Resume
	if resume == nil {
		c.progress.Rewind(rank)
	} else if c.recovery.predates(resume.Version) {
		c.progress.Move(rank, resume.Trail)
	}
	if c.progress.Join(rank); c.Description.Shard == 0 {
		c.balancer.Join(rank, c.progress.Position(rank).Samples, resume != nil)
	}
	if s.prepared = true; resume != nil || c.Shard.Weights() == c.Shard.Len() {
		s.ready = true
		c.tell(s)
		return
	}
	var buffers easgd.Update
	var err error
	all := s.hello.Digest != c.values.InitialDigest()
	c.do(Work{Task: CopyBuffers, Run: func() { buffers, err = c.values.Buffers(all) }, done: func() {
		if s.buffers, s.ready = buffers, true; err != nil {
			c.close(s, err)
		}
		c.tell(s)
	}})
}

// welcome brings a worker to the published centre by the cheapest way it has.
func (c *Center) welcome(s *session) {
	var version uint64
	resume := s.hello.Resume
	if resume != nil {
		version = resume.Version
	}
	from := c.catchUp(s, version, resume != nil || s.hello.Digest == c.values.InitialDigest())
	if from == nil {
		return
	}
	reply := c.news(s)
	reply.Position = new(c.progress.Position(s.member.Rank))
	if resume != nil && c.recovery.predates(resume.Version) {
		reply.Restored = new(c.recovery.restored)
	}
	from.Update, s.buffers, s.welcomed = slices.Concat(from.Update, s.buffers), nil, true
	c.send(s, reply, from)
	c.do(Listen{s.conn})
}

func (c *Center) news(s *session) sparkjob.Reply {
	reply := sparkjob.Reply{Ack: s.told.Ack, Due: s.told.Due, Live: c.members.Live(), Stop: c.progress.Stopped(), Through: c.pacer.Through()}
	// Shard 0 alone keeps the staleness bound. After a fault, shards can disagree on who is
	// ahead, and each would then hold back the worker that another is waiting for.
	if c.Description.Shard != 0 || c.members.MayProceed(s.member) {
		reply.Ack, reply.Due = s.member.Acked, s.member.Due
	}
	if reply.Ack == 0 {
		reply.Joined = c.members.Joined()
	}
	now := sparkjob.Assignment{Batch: c.balancer.Batch(s.member.Rank), Quota: c.balancer.Quota(s.member.Rank), Damping: c.damping}
	if now.From, now.To = c.progress.Range(s.member.Rank); c.Description.Shard == 0 && now != s.assigned {
		reply.Assignment = &now
	}
	return reply
}

func (c *Center) send(s *session, reply sparkjob.Reply, from *reading) {
	reply.Version, reply.Snapshot = from.Version, from.Snapshot
	if c.Description.Shard == 0 && s.told.Version < reply.Due && reply.Due <= reply.Version {
		reply.Pause = int64(math.Ceil(1e6 * c.members.Pause(s.member, c.now)))
	}
	if pacing := c.pacer.Pacing(); pacing != s.pacing {
		s.pacing, reply.Pacing = pacing, &pacing
	}
	if s.told = reply; reply.Assignment != nil {
		s.assigned = *reply.Assignment
	}
	c.beginReading(s, from)
	c.do(Send{s.conn, reply, from.Update})
}

func memberError(err error) error {
	if errors.Is(err, sparkjob.ErrFenced) {
		return errorf(Fenced, "%v", err)
	}
	return errorf(Invalid, "%v", err)
}
