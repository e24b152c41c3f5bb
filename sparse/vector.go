// Package sparse holds sparse vectors and the codec that puts them on the wire.
//
// A model is cut into blocks of at most [MaxBlockLen] values. A [Vector] is the
// part of one block that travels, and it is encoded as
//
//	+----------+---------+--------+---------+------------------+--------+
//	| block id | length  | format | count   | indices          | values |
//	| uvarint  | uvarint | 1 byte | uvarint | uvarint n, bytes |        |
//	+----------+---------+--------+---------+------------------+--------+
//	                     |<------------------ length ------------------>|
//
// The low four bits of format name the index coding and the high four the
// [Quantizer]. A block that sends every value has no indices field. Otherwise
// the encoder takes the smallest of Rice-coded gaps, a Roaring bitmap and a
// zstd-compressed Roaring bitmap. Blocks are self-delimiting, so a run of them
// is their concatenation; see [Next].
//
// [Decode] trusts nothing: its time and memory are bounded by the block's
// length, and what it returns is in range, ascending and finite.
//
// Functions are safe for concurrent use. An [Encoder] or a [Vector] belongs to
// one goroutine at a time.
package sparse

import "math"

const (
	// MaxBlockLen is the most values in a block. An index then fits 16 bits, and
	// the block fits a core's own cache while it is worked on.
	MaxBlockLen = 1 << 16

	// MaxMagnitude bounds every value that travels. Sums of such values stay far
	// from float32's overflow, so no accepted update can make a model infinite.
	MaxMagnitude = 1e30
)

// Vector is a sparse vector within one block. Indices ascend strictly and pair
// with Values. A vector with values and no indices is dense: it covers the block.
type Vector struct {
	Indices []uint16
	Values  []float32
}

// Reset empties v and keeps its storage.
func (v *Vector) Reset() {
	v.Indices, v.Values = v.Indices[:0], v.Values[:0]
}

// AddTo adds scale*v to dst.
//
// Each product is rounded to float32 before the sum. Go may otherwise fuse the
// two on arm64, and machines that replay the same update would drift apart.
func (v *Vector) AddTo(dst []float32, scale float32) {
	if len(v.Indices) == 0 {
		dst = dst[:len(v.Values)]
		for i, x := range v.Values {
			dst[i] += float32(scale * x)
		}
		return
	}
	values := v.Values[:len(v.Indices)]
	for j, i := range v.Indices {
		dst[i] += float32(scale * values[j])
	}
}

// Finite reports whether every value is a number within [MaxMagnitude].
func Finite(values []float32) bool { return largestMagnitude(values) <= Magnitude(MaxMagnitude) }

func largestMagnitudePortable(values []float32) (largest uint32) {
	for _, x := range values {
		largest = max(largest, Magnitude(x))
	}
	return largest
}

// Magnitude returns the bits of |x|. They order as magnitudes do, with the
// infinities and then NaN on top, and comparing them needs no branch on the sign.
func Magnitude(x float32) uint32 {
	return math.Float32bits(x) &^ signBit
}

const signBit = 1 << 31

// resize returns s with length n and unspecified contents.
func resize[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n, n+n/4)
	}
	return s[:n]
}
