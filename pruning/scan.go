package pruning

import "github.com/sparsewire/sparsewire/sparse"

// scanPortable writes out the index and value of each coordinate of x - r, from
// start on, whose magnitude reaches threshold, and returns how many. It stores every
// one and counts only the hits, because a branch on a hit would be mispredicted.
func scanPortable(indices []uint16, values, x, r []float32, threshold uint32, erase bool, start int) int {
	n := 0
	r = r[:len(x)]
	for i := start; i < len(x); i++ {
		d := x[i] - r[i]
		indices[n], values[n] = uint16(i), d
		n += int((threshold - 1 - sparse.Magnitude(d)) >> 31)
	}
	if erase {
		clear(x[start:])
	}
	return n
}
