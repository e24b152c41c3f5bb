//go:build !purego

package pruning

// multiply2NEON and multiply4NEON are multiplyPortable for so many rows. depth is at least 1.
//
//go:noescape
func multiply2NEON(c, a, b, d *float32, depth int, alpha, beta float32)

//go:noescape
func multiply4NEON(c, a, b, d *float32, depth int, alpha, beta float32)

// transposeNEON transposes a block of 4 by 4.
//
//go:noescape
func transposeNEON(dst, src *float32)

func multiply(c, a, b, d []float32, rows, depth int, alpha, beta float32) {
	r := 0
	for ; r+4 <= rows; r += 4 {
		multiply4NEON(&c[r*rowStride], &a[r], &b[0], &d[r*rowStride], depth, alpha, beta)
	}
	if r < rows {
		multiply2NEON(&c[r*rowStride], &a[r], &b[0], &d[r*rowStride], depth, alpha, beta)
	}
}

func transpose(dst, src []float32) {
	for r := 0; r < transposeSide; r += 4 {
		for c := 0; c < transposeSide; c += 4 {
			transposeNEON(&dst[c*rowStride+r], &src[r*rowStride+c])
		}
	}
}

func sumSquares(values []float32) float64 { return sumSquaresPortable(values) }

func scale(dst, src []float32, factor, floor float64) { scalePortable(dst, src, factor, floor) }
