//go:build !purego

package pruning

import "golang.org/x/sys/cpu"

var (
	hasFMA    = cpu.X86.HasAVX2 && cpu.X86.HasFMA
	hasAVX512 = cpu.X86.HasAVX512F
)

func multiply(c, a, b, d []float32, rows, depth int, alpha, beta float32) {
	if !hasFMA {
		multiplyPortable(c, a, b, d, rows, depth, alpha, beta)
		return
	}
	r := 0
	for ; hasAVX512 && r+panel <= rows; r += panel {
		multiply16AVX512(&c[r*rowStride], &a[r], &b[0], &d[r*rowStride], depth, alpha, beta)
	}
	for r < rows {
		at := r * rowStride
		switch rows - r {
		case 2:
			multiply2AVX2(&c[at], &a[r], &b[0], &d[at], depth, alpha, beta)
			r += 2
		case 4, 8: // two rows have too few sums to keep the processor busy, so 8 is not 6 + 2
			multiply4AVX2(&c[at], &a[r], &b[0], &d[at], depth, alpha, beta)
			r += 4
		default:
			multiply6AVX2(&c[at], &a[r], &b[0], &d[at], depth, alpha, beta)
			r += 6
		}
	}
}

func transpose(dst, src []float32) {
	if !hasFMA {
		transposePortable(dst, src)
		return
	}
	transposeAVX2(&dst[0], &src[0])
}

func sumSquares(values []float32) float64 {
	var sums [4]float64
	whole := 0
	if hasFMA {
		whole = len(values) &^ 15
		sumSquaresAVX2(&sums, values[:whole])
	}
	return sums[0] + sums[1] + sums[2] + sums[3] + sumSquaresPortable(values[whole:])
}

func scale(dst, src []float32, factor, floor float64) {
	whole := 0
	if hasFMA {
		whole = len(src) &^ 3
		scaleAVX2(dst[:whole], src[:whole], factor, floor)
	}
	scalePortable(dst[whole:], src[whole:], factor, floor)
}
