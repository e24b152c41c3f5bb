package easgd

import (
	"math"

	"github.com/sparsewire/sparsewire/sparse"
)

// Whiten is the rule under which workers even out the directions of their move before they
// prune it. A move is dominated by a few directions, which all workers share. Pruning by
// magnitude would send those again and again, and drop the rest.
//
//	worker  D = x - r    q = bin(whiten(D) + left)    left = carry*(what bin left out)
//	server  c += gain*mean(q), once a round           d = bin(c - p)    p += d
//	worker  r += d       x += d - D
var Whiten = Rule{
	Follows: true, Rounds: true, Banded: true, Rowwise: true,
	stateBytes:  4 + 2 + 2, // the round's sum, the recent moves, and what last pushes are owed
	workerDense: newWhitener, workerTables: newWorkerTables,
	centerDense: newRoundMerger, centerTables: newCenterTables,
}

const (
	// carry is the share of what pruning left out that is offered again. The worker has given
	// that part up and will partly learn it anew, so carrying all of it would count it twice.
	carry = 0.6
	// vectorDensity is the least for a block that is not whitened. Those are few, and uneven.
	vectorDensity = 0.85
	// spread bounds how far a threshold may lie below the top quarter of what it would send. Where few
	// weights have moved it would be near 0, and those few would need many bins.
	spread = 3
)

var zeros [sparse.MaxBlockLen]float32

// appendBinned encodes a block on a threshold of its own, and leaves in values what was sent.
func (ws *workspace) appendBinned(run []byte, id int, b Block, values []float32, density float64) ([]byte, error) {
	if b.Columns == 0 {
		density = max(density, vectorDensity)
	}
	ws.sampler.Reset(len(values), density)
	ws.sampler.Add(values, zeros[:])
	threshold := max(ws.sampler.Threshold().Floor(), ws.sampler.ThresholdAt(density/4).Floor()/spread)
	return ws.encoder.AppendBinned(run, id, values, threshold)
}

// bfloat16 is the upper half of a float32, for values that need no more than two digits.
type bfloat16 uint16

func toBfloat16(x float32) bfloat16 { return bfloat16((math.Float32bits(x) + 1<<15) >> 16) }
func (b bfloat16) value() float32   { return math.Float32frombits(uint32(b) << 16) }

// perWeight returns zeros in the shape of some blocks.
func perWeight[T any](blocks []Block, ids []int) [][]T {
	all, parts := make([]T, countValues(blocks, ids)), make([][]T, len(blocks))
	for _, id := range ids {
		parts[id], all = all[:blocks[id].Len], all[blocks[id].Len:]
	}
	return parts
}
