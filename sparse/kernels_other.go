//go:build !amd64 || purego

package sparse

func sumMagnitudes(values []float32) float64 { return sumMagnitudesPortable(values) }

func takeSigns(signs []byte, values []float32, magnitude float32) {
	takeSignsPortable(signs, values, magnitude)
}

func mark(marks []byte, values []float32, threshold, outer float32) float64 {
	return markPortable(marks, values, threshold, outer)
}

func largestMagnitude(values []float32) uint32 { return largestMagnitudePortable(values) }
