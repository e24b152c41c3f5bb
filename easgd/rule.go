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

import "github.com/sparsewire/sparsewire/sparse"

// Rule is a preset of the exchange.
type Rule struct {
	// Follow makes workers hand over all that they send and move with the centre:
	// a = f = 1. Without it the force is elastic: a = b and f = 0.
	Follow bool
	// Gain is b times the number of workers: the paper's beta.
	Gain float64
	// Up and Down are the shares of the weights that a push and a publication carry.
	Up, Down float64
}

const (
	elasticGain = 0.9 // the paper's value
	// downPerUp lets a publication carry more than a push, as it merges several.
	downPerUp = 1.5
	// minCoordinates are sent however small the model: fewer would save less than
	// the message around them costs.
	minCoordinates = 128
)

// Elastic is the 2015 rule. At density 1 it is the paper's algorithm. Below, only
// the largest differences exert their force.
func Elastic(density float64) Rule {
	return Rule{Gain: elasticGain, Up: density, Down: min(1, downPerUp*density)}
}

// Follow is the rule under which workers move with the centre.
func Follow(density float64) Rule {
	return Rule{Follow: true, Gain: 1 + max(0, 1-density*10), Up: density, Down: min(1, downPerUp*density)}
}

// rates returns a and b for a push among n workers.
func (r Rule) rates(n int, last bool) (a, b float32) {
	switch {
	case !r.Follow:
		a = float32(r.Gain / float64(n))
		return a, a
	case last:
		return 1, 1 / float32(n)
	default:
		return 1, float32(min(1, r.Gain/float64(n)))
	}
}

// compression is how one update is thinned.
type compression struct {
	density   float64
	quantizer sparse.Quantizer
}

var lossless = compression{1, sparse.Exact}

func compressionAt(density float64, weights int) compression {
	density = max(density, minCoordinates/float64(weights))
	if density >= 1 {
		return lossless
	}
	return compression{density, sparse.Sign}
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
