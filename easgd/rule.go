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
// bit. A [Rule] fixes a, b, f and how much is pruned. [Whiten] builds on this: it
// reshapes the move before pruning, and chooses b for each round.
//
// Buffers, such as BatchNorm statistics, stay outside the rule. Each worker keeps
// its own, and the centre holds the exact mean of their latest values. A mean of
// values, unlike a sum of late differences, cannot make a variance negative.
//
// Embedding tables stay outside it too, and are exchanged row by row; see [Replica.Only].
package easgd

import (
	"cmp"

	"github.com/sparsewire/sparsewire/sparse"
)

// Rule is a preset of the exchange.
type Rule struct {
	// Follow makes workers hand over all that they send and move with the centre:
	// a = f = 1. Without it the force is elastic: a = b and f = 0.
	Follow bool
	// Up and Down are the shares of the weights that a push and a publication carry.
	Up, Down float64
	// Whiten, with Follow, makes it the rule that [Whiten] describes. Its workers exchange in rounds.
	Whiten bool
	// Lone, with Follow, makes it the rule that [Lone] describes.
	Lone bool
}

// law is all that differs from one rule to the next.
type law interface {
	// follows reports whether workers move with the centre: f = 1, and not 0.
	follows() bool
	sender(r *Replica) sender
	merger(c *Center) merger
}

// sender is a worker's half of a rule.
type sender interface {
	// push is [Replica.Push]. A follower's push is added to those that the replica holds.
	push(workers int, last bool) (Update, error)
	// giveUp takes out of x what a held push stands for.
	giveUp(h heldPush)
}

// merger is a server's half of a rule.
type merger interface {
	// absorb adds one block of a push to the centre, under that block's lock.
	absorb(id int, q *sparse.Vector, from Origin)
	// publish moves p, and returns the move. That is valid until the next call.
	publish() (Update, error)
}

func (r Rule) law() law {
	switch {
	case r.Lone:
		return lone{}
	case r.Whiten:
		return whiten{}
	case r.Follow:
		return direct{follow{pruned: r.Up < 1}}
	default:
		return direct{elastic{}}
	}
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

// downFor stays below 1 if up does, because density 1 also means float32.
func downFor(up float64) float64 {
	return max(up, min(0.99, downPerUp*up))
}

// Origin is what the rule needs to know about a push.
type Origin struct {
	Rank int
	// Workers is how many trained while the worker made it.
	Workers int
	// Weight is its batch size over their mean. 0 stands for 1.
	Weight float64
	// Lag counts the publications that the worker had not taken in.
	Lag uint64
	// Last marks a worker's final push.
	Last bool
	// Values marks one from [Replica.PushValues] or [Replica.AllValues].
	Values bool
}

// share returns the push's weight in the mean of the workers.
func (o Origin) share() float64 { return min(1, cmp.Or(o.Weight, 1)/float64(o.Workers)) }

// compression is how one update is thinned.
type compression struct {
	density   float64
	quantizer sparse.Quantizer
	// plain keeps to what a server of the first release can read.
	plain bool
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
