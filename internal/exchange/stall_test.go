package exchange

import (
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// The worker that thaws holds a move from long ago, which the other has made meanwhile.
func TestAFollowerThatHasStalledDoesNotRepeatWhatTheOtherHasLearnt(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Rule, settings.Workers, settings.Density = sparkjob.RuleFollow, 2, new(0.5)
	s := newSimulation(1, settings)
	s.launch(0, 0, 1, fastRoute)
	stalled := s.launch(1, 0, 1, fastRoute)
	s.runUntil(10, func() bool { return stalled.at.Steps > 0 })
	stalled.freeze(16)
	s.runUntil(20, func() bool { return !stalled.frozen })
	for period := range 8 {
		s.runUntil(1, func() bool { return false })
		if left := distance(s.center(), s.target) / distance(s.initial, s.target); left > 0.1 {
			t.Errorf("%d periods after the stall, the centre is back at %.2f of its first distance", period+1, left)
		}
	}
	s.run()
	s.report(t, "a stalled follower")
}
