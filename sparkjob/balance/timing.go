package balance

import "slices"

const (
	// minWindow is the compute time, in seconds, that makes one measurement. Shorter
	// ones say more about the operating system's scheduler than about the host.
	minWindow = 0.1
	// confident is how many measurements the median is taken of.
	confident = 3
	// maxFixedShare leaves a smaller batch always worth trying, so a wrong fit is put right.
	maxFixedShare = 0.8
)

// timing is what is known of one worker's step time, in the form
//
//	seconds = scale * (u + (1-u) * batch/nominal)
//
// A neighbour's load changes the scale at any moment, so that comes from the latest
// measurements alone. The fixed share u belongs to the model and the host. It is fitted
// by least squares to the ratio of the times just before and after each change of batch.
type timing struct {
	nominal, batch int

	seconds, steps float64   // of the measurement in progress
	recent         []float64 // seconds per step at this batch
	measured       int       // measurements at this batch

	before         level // the batch before this one
	settled, fresh fit   // from earlier changes, and from the latest
}

type level struct {
	batch   int
	seconds float64
}

// fit holds the sums for solving equations a*u = c.
type fit struct{ aa, ac float64 }

// add takes in some steps at the current batch, and reports whether they end a measurement.
func (t *timing) add(stepSeconds float64, steps int64) bool {
	t.seconds += stepSeconds * float64(steps)
	if t.steps += float64(steps); t.seconds < minWindow {
		return false
	}
	t.recent = append(t.recent[max(0, len(t.recent)+1-confident):], t.seconds/t.steps)
	t.seconds, t.steps = 0, 0
	if t.measured++; t.measured <= confident && t.before.batch > 0 {
		from, to := float64(t.before.batch)/float64(t.nominal), float64(t.batch)/float64(t.nominal)
		ratio := t.step() / t.before.seconds
		a, c := (1-to)-ratio*(1-from), ratio*from-to
		if t.fresh = (fit{a * a, a * c}); !(c/a > -0.3 && c/a < 1) { // the speed changed as well
			t.fresh = fit{}
		}
	}
	return true
}

// step returns the smoothed seconds per step. There must be a measurement.
func (t *timing) step() float64 {
	sorted := slices.Sorted(slices.Values(t.recent))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// resize starts measuring another batch.
func (t *timing) resize(batch int) {
	if batch == t.batch {
		return
	}
	next := timing{nominal: t.nominal, batch: batch, settled: fit{t.settled.aa/2 + t.fresh.aa, t.settled.ac/2 + t.fresh.ac}}
	if t.measured > 0 {
		next.before = level{t.batch, t.step()}
	}
	*t = next
}

func (t *timing) fixedShare() float64 {
	const prior = 0.01 // pulls towards 0 while the batch has hardly varied
	return max(0, min(maxFixedShare, (t.settled.ac+t.fresh.ac)/(t.settled.aa+t.fresh.aa+prior)))
}

// cost returns the line through a measured level that has the fixed share u.
func (t *timing) cost(at level, u float64) Cost {
	scale := at.seconds / (u + (1-u)*float64(at.batch)/float64(t.nominal))
	return Cost{Fixed: scale * u, PerSample: scale * (1 - u) / float64(t.nominal)}
}

// backfired reports whether the larger of this batch and the one before gave clearly fewer samples a second.
func (t *timing) backfired() bool {
	larger, smaller := level{t.batch, t.step()}, t.before
	if larger.batch < smaller.batch {
		larger, smaller = smaller, larger
	}
	return float64(larger.batch)/larger.seconds < 0.85*float64(smaller.batch)/smaller.seconds
}
