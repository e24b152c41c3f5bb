//go:build !purego

package pruning

import "slices"

// Each of these does its function's work on the first values, and returns how many it took.

func inVectors(n int) int {
	if !hasFMA {
		return 0
	}
	return n &^ 7
}

func halveDifferenceVectors(dst []Half, x, r []float32) (n int, largest uint32) {
	var lanes [8]uint32
	if n = inVectors(len(dst)); n > 0 {
		halveDifferenceAVX2((*uint16)(&dst[0]), x[:n], r[:n], &lanes)
	}
	return n, slices.Max(lanes[:])
}

func widenVectors(dst []float32, src []Half) (n int) {
	if n = inVectors(len(dst)); n > 0 {
		widenAVX2(dst[:n], (*uint16)(&src[:n][0]))
	}
	return n
}

func addHalvesVectors(dst []float32, src []Half, factor float32) (n int) {
	if n = inVectors(len(dst)); n > 0 {
		addHalvesAVX2(dst[:n], (*uint16)(&src[:n][0]), factor)
	}
	return n
}

func addResidualVectors(values []float32, move []Half, residual []int8, unit float32) (n int) {
	if n = inVectors(len(values)); n > 0 {
		addResidualAVX2(values[:n], (*uint16)(&move[:n][0]), residual[:n], unit)
	}
	return n
}

func setResidualVectors(residual []int8, values, sent []float32, factor float32) (n int) {
	if n = inVectors(len(residual)); n > 0 {
		setResidualAVX2(residual[:n], values[:n], sent[:n], factor)
	}
	return n
}
