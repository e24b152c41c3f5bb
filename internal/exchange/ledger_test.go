package exchange

import (
	"math"
	"slices"
)

// ledger is the simulation's own account of what a shard holds and has promised.
type ledger struct {
	// The sessions whose last pushes are in the centre, in the checkpoint, and in each published version.
	left, checkpointed []string
	carried            map[uint64][]string
	marks              []float32 // as the latest last push or restart left them; nil on a shard without

	quotas []int64
	peers  map[*session]*departure
}

// departure is the latest that a session has seen of a peer.
type departure struct{ stepsSince, shortestPeriod int64 }

func (s *server) restartLedger() {
	if s.carried == nil {
		s.carried = map[uint64][]string{}
	}
	s.left, s.marks, s.peers = s.checkpointed, s.readMarks(), map[*session]*departure{}
	s.quotas = make([]int64, len(s.center.ranks))
}

func (s *server) readMarks() []float32 {
	for id, span := range s.center.Shard {
		if span.Tensor == "marks" {
			return s.center.values.AppendBlock(nil, id)
		}
	}
	return nil
}

// checkMarks is for rules under which a worker hands over all that it sends. An elastic one is pulled back.
func (s *server) checkMarks() {
	if s.center == nil || !s.center.Settings.ExchangeRule().Follows {
		return
	}
	for i, x := range s.readMarks() {
		if math.Abs(float64(x-s.marks[i])) > 0.01 {
			s.fail("%s has %g where the last pushes left %g", s.name, x, s.marks[i])
		}
	}
}

// account runs some work.
func (s *server) account(work Work) {
	leaves := work.Task == Apply && work.Origin.Last
	if leaves {
		s.checkMarks()
		if has := slices.Contains(s.left, work.From.Session); has != work.Repeat && !work.Origin.Values {
			s.fail("%s takes the last push of %s for a repeat: %v, although it holds it: %v", s.name, work.From.Session, work.Repeat, has)
		} else if !has {
			s.left = append(s.left, work.From.Session)
		}
	}
	if donor := s.center.recovery.donor; work.Task == Rebase && donor != nil && donor.hello.Resume.Version > s.center.recovery.restored {
		s.left = s.carried[donor.hello.Resume.Version]
	}
	if work.Run(); leaves || work.Task == Rebase {
		s.marks = s.readMarks()
	}
}

// checkPeers follows the admission of a push.
func (s *server) checkPeers(work Work) {
	if work.Task != Apply {
		return
	}
	own, period := s.center.ranks[work.From.Rank].holder, int64(s.center.pacer.Pacing().Period)
	if d := s.peers[own]; d != nil {
		d.shortestPeriod = min(d.shortestPeriod, period)
		if d.stepsSince < 2*d.shortestPeriod && work.Origin.Workers == 1 {
			s.fail("%s has forgotten a peer of worker %d after %d steps, at a period of %d", s.name, work.From.Rank, d.stepsSince, d.shortestPeriod)
		}
		d.stepsSince += work.Steps
	}
	if work.Origin.Last && work.Origin.Workers > 1 && s.applied[work.From.Session] > 0 && len(s.quotas) <= 16 {
		for _, r := range s.center.ranks {
			if r.holder != nil {
				s.peers[r.holder] = &departure{shortestPeriod: period}
			}
		}
	}
}

// checkQuotas follows each event of a job that has few workers.
func (s *server) checkQuotas() {
	c := s.center
	if c.Settings.BatchSize == 0 || len(s.quotas) > 16 {
		return
	}
	for _, w := range c.balancer.Speeds(false) {
		quota, notice := c.balancer.Quota(w.Rank), int64(2*c.pacer.Pacing().Period*w.Batch)
		if quota < s.quotas[w.Rank] && quota-w.Samples < notice {
			s.fail("%s leaves worker %d only %d samples, and it may take %d before it hears so", s.name, w.Rank, quota-w.Samples, notice)
		}
		s.quotas[w.Rank] = quota
	}
}
