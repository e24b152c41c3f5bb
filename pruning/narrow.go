package pruning

import (
	"math"

	"github.com/sparsewire/sparsewire/sparse"
)

// This file keeps moves and residuals in fewer bits than weights. In each function, all slices have the first's length.

// Half is a bfloat16: the upper half of a float32, for values that need no more than two digits.
type Half uint16

// ToNearest is the dither with which [HalfOf] rounds to the nearest.
const ToNearest = 1 << 15

// HalfOf rounds a finite number. With dithers that vary evenly, many small terms add up without bias.
func HalfOf(x float32, dither uint16) Half { return Half((math.Float32bits(x) + uint32(dither)) >> 16) }

// Value is exact.
func (h Half) Value() float32 { return math.Float32frombits(uint32(h) << 16) }

// MostResidual bounds the magnitudes that [SetResidual] writes.
const MostResidual = math.MaxInt8

// HalveDifference sets dst to x - r, and reports whether all of that is within [sparse.MaxMagnitude].
func HalveDifference(dst []Half, x, r []float32) bool {
	n, largest := halveDifferenceVectors(dst, x, r)
	for i := n; i < len(dst); i++ {
		d := x[i] - r[i]
		dst[i], largest = HalfOf(d, ToNearest), max(largest, sparse.Magnitude(d))
	}
	return largest <= sparse.Magnitude(sparse.MaxMagnitude)
}

// Widen sets dst to src.
func Widen(dst []float32, src []Half) {
	for i := widenVectors(dst, src); i < len(dst); i++ {
		dst[i] = src[i].Value()
	}
}

// AddHalves adds factor times src to dst.
func AddHalves(dst []float32, src []Half, factor float32) {
	for i := addHalvesVectors(dst, src, factor); i < len(dst); i++ {
		dst[i] += factor * src[i].Value()
	}
}

// AddResidual adds unit times the residual to values. First it clears each whose move is zero, so that a weight
// which training holds still, as under a mask, stays still.
func AddResidual(values []float32, move []Half, residual []int8, unit float32) {
	for i := addResidualVectors(values, move, residual, unit); i < len(values); i++ {
		x := values[i]
		if move[i] == 0 {
			x = 0
		}
		values[i] = x + unit*float32(residual[i])
	}
}

// SetResidual sets it to factor times values - sent, rounded and within MostResidual.
func SetResidual(residual []int8, values, sent []float32, factor float32) {
	for i := setResidualVectors(residual, values, sent, factor); i < len(residual); i++ {
		residual[i] = int8(math.RoundToEven(float64(max(-MostResidual, min(MostResidual, factor*(values[i]-sent[i]))))))
	}
}
