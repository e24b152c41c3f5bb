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
}

// Member is the worker that holds a rank, or held it last.
type Member struct {
	Identity
	// Acked is the number of its latest push that is in the centre. Pushes count
	// from 1 in each session.
	Acked uint64
	// Due is the first version that takes that push into account.
	Due uint64

	admitted uint64
	live     bool // connected, and not past its last push
	finished bool
	clock    int // pushes, on a scale shared by all members
	peers    int // the most workers that trained at once with it, itself included
}

// Members tracks who takes part in a job on one shard, and paces them.
type Members struct {
	settings Settings
	ranks    []*Member
	live     int
	joined   int
	pending  int    // pushes since the last publication
	begun    uint64 // publications
}

// NewMembers returns a job that nobody has joined.
func NewMembers(s Settings) *Members {
	return &Members{settings: s, ranks: make([]*Member, s.Workers)}
}

// Join admits a worker, and fences whoever held its rank. A worker that resumes
// after a lost connection keeps its sequence numbers, unless it was fenced meanwhile.
func (m *Members) Join(id Identity, resume bool) (*Member, error) {
	if id.Rank < 0 || id.Rank >= len(m.ranks) {
		return nil, fmt.Errorf("rank must be from 0 to %d, got %d", len(m.ranks)-1, id.Rank)
	}
	member := &Member{Identity: id}
	switch old := m.ranks[id.Rank]; {
	case old == nil:
		m.joined++
	case id.Attempt < old.Attempt, resume && id.Session != old.Session:
		return nil, ErrFenced
	default:
		m.Leave(old)
		if resume {
			member = old
		}
	}
	m.ranks[id.Rank] = member
	if member.finished {
		return member, nil
	}
	if m.live > 0 {
		member.clock = max(member.clock, m.slowest())
	}
	member.live = true
	m.live++
	return member, nil
}

// Leave stops counting a member, so that nobody waits for it.
func (m *Members) Leave(member *Member) {
	if member.live {
		member.live = false
		m.live--
	}
}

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
	member.admitted, member.finished = seq, push.Last
	if push.Steps > 0 || !push.Last { // a worker that had no rows is nobody's peer
		for _, other := range m.ranks {
			if other != nil && other.live {
				other.peers = max(other.peers, m.live)
			}
		}
	}
	if push.Last {
		// Workers end one after another, but each hands over its share of the same mean.
		return max(1, member.peers), nil
	}
	return max(1, m.live), nil
}

// Applied records that a member's admitted push is in the centre.
func (m *Members) Applied(member *Member) {
	m.pending++
	member.clock++
	member.Acked, member.Due = member.admitted, m.begun+1
	if member.finished {
		m.Leave(member)
	}
}

// TakePublication reports whether a publication is due, and if so counts it as begun.
// That is once in as many pushes as there are live workers, or in lockstep when
// each of them has pushed.
func (m *Members) TakePublication() bool {
	due := m.pending > 0 && m.live > 0 && m.pending >= m.live
	if m.settings.Lockstep() {
		due = m.pending > 0 && m.live > 0 && m.slowest() == m.fastest()
	}
	if due {
		m.pending = 0
		m.begun++
	}
	return due
}

// MayProceed reports whether a member is within the staleness bound.
func (m *Members) MayProceed(member *Member) bool {
	return m.settings.Staleness == nil || !member.live || member.clock-m.slowest() <= *m.settings.Staleness
}

// Live returns the number of live members.
func (m *Members) Live() int { return m.live }

// Joined returns the number of ranks that have ever been held.
func (m *Members) Joined() int { return m.joined }

func (m *Members) slowest() int {
	clock := math.MaxInt
	for _, member := range m.ranks {
		if member != nil && member.live {
			clock = min(clock, member.clock)
		}
	}
	return clock
}

func (m *Members) fastest() int {
	clock := 0
	for _, member := range m.ranks {
		if member != nil && member.live {
			clock = max(clock, member.clock)
		}
	}
	return clock
}
