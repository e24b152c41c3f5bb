//go:build !amd64 || purego

package pruning

func scan(indices []uint16, x, r []float32, threshold uint32) int {
	return scanPortable(indices, x, r, threshold, 0)
}
