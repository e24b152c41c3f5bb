package balance

import "math"

// Cost says that a worker takes Fixed + PerSample*n seconds for n samples, and may
// have from Min to Max of them. PerSample is above 0.
type Cost struct {
	Fixed, PerSample float64
	Min, Max         int64
}

func (c Cost) seconds(n int64) float64 { return c.Fixed + c.PerSample*float64(n) }

// within returns the most samples that fit so many seconds, or Min if none do.
func (c Cost) within(seconds float64) int64 {
	return int64(max(float64(c.Min), min(float64(c.Max), math.Floor((seconds-c.Fixed)/c.PerSample))))
}

// MinMax divides total samples so that the slowest worker's time is least. If the bounds
// do not allow that total, it comes as near as they do.
//
// Starting from every Min, the best next sample is always the one that ends soonest. So the
// answer holds all samples that end before some time, which a bisection finds, and some
// of those that end just then.
func MinMax(costs []Cost, total int64) []int64 {
	count := func(seconds float64) (n int64) {
		for _, c := range costs {
			n += c.within(seconds)
		}
		return n
	}
	var short, enough float64
	for _, c := range costs {
		enough = max(enough, c.seconds(c.Max+1))
	}
	for middle := enough / 2; short < middle && middle < enough && enough-short > 1e-15*enough; middle = (short + enough) / 2 {
		if count(middle) < total {
			short = middle
		} else {
			enough = middle
		}
	}
	shares, spare := make([]int64, len(costs)), max(0, total-count(short))
	for i, c := range costs {
		tied := min(spare, c.within(enough)-c.within(short))
		shares[i], spare = c.within(short)+tied, spare-tied
	}
	return shares
}
