package pruning

import "github.com/sparsewire/sparsewire/sparse"

// scanPortable writes to indices each i from start on where |x[i] - r[i]| reaches
// threshold, and returns how many. It stores every index and counts only the
// hits, because a branch on a hit would be mispredicted.
func scanPortable(indices []uint16, x, r []float32, threshold uint32, start int) int {
	n := 0
	r = r[:len(x)]
	for i := start; i < len(x); i++ {
		indices[n] = uint16(i)
		n += int((threshold - 1 - sparse.Magnitude(x[i]-r[i])) >> 31)
	}
	return n
}
