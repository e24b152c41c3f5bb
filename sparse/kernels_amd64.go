//go:build !purego

package sparse

import "golang.org/x/sys/cpu"

//go:generate go run -C ../internal/dev/asmgen . -pkg sparse -out ../../../sparse/avx2_amd64.s -stubs ../../../sparse/avx2_amd64.go

// vectorized returns how many of n values the AVX2 kernels take.
func vectorized(n int) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	return n &^ 7
}

func sumMagnitudes(values []float32) float64 {
	n := vectorized(len(values))
	sum := sumMagnitudesPortable(values[n:])
	if n > 0 {
		var lanes [8]float32
		sumMagnitudesAVX2(&lanes, values[:n])
		sum += sumMagnitudesPortable(lanes[:])
	}
	return sum
}

func takeSigns(signs []byte, values []float32, magnitude float32) {
	n := vectorized(len(values))
	if n > 0 {
		takeSignsAVX2(signs[:n/8], values[:n], magnitude)
	}
	takeSignsPortable(signs[n/8:], values[n:], magnitude)
}

func mark(marks []byte, values []float32, threshold, outer float32) float64 {
	n := vectorized(len(values))
	sum := markPortable(marks[n/4:], values[n:], threshold, outer)
	if n > 0 {
		var lanes [8]float32
		markAVX2(marks[:n/4], &lanes, values[:n], Magnitude(threshold)-1, Magnitude(outer)-1)
		sum += sumMagnitudesPortable(lanes[:])
	}
	return sum
}

func largestMagnitude(values []float32) uint32 {
	var lanes [8]float32
	n := vectorized(len(values))
	if n > 0 {
		largestMagnitudeAVX2(&lanes, values[:n])
	}
	return max(largestMagnitudePortable(lanes[:]), largestMagnitudePortable(values[n:]))
}
