package placement

import (
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/floats"
)

const inputs, width = 13, 16

// features describe one device for the next task. The last is a constant 1.
type features [inputs]float64

type vector = [width]float64

// network is the actor and the critic. Its size does not depend on the cluster's:
//
//	h[d]     = tanh(embed * features[d])
//	context  = sum of softmax(query . h)[d] * h[d]
//	logit[d] = score . tanh(own * h[d] + shared * context)
//	value    = critic . context
type network struct {
	all                  []float64 // of which the rest are parts
	embed, own, shared   []float64 // a row for each unit
	query, score, critic []float64
}

// newNetwork has random weights, or zeros without rng.
func newNetwork(rng *rand.Rand) *network {
	n := &network{all: make([]float64, width*(inputs+2*width+3))}
	rest := n.all
	take := func(size int, scale float64) (part []float64) {
		part, rest = rest[:size], rest[size:]
		for i := 0; i < size && rng != nil; i++ {
			part[i] = scale * rng.NormFloat64()
		}
		return part
	}
	n.embed, n.own, n.shared = take(width*inputs, 0.3), take(width*width, 0.25), take(width*width, 0.25)
	n.query, n.score, n.critic = take(width, 0.1), take(width, 0.1), take(width, 0.1)
	return n
}

// pass is what one evaluation found.
type pass struct {
	h, hidden         []vector
	attention, policy []float64
	context           vector
	value             float64
}

func multiply(matrix, x []float64) (y vector) {
	for i := range y {
		y[i] = floats.Dot(matrix[i*len(x):][:len(x)], x)
	}
	return y
}

func softmax(x []float64) {
	total := floats.LogSumExp(x)
	for i := range x {
		x[i] = math.Exp(x[i] - total)
	}
}

func (n *network) forward(options []features) pass {
	p := pass{h: make([]vector, len(options)), hidden: make([]vector, len(options)), attention: make([]float64, len(options)), policy: make([]float64, len(options))}
	for d := range options {
		for i, x := range multiply(n.embed, options[d][:]) {
			p.h[d][i] = math.Tanh(x)
		}
		p.attention[d] = floats.Dot(n.query, p.h[d][:])
	}
	softmax(p.attention)
	for d := range options {
		floats.AddScaled(p.context[:], p.attention[d], p.h[d][:])
	}
	shared := multiply(n.shared, p.context[:])
	for d := range options {
		for i, x := range multiply(n.own, p.h[d][:]) {
			p.hidden[d][i] = math.Tanh(x + shared[i])
		}
		p.policy[d] = floats.Dot(n.score, p.hidden[d][:])
	}
	softmax(p.policy)
	p.value = floats.Dot(n.critic, p.context[:])
	return p
}

// backward adds to g the gradient of a loss, given that with respect to the logits and the value.
func (n *network) backward(g *network, options []features, p pass, byLogit []float64, byValue float64) {
	var byContext vector
	floats.AddScaled(g.critic, byValue, p.context[:])
	floats.AddScaled(byContext[:], byValue, n.critic)
	byH := make([]vector, len(options))
	for d := range options {
		floats.AddScaled(g.score, byLogit[d], p.hidden[d][:])
		for i, y := range p.hidden[d] {
			delta, row := byLogit[d]*n.score[i]*(1-y*y), i*width
			floats.AddScaled(g.own[row:][:width], delta, p.h[d][:])
			floats.AddScaled(g.shared[row:][:width], delta, p.context[:])
			floats.AddScaled(byH[d][:], delta, n.own[row:][:width])
			floats.AddScaled(byContext[:], delta, n.shared[row:][:width])
		}
	}
	mean := floats.Dot(byContext[:], p.context[:])
	for d := range options {
		byScore := p.attention[d] * (floats.Dot(byContext[:], p.h[d][:]) - mean)
		floats.AddScaled(g.query, byScore, p.h[d][:])
		floats.AddScaled(byH[d][:], byScore, n.query)
		floats.AddScaled(byH[d][:], p.attention[d], byContext[:])
		for i, y := range p.h[d] {
			floats.AddScaled(g.embed[i*inputs:][:inputs], byH[d][i]*(1-y*y), options[d][:])
		}
	}
}
