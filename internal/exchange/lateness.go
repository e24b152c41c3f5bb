package exchange

import "github.com/sparsewire/sparsewire/sparkjob"

// A worker drops this share of what it has learnt since its push for each period by which
// the reply was late, within bounds.
const dropPerPeriod, leastDrop, mostDrop = 0.8, 0.1, 0.5

// lap is the timing of a worker's latest exchange, in seconds.
type lap struct {
	began, took float64
	before      float64 // from the exchange before to this one
	pause       float64 // see [sparkjob.Reply.Pause]
	pushed      bool    // it made a push of its own
}

// Cadence is for the time between a Settle and the next Begin.
func (l *Link) Cadence() sparkjob.Cadence {
	return sparkjob.Cadence{Pause: l.lap.pause, Period: l.pacing.Period, Longest: l.settings.LongestPeriod(l.pacing.Period)}
}

// Retarget may follow the Settle of all of a worker's links. What the worker has learnt since its
// push, it learnt away from the new centre, and that partly repeats it. So Retarget turns the
// correction into weights, and returns the share of the way that the worker should move towards
// them; see [easgd.Replica.Target]. If it returns 0, the correction is as it was.
func Retarget(links []*Link) float32 {
	late := 0.0
	for _, l := range links {
		if !l.settings.Paced() || !l.lap.pushed || l.pending != nil || l.state.Version < l.state.Due {
			return 0
		}
		late = max(late, l.lap.took/max(l.lap.before, 1e-9))
	}
	share := float32(min(mostDrop, max(leastDrop, dropPerPeriod*late)))
	for _, l := range links {
		l.replica.Target(share)
		l.lap.pushed = false
	}
	return share
}
