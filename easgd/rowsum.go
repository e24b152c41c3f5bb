package easgd

import (
	"math"

	"github.com/sparsewire/sparsewire/sparse"
)

// fullMoves is how many moves of a row count in full in one publication. Their noise adds up, so later ones count less.
const fullMoves = 16

// rowSum merges the moves q of one row between two publications. The row gets
//
//	sum(q) / max(1, |sum(q)|² / sum(|q|²))
//
// So a row that one worker saw gets all of its move, moves at right angles add up, and the same move counts once.
// A smaller divisor learns a little faster, but lets a row diverge under 64 workers.
//
// The centre always holds the result so far, as a pull or a checkpoint may come at any time.
type rowSum struct {
	first   int32 // the rank whose move came first; until another's comes, all its moves count as one
	later   uint16
	divisor float32
	root    float32 // of sum(|q|²), which itself could overflow
}

func newRowSum(rank int) rowSum { return rowSum{first: int32(rank), divisor: 1} }

// add takes in weight times a move. The row is the width values of a block that begin at from.
func (s *rowSum) add(c, p []float32, from, width int, move *sparse.Vector, weight float32, rank int) {
	if s.later == 0 && int32(rank) == s.first {
		move.AddTo(c, weight)
		return
	}
	row, published := c[from:][:width], p[from:][:width]
	if s.later == 0 {
		s.root = float32(gap(row, published))
	}
	s.later = min(s.later, math.MaxUint16-1) + 1
	counts, before := min(1, fullMoves/(1+float64(s.later))), s.divisor
	move.AddTo(c, weight*float32(counts)/before)
	s.root = float32(math.Hypot(float64(s.root), float64(weight)*math.Sqrt(counts*squaredNorm(move.Values))))
	if s.root == 0 {
		return
	}
	growth := float32(float64(before) * gap(row, published) / float64(s.root))
	s.divisor = max(1, growth*growth)
	for j, x := range published {
		row[j] = x + before/s.divisor*(row[j]-x)
	}
}

func gap(x, y []float32) float64 {
	var sum float64
	for j := range x {
		d := float64(x[j] - y[j])
		sum += d * d
	}
	return math.Sqrt(sum)
}

func squaredNorm(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return sum
}
