// Package balance sizes each worker's batch to its speed, so that all take the same
// time for a step, and shares out the job's samples, so that all end together. It has
// no I/O and no clock, and a [Balancer] is not safe for concurrent use.
//
// Two policies choose the batches, and both keep their sum:
//
//   - Proportional, after OmniLearn (Tyagi and Sharma, 2025), scales a batch by the
//     mean step time over the worker's own.
//   - Min-max, after BOA (Yang, Kang and Youn, 2019), fits each worker's step time as
//     fixed + perSample*batch and minimises the slowest, exactly, with [MinMax].
//
// The first is the second with no fixed cost, so one solver serves both. Auto is min-max.
package balance

import (
	"math"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// Batches stay put until a proportional one would change by proportionalBand, or
	// the slowest step would shorten by minMaxBand.
	proportionalBand, minMaxBand = 0.2, 0.15
	// After that, up to maxRefinements further adjustments need only shorten it by refineBand.
	refineBand, maxRefinements = 0.05, 2
)

// doubt widens the band while there are only so many measurements.
var doubt = [confident + 1]float64{1: 5, 2: 2.5, 3: 1}

// Balancer decides the batches and quotas of one job.
type Balancer struct {
	settings    sparkjob.Settings
	pacer       *sparkjob.Pacer
	workers     []worker
	rounds      int // deliberations
	refinements int // that are left
	someTimed   bool
	awaited     int // the worker that last kept a deliberation from beginning
}

type worker struct {
	timing
	joined, live bool
	pushed       bool // since it joined
	timed        bool // since it joined; one whose steps cannot be timed is left as it is
	news         bool // measured since the last deliberation

	rows, planned, quota, done int64

	memoryLimit          int // 0 for none
	ceiling, ceilingEnds int // a batch, and the round until which it holds
	trace
}

// New returns a balancer that has heard nothing.
func New(s sparkjob.Settings, pacer *sparkjob.Pacer) *Balancer {
	b := &Balancer{settings: s, pacer: pacer, workers: make([]worker, s.Workers)}
	for i := range b.workers {
		b.workers[i].timing = timing{nominal: s.BatchSize, batch: s.BatchSize}
	}
	return b
}

// Join counts a worker that has done so many samples. A new one, unlike one that only
// reconnects, may be on another host, and its predecessor may have died of its batch.
func (b *Balancer) Join(rank int, done int64, reconnects bool) {
	w := &b.workers[rank]
	if !reconnects {
		w.ranOutOfMemory(w.batch)
		w.timing = timing{nominal: w.nominal, batch: w.nominal}
		w.pushed, w.timed, w.news = false, false, false
	}
	w.joined, w.live, w.done = true, true, done
}

// Leave stops counting a worker. Its rank keeps its quota.
func (b *Balancer) Leave(rank int) { b.workers[rank].live = false }

// Batch returns the size that a worker should use, or 0 if the job has none.
func (b *Balancer) Batch(rank int) int { return b.workers[rank].batch }

// Quota returns the samples that a rank should train on in all, or 0 if it has no plan.
func (b *Balancer) Quota(rank int) int64 { return b.workers[rank].quota }

// Observe takes in the report of a push, which came so many seconds into the job.
func (b *Balancer) Observe(rank int, r sparkjob.Report, now float64) {
	w := &b.workers[rank]
	w.done, w.pushed = w.done+r.Samples, true
	if r.Planned > 0 && w.planned == 0 {
		w.planned, w.quota, w.rows = r.Planned, r.Planned, r.Rows
	}
	w.ranOutOfMemory(r.TooLarge)
	if r.Steps > 0 && r.Batch >= 0 && r.StepSeconds >= 1e-7 && r.StepSeconds <= 1e5 {
		w.trace.add(sparkjob.Timing{Seconds: now, Batch: r.Batch, StepSeconds: r.StepSeconds}, len(b.workers))
		if r.Batch == w.batch && w.batch > 0 {
			w.timed, b.someTimed = true, true
			if w.timing.add(r.StepSeconds, r.Steps) {
				w.news = true
				w.judgeChange(b.rounds)
			}
		}
	}
	if b.settings.Balance != sparkjob.BalanceOff && b.someTimed {
		b.deliberate()
	}
}

func (w *worker) ranOutOfMemory(batch int) {
	if batch > w.nominal && batch <= mostGrowth*w.nominal && (w.memoryLimit == 0 || batch <= w.memoryLimit) {
		w.memoryLimit = max(w.nominal, batch*3/4)
		w.resize(min(w.batch, w.memoryLimit))
	}
}

// deliberate acts once every live worker has been measured anew.
func (b *Balancer) deliberate() {
	for range b.workers {
		if w := &b.workers[b.awaited]; w.live && (!w.pushed || w.timed && (!w.news || w.measured == 0)) {
			return
		}
		b.awaited = (b.awaited + 1) % len(b.workers)
	}
	var team []*worker
	evidence := confident
	for i := range b.workers {
		if w := &b.workers[i]; w.live && w.timed {
			team, evidence = append(team, w), min(evidence, w.measured)
		}
	}
	if len(team) == 0 {
		return
	}
	b.rounds++
	costs := b.costs(team)
	batches := MinMax(costs, int64(len(team)*b.settings.BatchSize))
	adjust := b.worthAdjusting(team, costs, batches, evidence)
	for i, w := range team {
		if w.news = false; adjust {
			w.resize(int(batches[i]))
		}
	}
	if adjust {
		evidence = confident // other batches need other quotas
	}
	b.shareSamples(team, costs, quotaBand*doubt[evidence])
}

func (b *Balancer) worthAdjusting(team []*worker, costs []Cost, batches []int64, evidence int) bool {
	var slowest, wouldBe, change float64
	sum, outOfBounds := 0, false
	for i, w := range team {
		sum += w.batch
		outOfBounds = outOfBounds || int64(w.batch) > costs[i].Max || float64(w.batch) < (1-proportionalBand)*float64(costs[i].Min)
		slowest, wouldBe = max(slowest, w.step()), max(wouldBe, costs[i].seconds(batches[i]))
		if difference := math.Abs(float64(batches[i]) - float64(w.batch)); difference > 1 {
			change = max(change, difference/float64(w.batch))
		}
	}
	gain := slowest/wouldBe - 1
	outOfBand := gain > minMaxBand*doubt[evidence]
	if b.settings.Balance == sparkjob.BalanceProportional {
		outOfBand = change > proportionalBand*doubt[evidence]
	}
	switch {
	case outOfBounds || sum != len(team)*b.settings.BatchSize || outOfBand:
		b.refinements = maxRefinements
	case evidence < confident:
		return false
	case b.refinements > 0 && gain > refineBand:
		b.refinements--
	default:
		b.refinements = 0
		return false
	}
	return true
}
