package sparkjob

import "math"

const (
	// longestPeriod is as far as the loss is known to bear it, by the papers on DiLoCo.
	longestPeriod = 500
	// A run without a plan is taken to be half over.
	unplannedAges = 2
	// Any run has the period of one that is at most so many times its age long. That keeps its first rounds
	// short, while the weights change fastest and in case it is stopped.
	mostAges = 32
	// overrun is how far beyond its plan a run may go before that no longer counts.
	overrun = 1.05
)

// Course is how far a run has come.
type Course struct {
	// Age is the steps of its mean worker so far, and Length in all. That is 0 if it is unknown.
	Age, Length float64
	// Done is the share of all ranks' samples that has been trained on, or 0 if that is unknown.
	Done float64
}

// Course takes ranks without a plan to have the mean of the others'.
func (p *Progress) Course() Course {
	t := p.totals
	c := Course{Age: float64(t.Steps) / float64(max(1, p.joined))}
	if t.Planned > 0 && t.Samples > 0 {
		each := float64(t.Planned) / float64(max(1, p.planners))
		if done := float64(t.Samples) / each / float64(len(p.ranks)); done <= overrun {
			c.Length, c.Done = each*float64(t.Steps)/float64(t.Samples), min(1, done)
		}
	}
	return c
}

// length returns the steps that a worker is expected to take in all.
func (c Course) length(s Settings) float64 {
	switch {
	case c.Length == 0:
		return unplannedAges * c.Age
	case s.Patience != nil: // the plan is only a bound
		return min(c.Length, unplannedAges*c.Age)
	default:
		return c.Length
	}
}

// periodFor returns the period that suits a run of so many steps. Its loss depends far more on the number of its rounds than
// on their steps. So a run of 1,000 steps gets 71 rounds and one of 8,000 only 100, and from there they grow as the root of its length.
func periodFor(steps float64, workers int) float64 {
	// Over four workers lose more in a period, and an all-reduce would cost each of them up to a third more.
	crowd := max(1, (1-1/float64(workers))/0.75)
	return min(longestPeriod, math.Pow(steps, 5.0/6)/22.5, math.Sqrt(steps)/1.12/crowd)
}
