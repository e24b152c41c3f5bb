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
// What pruning leaves out stays in x - r or c - p and is sent later. Both sides add exactly the
// decoded d, so r equals p bit for bit. A [Rule] fixes a, b and f. [Whiten] builds on this: it
// reshapes the move before pruning, keeps a residual of its own, and chooses b for each round.
//
// A shard is a list of parts, each of which travels in its own way: the dense weights under the
// rule, the buffers as their workers' mean, the shared buffers from one worker to all, and the tables' first values only to
// a worker that lacks them. See part.go.
package easgd

import (
	"cmp"

	"github.com/sparsewire/sparsewire/sparse"
)

// Rule is one way to exchange weights: its traits, and the parts that do its arithmetic.
type Rule struct {
	// Follows says that workers hand over all that they send, and move with the centre: a = f = 1.
	// Otherwise the force is elastic: a = b and f = 0.
	Follows bool
	// Rounds says that a publication ends a round, and that a worker has one unpublished push at most.
	Rounds bool
	// Banded says that each of a matrix's [Bands] must lie on one shard.
	Banded bool
	// Rowwise says that it leaves the rows of tables to travel by themselves. A baseline does not.
	Rowwise bool
	// Fragmented says that a worker can stage its dense weights one fragment at a time; see [Block].
	Fragmented bool
	// Copies says that the centre is a copy of one worker's weights. Nothing is published or corrected.
	Copies bool

	// discounts says that a push can be [Rule.Stale].
	discounts bool
	// stateBytes is what a server keeps for each dense weight, beside c and p.
	stateBytes int
	// These make each end's part for the dense weights.
	workerDense func(r *Replica, ids []int) workerPart
	centerDense func(c *Center, ids []int) centerPart
}

// Stale reports whether a push that lags by so many publications, as after a stall, counts for only 1/lag of
// itself. Pushes that are not lined up in rounds often lag by one.
func (r Rule) Stale(lag uint64) bool { return r.discounts && lag > 1 }

// StateBytes returns the most that a [Center] of these blocks keeps beside c, p and the buffers.
func (r Rule) StateBytes(blocks []Block) int64 {
	return int64(r.stateBytes) * int64(countValues(blocks, partition(blocks).dense))
}

const (
	// downPerUp lets a publication carry more than a push, as it merges several.
	downPerUp = 2.1
	// minCoordinates are sent however small the model: fewer would save less than
	// the message around them costs.
	minCoordinates = 1024
	// maxSignDensity is the most that one magnitude can stand for. Beyond it, the many
	// small values would drag the mean down and hold the large ones back.
	maxSignDensity = 0.3
)

// Origin is what the rule needs to know about a push.
type Origin struct {
	Rank int
	// Workers is how many trained while the worker made it.
	Workers int
	// Weight is its batch size over their mean. 0 stands for 1.
	Weight float64
	// Lag counts the publications that the worker had not taken in.
	Lag uint64
	// Turns is how many publications a period has, if that is more than one. Each block is in one of them.
	Turns int
	// Last marks a worker's final push.
	Last bool
	// Values marks one whose blocks hold weights, and not their moves; see [PushOptions].
	Values bool
}

// share returns the push's weight in the mean of the workers.
func (o Origin) share() float64 { return min(1, cmp.Or(o.Weight, 1)/float64(o.Workers)) }

// compression is how one update is thinned.
type compression struct {
	density   float64
	quantizer sparse.Quantizer
}

var (
	lossless = compression{density: 1, quantizer: sparse.Exact}
	// wholeMove is a follower's last push, which leaves nothing behind.
	wholeMove = compression{density: 1, quantizer: sparse.Scaled}
)

func compressionAt(density float64, weights int) compression {
	density = max(density, minCoordinates/float64(weights))
	switch {
	case density >= 1:
		return lossless
	case density > maxSignDensity:
		return compression{density: density, quantizer: sparse.Levels}
	default:
		return compression{density: density, quantizer: sparse.Sign}
	}
}
