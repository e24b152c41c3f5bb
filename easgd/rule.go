// Package easgd is the exchange rule: elastic averaging SGD (Zhang, Choromanska
// and LeCun, 2015), with both directions pruned. It has no I/O and no clock.
//
// A worker holds weights x and a [Replica] r of the published centre. A server
// holds the [Center] c and the published centre p. In one exchange:
//
//	worker  q = quantise(prune(x - r))    x -= a*q            Replica.Push
//	server                                c += b*q            Center.Apply
//	server  d = quantise(prune(c - p))    p += d              Center.Publish
//	worker                                r += d, x += f*d    Replica.Receive
//
// What pruning leaves out stays in x - r or c - p and is sent later, so neither
// side keeps a residual. Both add exactly the decoded d, so r equals p bit for
// bit. A [Rule] fixes a, b, f and how much is pruned.
//
// Buffers, such as BatchNorm statistics, stay outside the rule. Each worker keeps
// its own, and the centre holds the exact mean of their latest values. A mean of
// values, unlike a sum of late differences, cannot make a variance negative.
package easgd

import (
	"cmp"
	"math"

	"github.com/sparsewire/sparsewire/sparse"
)

// Rule is a preset of the exchange.
type Rule struct {
	// Follow makes workers hand over all that they send and move with the centre:
	// a = f = 1. Without it the force is elastic: a = b and f = 0.
	Follow bool
	// Up and Down are the shares of the weights that a push and a publication carry.
	Up, Down float64
}

const (
	// elasticGain is b times the number of workers: the paper's beta, at its value.
	elasticGain = 0.9
	// maxGain is what b times the number of followers tends to as they grow many.
	maxGain = 5
	// downPerUp lets a publication carry more than a push, as it merges several.
	downPerUp = 2.1
	// minCoordinates are sent however small the model: fewer would save less than
	// the message around them costs.
	minCoordinates = 1024
	// maxSignDensity is the most that one magnitude can stand for. Beyond it, the many
	// small values would drag the mean down and hold the large ones back.
	maxSignDensity = 0.3
)

// Elastic is the 2015 rule. At density 1 it is the paper's algorithm. Below, only
// the largest differences exert their force.
func Elastic(density float64) Rule {
	return Rule{Up: density, Down: downFor(density)}
}

// Follow is the rule under which workers move with the centre. At density 1 it is
// plain model averaging.
func Follow(density float64) Rule {
	return Rule{Follow: true, Up: density, Down: downFor(density)}
}

// downFor stays below 1 if up does, because density 1 also means float32.
func downFor(up float64) float64 {
	return max(up, min(0.99, downPerUp*up))
}

// Origin is what the rule needs to know about a push.
type Origin struct {
	Rank int
	// Workers is how many are live or, for a last push, how many trained together.
	Workers int
	// Weight is its batch size over their mean. 0 stands for 1.
	Weight float64
	// Lag counts the publications that the worker had not taken in.
	Lag uint64
	// Last marks a worker's final push.
	Last bool
}

// rate returns b, and whether it is more than the push's share of a mean.
//
// Followers learn from different rows, so much of what one finds is news to the
// others, and a mean would dilute it. The gain lets it count for more. A push that
// lags may repeat what has been published since, so it gets less of the gain.
func (r Rule) rate(o Origin) (b float32, amplified bool) {
	n := float64(o.Workers)
	share := min(1, cmp.Or(o.Weight, 1)/n)
	switch {
	case !r.Follow:
		return float32(elasticGain * share), false
	case o.Last || r.Up >= 1 || o.Workers == 1:
		return float32(share), false
	default:
		gain := maxGain * n / (n + maxGain - 1)
		return float32((1 + (gain-1)/(1+float64(o.Lag))) * share), true
	}
}

// addClipped adds b*q to c, but takes no coordinate past p + q, where the worker
// itself has arrived. So where workers agree the gain cannot overshoot, and where
// they differ it acts in full.
func addClipped(c, p []float32, q *sparse.Vector, b float32) {
	p = p[:len(c)]
	for j, x := range q.Values {
		i := j
		if len(q.Indices) > 0 {
			i = int(q.Indices[j])
		}
		// Flipping signs by their bit mirrors a negative x without a branch.
		sign := math.Float32bits(x) & (1 << 31)
		size := flip(x, sign)
		room := size - flip(c[i]-p[i], sign)
		// As integers, floats that are not negative keep their order and the rest lie below 0.
		step := max(0, min(int32(math.Float32bits(b*size)), int32(math.Float32bits(room))))
		c[i] += math.Float32frombits(uint32(step) | sign)
	}
}

func flip(x float32, sign uint32) float32 {
	return math.Float32frombits(math.Float32bits(x) ^ sign)
}

// compression is how one update is thinned.
type compression struct {
	density   float64
	quantizer sparse.Quantizer
}

var lossless = compression{1, sparse.Exact}

func compressionAt(density float64, weights int) compression {
	density = max(density, minCoordinates/float64(weights))
	switch {
	case density >= 1:
		return lossless
	case density > maxSignDensity:
		return compression{density, sparse.Levels}
	default:
		return compression{density, sparse.Sign}
	}
}

// push returns the compression of a push. A follower's last one hands over all
// that it has left, since nothing comes after to carry the rest.
func (r Rule) push(weights int, last bool) compression {
	c := compressionAt(r.Up, weights)
	if r.Follow && last && c != lossless {
		return compression{1, sparse.Levels}
	}
	return c
}
