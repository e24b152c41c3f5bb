package balance

import (
	"math"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// A batch is from a sixteenth to four times the nominal one, and has enough rows for BatchNorm.
	mostShrink, mostGrowth, leastBatch = 16, 4, 4
	// ceilingRounds is how long a batch that backfired stays barred. A neighbour may have been the cause.
	ceilingRounds = 40
)

// costs returns what the policy believes of each worker, with the bounds on its batch.
// The nominal batch is always within them.
func (b *Balancer) costs(team []*worker) []Cost {
	nominal := float64(b.settings.BatchSize)
	costs := make([]Cost, len(team))
	var left, throughput float64
	for i, w := range team {
		costs[i] = w.cost(level{w.batch, w.step()}, w.fixedShare())
		left, throughput = left+float64(w.left()), throughput+nominal/costs[i].seconds(int64(nominal))
	}
	for i, w := range team {
		// A smaller batch would only leave the worker behind with rows that it must still see.
		share := float64(w.unseen()) / max(1, left)
		least := share * float64(len(team)) * nominal
		if b.settings.Staleness == nil {
			least = costs[i].batchFor(share * throughput)
		}
		if b.settings.Balance == sparkjob.BalanceProportional {
			costs[i] = w.cost(level{w.batch, w.step()}, 0)
		}
		costs[i].Min = int64(min(nominal, max(leastBatch, nominal/mostShrink, math.Ceil(least))))
		costs[i].Max = int64(max(w.nominal, b.most(w)))
	}
	return costs
}

// batchFor returns the batch that gives so many samples a second, or infinity if none does.
func (c Cost) batchFor(rate float64) float64 {
	if rate*c.PerSample >= 1 {
		return math.Inf(1)
	}
	return rate * c.Fixed / (1 - rate*c.PerSample)
}

// judgeChange bars a larger batch that backfired, and lifts the bar if going back was no help.
func (w *worker) judgeChange(round int) {
	if w.measured != confident || w.before.batch == 0 {
		return
	}
	switch backfired := w.backfired(); {
	case backfired && w.batch > w.before.batch:
		w.ceiling, w.ceilingEnds = max(w.nominal, w.before.batch), round+ceilingRounds
	case !backfired && w.before.batch > max(w.batch, w.ceiling):
		w.ceilingEnds = 0
	}
}

func (b *Balancer) most(w *worker) int {
	most := mostGrowth * w.nominal
	if w.rows > 0 {
		most = int(min(int64(most), w.rows/2))
	}
	if w.memoryLimit > 0 {
		most = min(most, w.memoryLimit)
	}
	if b.rounds < w.ceilingEnds {
		most = min(most, w.ceiling)
	}
	return most
}
