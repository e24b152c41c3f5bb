package pruning

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

func filled(n int, f func(i int) float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(f(i))
	}
	return x
}

// selected prunes x against zeros, block by block, and returns the chosen coordinates.
func selected(x []float32, density float64) (chosen []int) {
	var s Sampler
	var v sparse.Vector
	zeros := make([]float32, sparse.MaxBlockLen)
	s.Reset(len(x), density)
	for block := range slices.Chunk(x, sparse.MaxBlockLen) {
		s.Add(block, zeros)
	}
	threshold := s.Threshold()
	for start := 0; start < len(x); start += sparse.MaxBlockLen {
		threshold.Select(&v, x[start:min(len(x), start+sparse.MaxBlockLen)], zeros, false)
		for _, i := range v.Indices {
			chosen = append(chosen, start+int(i))
		}
	}
	return chosen
}

func TestSmallModelsArePrunedExactly(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		x := filled(10+rng.IntN(700), func(int) float64 { return rng.NormFloat64() })
		k := 1 + rng.IntN(len(x)-1)
		want := make([]int, len(x))
		for i := range want {
			want[i] = i
		}
		slices.SortFunc(want, func(a, b int) int { return int(sparse.Magnitude(x[b])) - int(sparse.Magnitude(x[a])) })
		want = want[:k]
		slices.Sort(want)
		if got := selected(x, float64(k)/float64(len(x))); !slices.Equal(got, want) {
			t.Fatalf("top %d of %d: got %v, want %v", k, len(x), got, want)
		}
	}
}

func TestTheShareSelectedIsNearTheDensity(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	const n = 1_000_000
	for name, f := range map[string]func(i int) float64{
		"normal":         func(int) float64 { return rng.NormFloat64() },
		"all equal":      func(int) float64 { return 0.001 },
		"two magnitudes": func(i int) float64 { return float64(1 + i%200/199) },
		"one hot column": func(i int) float64 { return rng.Float64() * float64(1+100*(i%50/49)) },
		"one hot tensor": func(i int) float64 { return rng.Float64() * float64(1+100*(i/990_000)) },
	} {
		x := filled(n, f)
		for _, density := range []float64{0.001, 0.02, 0.5} {
			if ratio := float64(len(selected(x, density))) / (density * n); math.Abs(ratio-1) > 0.2 {
				t.Errorf("%s at density %g: %.2f times as many as asked for", name, density, ratio)
			}
		}
	}
}

func TestUnmovedCoordinatesAreNeverSelected(t *testing.T) {
	x := make([]float32, 200_000)
	x[5], x[150_000] = 1e-30, -2
	if got := selected(x, 0.1); !slices.Equal(got, []int{5, 150_000}) {
		t.Errorf("got %v", got)
	}
}

func TestNonFiniteCoordinatesAreAlwaysSelected(t *testing.T) {
	x := filled(100_000, func(i int) float64 { return float64(i) })
	x[3], x[4] = float32(math.NaN()), float32(math.Inf(-1))
	if got := selected(x, 0.001); got[0] != 3 || got[1] != 4 {
		t.Errorf("got %v", got[:2])
	}
	if got := selected(filled(1000, func(int) float64 { return math.NaN() }), 0.01); len(got) != 1000 {
		t.Errorf("%d of 1000 NaNs were selected", len(got))
	}
}

func TestBothScansAgreeWithAPlainLoop(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	odd := []float64{0, math.NaN(), math.Inf(1), 1e-42, 1, -1}
	draw := func(int) float64 {
		if rng.IntN(20) == 0 {
			return odd[rng.IntN(len(odd))]
		}
		return rng.NormFloat64()
	}
	for trial := range 400 {
		n := rng.IntN(600)
		if trial == 0 {
			n = sparse.MaxBlockLen
		}
		x, r := filled(n, draw), filled(n, draw)
		threshold := []float32{1e-45, 1, 4 * rng.Float32()}[trial%3]
		var want []uint16
		for i := range x {
			if d := math.Abs(float64(x[i] - r[i])); !(d < float64(threshold)) {
				want = append(want, uint16(i))
			}
		}
		portable := func(indices []uint16, values, x, r []float32, threshold uint32, erase bool) int {
			return scanPortable(indices, values, x, r, threshold, erase, 0)
		}
		for _, scan := range []func([]uint16, []float32, []float32, []float32, uint32, bool) int{scan, portable} {
			indices, values, scanned, erase := make([]uint16, n+8), make([]float32, n+8), slices.Clone(x), trial%2 == 0
			hits := scan(indices[:n], values[:n], scanned, r, sparse.Magnitude(threshold), erase)
			if !slices.Equal(indices[:hits], want) {
				t.Fatalf("scan of %d: got %v, want %v", n, indices[:hits], want)
			}
			for j, i := range want {
				if cmp.Compare(values[j], x[i]-r[i]) != 0 {
					t.Fatalf("scan of %d: value %d is %g, want %g", n, i, values[j], x[i]-r[i])
				}
			}
			if slices.Max(indices[n:]) != 0 || slices.Compare(values[n:], make([]float32, 8)) != 0 {
				t.Fatalf("scan of %d wrote past its buffers", n)
			}
			if erase && slices.Compare(scanned, make([]float32, n)) != 0 || !erase && slices.Compare(scanned, x) != 0 {
				t.Fatalf("scan of %d with erase %v left the wrong x", n, erase)
			}
		}
	}
}
