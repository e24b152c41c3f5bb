package bench

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const (
	// firstRate is where a search begins. Several workers usually bear more than the rate that suits one.
	firstRate = 2
	// mostWidenings bounds the runs that a search adds to the rates that it began with.
	mostWidenings = 8
	highestRate   = 1e6
)

// search tries all the rates. If widen is set, it then doubles the highest or halves the
// lowest until the best has a neighbour on each side. atEdge says that it gave up first.
//
// loss returns +Inf for a run that diverged. Of equal losses the lower rate wins, so a
// search in which every run diverges goes down.
func search(rates []float64, widen bool, loss func(rate float64) (float64, error)) (best float64, atEdge bool, err error) {
	losses := map[float64]float64{}
	for widenings := 0; ; widenings++ {
		for _, rate := range rates {
			if losses[rate], err = loss(rate); err != nil {
				return 0, false, err
			}
		}
		tried := slices.Sorted(maps.Keys(losses))
		best = slices.MinFunc(tried, func(a, b float64) int { return cmp.Compare(losses[a], losses[b]) })
		var next float64
		switch {
		case !widen:
			return best, false, nil
		case best == tried[len(tried)-1] && !math.IsInf(losses[best], 1):
			next = best * 2
		case best == tried[0]:
			next = best / 2
		default:
			return best, false, nil
		}
		if widenings == mostWidenings || next > highestRate {
			return best, true, nil
		}
		rates = []float64{next}
	}
}
