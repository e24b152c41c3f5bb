package placement

import (
	"fmt"
	"math"
)

// Model predicts speeds, like Harmony's reward model (Bao, Peng and Wu, 2022). A worker goes at
//
//	exp(base) / (1 + sum over its neighbours of load * exp(pressure))
//
// so k tasks that take turns on a device can each get 1/k of it. A parameter-server job
// goes at the sum of its workers' speeds, and an all-reduce job at its slowest's.
//
// base and pressure are sums of weights, one for each of several ever more specific
// descriptions, so a case that was never seen gets what its parts have in common with
// others. pressure also has a product of two short vectors, for the worker and for the
// neighbour: which resources the one needs, and which the other takes.
type Model struct {
	offset   float64
	names    map[string]int
	weights  []float64
	learning bool // new names get a weight
	shapes   []Job

	bases     map[baseKey]float64
	pressures map[pairKey]float64
}

// rank is the length of the two vectors.
const rank = 3

type baseKey struct {
	Signature
	hostType                      string
	allReduce, spread, nearServer bool
	workers, servers              int
}

type pairKey struct {
	victim, neighbor Signature
	hostType         string
}

// term is a weight and its factor. A larger factor lets the weight's effect grow more freely.
type term struct {
	index  int
	factor float64
}

type sum []term

func (s sum) at(weights []float64) (total float64) {
	for _, t := range s {
		total += weights[t.index] * t.factor
	}
	return total
}

func (s sum) addGradient(gradient []float64, scale float64) {
	for _, t := range s {
		gradient[t.index] += scale * t.factor
	}
}

func (m *Model) add(s *sum, factor float64, description ...any) {
	name := fmt.Sprintf("%#v", description)
	index, known := m.names[name]
	if !known && m.learning {
		index, known = len(m.names), true
		m.names[name] = index
	}
	if known {
		*s = append(*s, term{index, factor})
	}
}

// logBatch is about 0 for a common batch size, and lets nearby sizes learn from each other.
func (s Signature) logBatch() float64 {
	if s.Batch < 1 {
		return 0
	}
	return math.Log(float64(s.Batch)/64) / 2
}

func (m *Model) base(k baseKey) (s sum) {
	m.add(&s, 8, "model", k.Model)
	m.add(&s, 4*k.logBatch(), "model by batch", k.Model)
	m.add(&s, 1, "signature", k.Signature)
	m.add(&s, 4, "type", k.hostType)
	m.add(&s, 2, "model on type", k.Model, k.hostType)
	m.add(&s, k.logBatch(), "model on type by batch", k.Model, k.hostType)
	m.add(&s, 0.5, "signature on type", k.Signature, k.hostType)
	size := math.Log2(float64(k.workers))
	m.add(&s, size, "size", k.allReduce, k.spread)
	m.add(&s, size/2, "model by size", k.Model, k.allReduce, k.spread)
	m.add(&s, size/2*k.logBatch(), "model by size and batch", k.Model, k.spread)
	m.add(&s, size/4*k.logBatch(), "model on type by size and batch", k.Model, k.hostType, k.spread)
	m.add(&s, 1, "layout on type", k.hostType, k.workers, k.allReduce, k.spread)
	m.add(&s, 0.7, "model's layout on type", k.Model, k.hostType, k.workers, k.spread)
	m.add(&s, 0.3, "signature's spread on type", k.Signature, k.hostType, k.spread)
	if !k.allReduce {
		m.add(&s, 1, "server", k.nearServer)
		m.add(&s, 0.5, "model's servers", k.Model, k.servers, k.nearServer)
	}
	return s
}

// pressure is linear + the sum of needs[i]*takes[i].
type pressure struct {
	linear       sum
	needs, takes [rank]sum
}

func (m *Model) pressure(k pairKey) (p pressure) {
	m.add(&p.linear, 4, "pressure")
	m.add(&p.linear, 4, "pressure on type", k.hostType)
	for role, who := range []Signature{k.victim, k.neighbor} {
		m.add(&p.linear, 2, "role", role, who.Model)
		m.add(&p.linear, 2*who.logBatch(), "role by batch", role, who.Model)
		m.add(&p.linear, 2, "role on type", role, who, k.hostType)
		for i := range rank {
			vector := []*sum{&p.needs[i], &p.takes[i]}[role]
			m.add(vector, 1.5, "vector", role, i, who.Model, k.hostType)
			m.add(vector, 1.2, "signature's vector", role, i, who, k.hostType)
		}
	}
	m.add(&p.linear, 2, "pair on type", k.victim.Model, k.neighbor.Model, k.hostType)
	m.add(&p.linear, 0.7, "signatures", k.victim, k.neighbor)
	return p
}

func (p *pressure) at(weights []float64) float64 {
	z := p.linear.at(weights)
	for i := range rank {
		z += p.needs[i].at(weights) * p.takes[i].at(weights)
	}
	return math.Exp(min(z, 20))
}

func (s Situation) baseKey(site Site) baseKey {
	return baseKey{s.Signature, site.Type, s.AllReduce, s.Spread, site.NearServer, s.Workers, s.Servers}
}

// Speed implements [Speeds].
func (m *Model) Speed(s Situation) float64 {
	mean, slowest := 0.0, math.Inf(1)
	for _, site := range s.Sites {
		key := s.baseKey(site)
		speed, known := m.bases[key]
		if !known {
			speed = math.Exp(m.offset + m.base(key).at(m.weights))
			m.bases[key] = speed
		}
		stretch := 1.0
		for _, n := range site.Neighbors {
			key := pairKey{s.Signature, n.Signature, site.Type}
			x, known := m.pressures[key]
			if !known {
				p := m.pressure(key)
				x = p.at(m.weights)
				m.pressures[key] = x
			}
			stretch += n.Load * x
		}
		mean, slowest = mean+speed/stretch/float64(len(s.Sites)), min(slowest, speed/stretch)
	}
	if s.AllReduce {
		mean = slowest
	}
	return float64(s.Workers) * mean
}
