//go:build !(amd64 || arm64) || purego

package pruning

func multiply(c, a, b, d []float32, rows, depth int, alpha, beta float32) {
	multiplyPortable(c, a, b, d, rows, depth, alpha, beta)
}

func transpose(dst, src []float32) { transposePortable(dst, src) }

func sumSquares(values []float32) float64 { return sumSquaresPortable(values) }

func scale(dst, src []float32, factor, floor float64) { scalePortable(dst, src, factor, floor) }
