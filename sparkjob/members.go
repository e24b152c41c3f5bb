package sparkjob

import (
	"errors"
	"fmt"
	"math"
)

// ErrFenced reports that another worker has taken over a rank.
var ErrFenced = errors.New("a newer worker has taken this rank")

// Identity tells apart the workers that claim one rank.
type Identity struct {
	Rank int `json:"rank"`
	// Attempt orders the claims: a worker cannot displace a higher one.
	Attempt int64 `json:"attempt"`
	// Session is unique to one worker's life, and scopes its sequence numbers.
	Session string `json:"session"`
	// Host is where it runs, for people to read.
	Host string `json:"host,omitempty"`
}

// maxNameLen bounds a session's and a host's name.
const maxNameLen = 255

// Member is the worker that holds a rank, or held it last.
type Member struct {
	Identity
	// Acked is the number of its latest push that is in the centre. Pushes count
	// from 1 in each session.
	Acked uint64
	// Due is the first version that takes that push into account.
	Due uint64

	admitted       uint64
	live           bool // connected, and not past its last push
	finished       bool
	expired        bool
	heard          float64 // its latest sign of life, in seconds
	free           float64 // when it was last free to push
	clock          int     // pushes, on a scale shared by all members
	trained        bool
	peers          peerWindow
	attendance     attendance
	early, interim bool // its latest push was; see [Push.Early] and [Report.Interim]
	// Its samples and steps, each push counting twice as much as the one before.
	samples, steps float64
}

// Members tracks who takes part in a job on one shard, and paces them. Nothing that it
// does for a push takes longer with more members.
type Members struct {
	settings Settings
	pacer    *Pacer
	ranks    []*Member
	live     int
	joined   int
	pending  int    // pushes since the last publication
	begun    uint64 // publications
	clocks   clocks // of the live members
	rounds   rounds
	paced    bool // publications follow the rounds

	peak       int // the most that were live at a push
	departures int
	// The members' recent batch sizes.
	liveBatches, allBatches mean
}

// NewMembers returns a job that nobody has joined.
func NewMembers(s Settings, pacer *Pacer) *Members {
	return &Members{settings: s, pacer: pacer, ranks: make([]*Member, s.Workers), rounds: rounds{pacer: pacer, number: 1}, paced: s.Paced()}
}

// Join admits a worker, and fences whoever held its rank. A worker that resumes
// after a lost connection keeps its sequence numbers, unless it was fenced meanwhile.
// One that resumes with a restarted server brings them along. now is in seconds, as
// in all that follows.
func (m *Members) Join(id Identity, resume *Resume, now float64) (*Member, error) {
	if max(len(id.Session), len(id.Host)) > maxNameLen {
		return nil, fmt.Errorf("session and host must have at most %d bytes", maxNameLen)
	}
	if id.Rank < 0 || id.Rank >= len(m.ranks) {
		return nil, fmt.Errorf("rank must be from 0 to %d, got %d", len(m.ranks)-1, id.Rank)
	}
	member := &Member{Identity: id, peers: peerWindow{older: m.departures, newer: m.departures}, attendance: m.rounds.newAttendance()}
	if resume != nil {
		member.admitted, member.Acked = resume.Acked, resume.Acked
	}
	switch old := m.ranks[id.Rank]; {
	case old == nil:
		m.joined++
	case id.Attempt < old.Attempt, resume != nil && id.Attempt == old.Attempt && id.Session != old.Session:
		return nil, ErrFenced
	default:
		m.Leave(old)
		if resume != nil && id.Session == old.Session {
			member = old
		} else {
			m.countBatch(old, -1)
		}
	}
	m.ranks[id.Rank] = member
	if member.finished {
		return member, nil
	}
	member.clock = max(member.clock, m.Slowest())
	member.expired, member.heard, member.free = false, now, now
	m.setLive(member, true)
	return member, nil
}

// Leave stops counting a member, so that nobody waits for it.
func (m *Members) Leave(member *Member) {
	if member.live {
		if member.trained || !member.finished { // a worker that had no rows is nobody's peer
			m.departures++
		}
		m.setLive(member, false)
	}
}

func (m *Members) setLive(member *Member, live bool) {
	m.countBatch(member, -1)
	if member.live = live; live {
		m.live++
		m.clocks.add(member.clock)
		m.rounds.count(&member.attendance, 1)
	} else {
		m.live--
		m.rounds.count(&member.attendance, -1)
		m.clocks.remove(member.clock)
	}
	m.countBatch(member, 1)
}

// countBatch adds a member's batch size to the means, or with a sign of -1 takes it out.
func (m *Members) countBatch(member *Member, sign float64) {
	if batch := member.batch(); batch > 0 {
		if m.allBatches.add(batch, sign); member.live {
			m.liveBatches.add(batch, sign)
		}
	}
}

func (m *Member) batch() float64 {
	if m.steps == 0 {
		return 0
	}
	return m.samples / max(m.steps, 1e-9)
}

// Excuse has a member count as heard from until a time: that of a sign of life, or a later one while it sends or downloads a model.
func (m *Members) Excuse(member *Member, until float64) { member.heard = until }

// Admit decides on a push. It returns the number of workers that the
// push is one of, or 0 for a repeat of a push that was admitted before.
func (m *Members) Admit(member *Member, push Push) (workers int, err error) {
	seq := push.Seq
	switch {
	case m.ranks[member.Rank] != member:
		return 0, ErrFenced
	case seq >= 1 && seq <= member.admitted:
		return 0, nil
	case member.finished:
		return 0, fmt.Errorf("push %d comes after the worker's last", seq)
	case seq != member.admitted+1:
		return 0, fmt.Errorf("push %d is out of sequence: the next is %d", seq, member.admitted+1)
	}
	member.admitted, member.finished, member.early, member.interim = seq, push.Last, m.paced && push.Early, push.Interim
	member.attendance.steps += push.Steps
	m.countBatch(member, -1)
	member.samples, member.steps = member.samples/2+float64(push.Samples), member.steps/2+float64(push.Steps)
	m.countBatch(member, 1)
	if push.Steps > 0 || !push.Last {
		member.trained, m.peak = true, max(m.peak, m.live)
	}
	// Workers end one after another, but each hands over its share of the same mean.
	return max(1, min(m.peak, m.live+member.peers.departed(m.departures, push.Steps, m.pacer.Pacing().Period))), nil
}

// Weight returns a member's recent batch size over the mean of those that it trains
// with, or 1 if it reports no samples.
func (m *Members) Weight(member *Member) float64 {
	batches := m.liveBatches
	if member.finished || !member.live {
		batches = m.allBatches
	}
	if member.batch() == 0 || batches.Sum <= 0 {
		return 1
	}
	return member.batch() * batches.Weight / batches.Sum
}

// Applied records that a member's admitted push is in the centre.
func (m *Members) Applied(member *Member, now float64) {
	if member.heard, member.Acked = now, member.admitted; member.interim {
		return
	}
	if !member.early {
		m.enterRound(member, now)
	}
	member.free = now
	if member.clock++; member.live {
		m.clocks.add(member.clock)
		m.clocks.remove(member.clock - 1)
	}
	if member.finished {
		m.Leave(member)
	}
}

func (m *Members) enterRound(member *Member, now float64) {
	m.pending, member.Due = m.pending+1, m.NextVersion()
	if member.live {
		m.rounds.count(&member.attendance, -1)
		defer m.rounds.count(&member.attendance, 1)
	}
	m.rounds.arrive(&member.attendance, member.free, now)
}

// TakePublication reports whether a publication is due, and if so counts it as begun. In a job that is
// [Settings.Paced], that ends a round. If it is not due, it also returns when it will be at the latest, which may be never.
// In any other job it is due once in as many pushes as there are live workers, or in lockstep when each of them has pushed.
func (m *Members) TakePublication(now float64) (due bool, at float64) {
	switch at = math.Inf(1); {
	case m.live == 0:
	case m.paced:
		if at = m.rounds.deadline(); now >= at {
			m.rounds.end(now)
			due = true
		}
	case m.settings.Lockstep():
		due = m.pending > 0 && m.clocks.lowest == m.clocks.highest
	default:
		due = m.pending >= m.live
	}
	if due && !m.paced {
		m.pacer.endRound(m.rounds.period())
	}
	if due {
		m.pending, m.begun = 0, m.begun+1
	}
	return due, at
}

// Pause is for a member that is being sent the publication which carries its push. It returns
// the seconds that it should train before its next, or 0 if it should count a period of steps.
func (m *Members) Pause(member *Member, now float64) float64 {
	if m.live < 2 {
		return 0
	}
	return m.rounds.pause(&member.attendance, now)
}

// Align counts every live member as level with the fastest. In lockstep that ends the round.
func (m *Members) Align() {
	for _, member := range m.ranks {
		if highest := m.clocks.highest; member != nil && member.live && member.clock != highest {
			m.clocks.add(highest)
			m.clocks.remove(member.clock)
			member.clock = highest
		}
	}
}

// MayProceed reports whether a member is within the staleness bound.
func (m *Members) MayProceed(member *Member) bool {
	return m.settings.Staleness == nil || !member.live || member.clock-m.Slowest() <= *m.settings.Staleness
}

// Expire ends the leases of members that have been silent for too long, and returns
// them. Waiting at the staleness bound is not silence.
func (m *Members) Expire(now float64) (expired []*Member) {
	for _, member := range m.ranks {
		switch {
		case member == nil || !member.live:
		case !m.MayProceed(member) || member.Acked != member.admitted:
			member.heard, member.free = now, now
		case now-member.heard > m.settings.Lease:
			expired = append(expired, member)
		}
	}
	for _, member := range expired {
		member.expired = true
		m.Leave(member)
	}
	return expired
}

// Rebase says that the centre is at a version which no publication of these members led to.
// Their leases start anew, since they have been waiting for it.
func (m *Members) Rebase(version uint64, now float64) {
	m.begun = version
	for _, member := range m.ranks {
		if member != nil {
			member.heard, member.free = max(now, member.heard), now
		}
	}
}

// Describe returns the state of every rank that has been held.
func (m *Members) Describe(now float64) (workers []WorkerStatus) {
	fastest := m.clocks.highest
	for _, member := range m.ranks {
		if member == nil {
			continue
		}
		w := WorkerStatus{Rank: member.Rank, Attempt: member.Attempt, Host: member.Host, State: "lost", Silent: max(0, now-member.heard)}
		switch {
		case member.live:
			w.State, w.Staleness = "live", fastest-member.clock
		case member.finished:
			w.State = "finished"
		case member.expired:
			w.State = "expired"
		}
		workers = append(workers, w)
	}
	return workers
}

// NextVersion returns that of the first publication that has not begun.
func (m *Members) NextVersion() uint64 { return m.begun + 1 }

// Live returns the number of live members.
func (m *Members) Live() int { return m.live }

// Joined returns the number of ranks that have ever been held.
func (m *Members) Joined() int { return m.joined }

// Slowest returns the least number of pushes that a live member has made.
func (m *Members) Slowest() int { return m.clocks.lowest }
