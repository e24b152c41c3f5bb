package server

import (
	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// claim reserves a job's name and memory before anything is allocated.
func (s *service) claim(d sparkjob.Description) error {
	need := exchange.Claim(d.Settings, d.Settings.Split(d.Layout)[d.Shard], cap(s.intake))
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.claims[d.Job]; taken {
		return arrowio.Errorf(arrowio.Exists, "job %q exists already on this server", d.Job)
	}
	if free := s.Memory - s.claimed(); s.Memory > 0 && need > free {
		return arrowio.Errorf(arrowio.TooLarge, "the job needs %d MB on this server, which has %d of its %d MB free: use more shards, or raise its --memory",
			need/1e6, max(0, free)/1e6, s.Memory/1e6)
	}
	s.claims[d.Job] = need
	return nil
}

// claimed needs s.mu.
func (s *service) claimed() (bytes int64) {
	for _, n := range s.claims {
		bytes += n
	}
	return bytes
}

// lender adds to a job's claim, for as long as the job lasts.
type lender struct {
	*service
	job string
}

func (l lender) Borrow(bytes int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, lasts := l.claims[l.job]; !lasts || l.Memory > 0 && bytes > l.Memory-l.claimed() {
		return false
	}
	l.claims[l.job] += bytes
	return true
}

func (l lender) Return(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, lasts := l.claims[l.job]; lasts {
		l.claims[l.job] -= bytes
	}
}
