package placement

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
)

// gavelJobs bounds the jobs in one linear program.
const gavelJobs = 12

// gavel matches jobs to types of host by a linear program (Narayanan et al., 2020). Gavel
// realises its shares by moving jobs in rounds. Here a job stays, so it starts on the type
// of which it has the largest share, among those with room.
type gavel struct {
	heuristic // within a type
	speeds    Speeds
	makespan  bool
}

func (g gavel) Place(c *Cluster, waiting []*Job) {
	o := c.outlook(g.speeds)
	for i, j := range waiting {
		var open []int
		now := make([]float64, len(c.types)) // its speeds in the room that there is
		for t, hostType := range c.types {
			if c.fill(j, c.hostsOfType(hostType), g.chooser(c, j)) {
				open, now[t] = append(open, t), c.Speed(g.speeds, j)
				c.unplace(j)
			}
		}
		hosts := c.allHosts() // a parameter-server job may fit only across types
		if len(open) > 0 {
			shares := make([]float64, len(c.types))
			if len(open) > 1 {
				shares = g.shares(c, o, waiting[i:min(len(waiting), i+gavelJobs)], now)
			}
			hosts = c.hostsOfType(c.types[least(open, func(t int) float64 { return -shares[t] - 1e-3*now[t]/floats.Max(now) })])
		}
		c.start(j, hosts, g.chooser(c, j))
	}
}

// shares divides the free slots among some jobs, and returns the shares of the first, which has the given speeds.
func (g gavel) shares(c *Cluster, o outlook, jobs []*Job, first []float64) []float64 {
	capacity := make([]float64, len(c.types))
	for d, dev := range c.devices {
		host := c.hostOf(d)
		capacity[slices.Index(c.types, host.Type)] += float64(max(0, host.Slots-dev.used))
	}
	rates, demands := make([][]float64, len(jobs)), make([]float64, len(jobs))
	for i, j := range jobs {
		for _, hostType := range c.types {
			rates[i] = append(rates[i], o.on(j, hostType))
		}
		if i == 0 {
			copy(rates[i], first)
		}
		// Fairness counts a job's speed against that with an equal share of every type, and
		// makespan against the work that it has left.
		unit := floats.Dot(rates[i], capacity) / floats.Sum(capacity) / float64(j.Workers)
		if g.makespan {
			unit = cmp.Or(j.Work, unknownSeconds*o.best(j))
		}
		floats.Scale(1/unit, rates[i])
		demands[i] = float64(j.tasks() * j.Slots)
	}
	return MaxMin(rates, demands, capacity)[0]
}

// MaxMin returns the share of its time that each job spends on each type of host, such that
// the lowest total rate is highest. rates[j][t] is job j's on type t, where it takes demands[j]
// of capacity[t]. What is left over goes to the other jobs. If the solver fails, all shares are 0.
func MaxMin(rates [][]float64, demands, capacity []float64) [][]float64 {
	jobs, types := len(rates), len(capacity)
	highest := 0.0
	for _, row := range rates {
		highest = max(highest, floats.Max(row))
	}
	// The columns are the shares, the lowest rate, and a slack for each row.
	lowest, rows := jobs*types, 2*jobs+types
	a, b, cost := mat.NewDense(rows, lowest+1+rows, nil), make([]float64, rows), make([]float64, lowest+1+rows)
	cost[lowest] = -1
	for j, row := range rates {
		a.Set(j, lowest, 1)
		b[j], b[jobs+j] = 1e-9*float64(j+1), 1 // unequal, so that the simplex method does not stall
		for t, rate := range row {
			a.Set(j, j*types+t, -rate/highest)
			a.Set(jobs+j, j*types+t, 1)
			a.Set(2*jobs+t, j*types+t, demands[j])
			cost[j*types+t] = -1e-5 * rate / floats.Max(row)
		}
	}
	copy(b[2*jobs:], capacity)
	for row := range rows {
		a.Set(row, lowest+1+row, 1)
	}
	_, x, err := lp.Simplex(cost, a, b, 1e-9, count(lowest+1, lowest+1+rows))
	if err != nil {
		x = make([]float64, lowest)
	}
	return slices.Collect(slices.Chunk(x[:lowest], types))
}
