//go:build !amd64 || purego

package pruning

func scan(indices []uint16, values, x, r []float32, threshold uint32, erase bool) int {
	return scanPortable(indices, values, x, r, threshold, erase, 0)
}
