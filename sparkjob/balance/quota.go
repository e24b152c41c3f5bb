package balance

import "math"

const (
	// noticePeriods is how many periods a worker may train before it hears of a new quota.
	noticePeriods = 2
	// Quotas stay put while workers would end within this share of the remaining time.
	quotaBand = 0.1
	// mostPasses bounds a rank's quota as a multiple of its plan, so that a small partition
	// is not learnt by heart. A worker that is faster than the mean may do as much more.
	mostPasses = 2
)

func (w *worker) left() int64 { return max(0, w.quota-w.done) }

// unseen returns the rows that a worker must still see: the rest of its first pass. A plan
// of less than one pass takes only a sample of the rows, and then any rank's will do.
func (w *worker) unseen() int64 {
	if w.planned < w.rows {
		return 0
	}
	return min(w.left(), max(0, w.rows-w.done))
}

// shareSamples divides what is left of the team's quotas so that its workers end together.
func (b *Balancer) shareSamples(team []*worker, steps []Cost, band float64) {
	var sharers []*worker
	var costs []Cost
	var total int64
	first, last, period, meanRate := math.Inf(1), 0.0, 0.0, 0.0
	for i, w := range team {
		notice := int64(min(1<<50, noticePeriods*float64(b.pacer.Pacing().Period)*float64(w.batch)))
		if w.left() <= notice {
			continue
		}
		step := steps[i].seconds(int64(w.batch))
		if b.settings.Staleness != nil { // all move at the pace of the slowest
			step = 1
		}
		c := Cost{PerSample: step / float64(w.batch), Min: max(notice, w.unseen())}
		sharers, costs, total = append(sharers, w), append(costs, c), total+w.left()
		first, last = min(first, c.seconds(w.left())), max(last, c.seconds(w.left()))
		period, meanRate = max(period, step*float64(b.pacer.Pacing().Period)), meanRate+1/c.PerSample
	}
	if len(sharers) < 2 || last-first < max(band*last, noticePeriods*period) {
		return
	}
	meanRate /= float64(len(sharers))
	for i, w := range sharers {
		most := mostPasses * float64(w.planned) * max(1, 1/costs[i].PerSample/meanRate)
		costs[i].Max = max(w.left(), int64(min(most, 1<<50))-w.done)
	}
	for i, left := range MinMax(costs, total) {
		sharers[i].quota = sharers[i].done + left
	}
}
