package pruning

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMovesAndResidualsKeepTheirValuesInFewerBits(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		const n = 8*5 + 3
		rng, x, r := rand.New(rand.NewPCG(1, 1)), make([]float32, n), make([]float32, n)
		for i := range x {
			x[i], r[i] = float32(rng.NormFloat64()), float32(rng.NormFloat64())
		}
		x[2], x[n-1], x[5], x[n-2] = r[2], r[n-1], 1e20, -1e20
		move, wide, back, residual := make([]Half, n), make([]float32, n), slices.Clone(x), make([]int8, n)
		if !HalveDifference(move, x, r) {
			t.Fatal("a finite move was refused")
		}
		Widen(wide, move)
		AddHalves(back, move, -1)
		SetResidual(residual, x, r, 50)
		values := slices.Clone(r)
		AddResidual(values, move, residual, 0.02)
		for i := range x {
			d, kept := float64(x[i]-r[i]), float64(r[i])
			if d == 0 {
				kept = 0
			}
			if math.Abs(float64(wide[i])-d) > math.Abs(d)/256 || back[i] != x[i]-wide[i] {
				t.Errorf("the move %g at %d became %g, and left %g", d, i, wide[i], back[i])
			}
			if want := kept + max(-2.54, min(2.54, d)); math.Abs(float64(values[i])-want) > 0.0101 {
				t.Errorf("with the residual of %g, value %d is %g and not %g", d, i, values[i], want)
			}
		}
		for _, i := range []int{3, n - 1} {
			spoilt := slices.Clone(x)
			if spoilt[i] = math.Float32frombits(math.MaxInt32); HalveDifference(move, spoilt, r) { // CUDA's NaN, which rounds to -0
				t.Errorf("the NaN at %d was not noticed", i)
			}
		}
	})
}
