package placement

import (
	"fmt"
	"math"
	"slices"
)

// Arrival is a job, with its Work, that is submitted at some second.
type Arrival struct {
	Job
	Seconds float64
}

// Simulate replays arrivals, which are in order of time, on an idle copy of a cluster. Jobs go at
// the speeds of truth. The policy is asked at each arrival and each completion. It returns
// each job's completion time: the seconds from its arrival to its end.
func Simulate(like *Cluster, truth Speeds, policy Policy, arrivals []Arrival) ([]float64, error) {
	c, times := like.idle(like.Hosts), make([]float64, len(arrivals))
	numbers := map[*Job]int{}
	var waiting []*Job
	for now, next := 0.0, 0; next < len(arrivals) || len(waiting)+len(c.running) > 0; {
		until, speeds := math.Inf(1), make([]float64, len(c.running))
		if next < len(arrivals) {
			until = arrivals[next].Seconds - now
		}
		for i, j := range c.running {
			if speeds[i] = c.Speed(truth, j); !(speeds[i] > 0) {
				return nil, fmt.Errorf("job %q has no speed on %v", j.Name, c.HostsOf(j))
			}
			until = min(until, j.Work/speeds[i])
		}
		if math.IsInf(until, 1) {
			return nil, fmt.Errorf("job %q fits nowhere", waiting[0].Name)
		}
		arrives := next < len(arrivals) && until == arrivals[next].Seconds-now
		now += until
		var running []*Job
		for i, j := range c.running {
			if left := j.Work/speeds[i] - until; left > 0 {
				j.Work, running = left*speeds[i], append(running, j)
			} else {
				times[numbers[j]] = now - arrivals[numbers[j]].Seconds
				c.unplace(j)
			}
		}
		if c.running = running; arrives {
			j := arrivals[next].Job
			now, numbers[&j], waiting = arrivals[next].Seconds, next, append(waiting, &j)
			next++
		}
		if len(waiting) > 0 {
			policy.Place(c, waiting)
			waiting = slices.DeleteFunc(waiting, (*Job).Placed)
		}
	}
	return times, nil
}
