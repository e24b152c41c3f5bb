package placement

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"
)

const (
	// MinObservations is the least history that is worth learning from.
	MinObservations = 10
	// decay pulls each weight towards 0, so that one seen once explains little.
	decay      = 0.02
	iterations = 200
)

// Observation is a speed, above 0, that was measured.
type Observation struct {
	Situation
	Speed float64
}

// example is an observation whose sums are given by their places in a [problem].
type example struct {
	sites     []exampleSite
	allReduce bool
	target    float64 // the log of a worker's speed, less the model's offset
}

type exampleSite struct {
	base      int
	neighbors []int
	loads     []float64
}

// problem is least squares on the log of the speed.
type problem struct {
	examples  []example
	bases     []sum
	pressures []pressure
}

// Learn fits a model. The same observations give the same one.
func Learn(observations []Observation) *Model {
	m := &Model{names: map[string]int{}, learning: true, bases: map[baseKey]float64{}, pressures: map[pairKey]float64{}}
	p := m.pose(observations)
	m.learning, m.weights = false, make([]float64, len(m.names))
	if len(observations) == 0 {
		return m
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range m.weights { // vectors that are all 0 have no gradient
		m.weights[i] = 0.01 * rng.NormFloat64()
	}
	gradient := make([]float64, len(m.weights))
	var at []float64
	objective := optimize.Problem{
		Func: func(x []float64) float64 {
			at = append(at[:0], x...)
			return p.loss(x, gradient)
		},
		Grad: func(out, x []float64) {
			if !slices.Equal(x, at) {
				at = append(at[:0], x...)
				p.loss(x, gradient)
			}
			copy(out, gradient)
		},
	}
	// An error is a line search that can get no further, and the result is still the best point.
	if result, _ := optimize.Minimize(objective, m.weights, &optimize.Settings{MajorIterations: iterations}, &optimize.LBFGS{}); result != nil {
		m.weights = result.X
	}
	return m
}

func (m *Model) pose(observations []Observation) (p problem) {
	for _, o := range observations {
		m.offset += math.Log(o.Speed/float64(o.Workers)) / float64(len(observations))
	}
	bases, pairs, shapes := map[baseKey]int{}, map[pairKey]int{}, map[baseKey]bool{}
	for _, o := range observations {
		e := example{allReduce: o.AllReduce, target: math.Log(o.Speed/float64(o.Workers)) - m.offset}
		for _, site := range o.Sites {
			s := exampleSite{base: placeOf(o.baseKey(site), bases, &p.bases, m.base)}
			for _, n := range site.Neighbors {
				s.neighbors = append(s.neighbors, placeOf(pairKey{o.Signature, n.Signature, site.Type}, pairs, &p.pressures, m.pressure))
				s.loads = append(s.loads, n.Load)
			}
			e.sites = append(e.sites, s)
		}
		p.examples = append(p.examples, e)
		if shape := (baseKey{Signature: o.Signature, allReduce: o.AllReduce, workers: o.Workers, servers: o.Servers}); !shapes[shape] {
			shapes[shape] = true
			m.shapes = append(m.shapes, Job{Signature: o.Signature, AllReduce: o.AllReduce, Workers: o.Workers, Servers: o.Servers, Slots: 1})
		}
	}
	return p
}

func placeOf[K comparable, V any](key K, places map[K]int, values *[]V, build func(K) V) int {
	if _, known := places[key]; !known {
		places[key], *values = len(*values), append(*values, build(key))
	}
	return places[key]
}

// loss returns the objective, and writes its gradient.
func (p *problem) loss(weights, gradient []float64) float64 {
	bases, pressures := make([]float64, len(p.bases)), make([]float64, len(p.pressures))
	for i := range bases {
		bases[i] = math.Exp(max(-50, min(50, p.bases[i].at(weights))))
	}
	for i := range pressures {
		pressures[i] = p.pressures[i].at(weights)
	}
	loss := decay / 2 * floats.Dot(weights, weights)
	byBase, byPressure := make([]float64, len(bases)), make([]float64, len(pressures)) // gradients, of their logs
	var speeds []float64
	for _, e := range p.examples {
		speeds = speeds[:0]
		for _, site := range e.sites {
			stretch := 1.0
			for i, n := range site.neighbors {
				stretch += site.loads[i] * pressures[n]
			}
			speeds = append(speeds, bases[site.base]/stretch)
		}
		sites, counted := e.sites, speeds
		if slowest := floats.MinIdx(speeds); e.allReduce {
			sites, counted = sites[slowest:][:1], speeds[slowest:][:1]
		}
		total := floats.Sum(counted)
		residual := math.Log(total/float64(len(counted))) - e.target
		loss += residual * residual / 2
		for k, site := range sites {
			share := residual * counted[k] / total
			byBase[site.base] += share
			for i, n := range site.neighbors {
				byPressure[n] -= share * site.loads[i] * pressures[n] * counted[k] / bases[site.base]
			}
		}
	}
	floats.ScaleTo(gradient, decay, weights)
	for i, g := range byBase {
		p.bases[i].addGradient(gradient, g)
	}
	for i, g := range byPressure {
		x := &p.pressures[i]
		x.linear.addGradient(gradient, g)
		for r := range rank {
			x.needs[r].addGradient(gradient, g*x.takes[r].at(weights))
			x.takes[r].addGradient(gradient, g*x.needs[r].at(weights))
		}
	}
	return loss
}

// Accuracy is the mean of |predicted - measured| / measured over held-out observations.
type Accuracy struct {
	Trained int     `json:"trained"`
	HeldOut int     `json:"held_out"`
	Error   float64 `json:"error"`
	// NoInterference is the error of a model that learns from the same observations without their neighbours.
	NoInterference float64 `json:"no_interference_error"`
}

// Validate learns from a random share of the observations, and scores the model on the rest.
func Validate(observations []Observation, share float64, seed uint64) (*Model, Accuracy) {
	all := slices.Clone(observations)
	rand.New(rand.NewPCG(seed, 2)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	blind := slices.Clone(all)
	for i, o := range all {
		blind[i].Sites = slices.Clone(o.Sites)
		for k := range o.Sites {
			blind[i].Sites[k].Neighbors = nil
		}
	}
	n := int(share * float64(len(all)))
	score := func(m *Model, heldOut []Observation) (mean float64) {
		for _, o := range heldOut {
			mean += math.Abs(m.Speed(o.Situation)/o.Speed-1) / float64(len(heldOut))
		}
		return mean
	}
	m := Learn(all[:n])
	return m, Accuracy{n, len(all) - n, score(m, all[n:]), score(Learn(blind[:n]), blind[n:])}
}
