package easgd

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

func large(blocks int) (*cluster, []float32) {
	n := blocks * sparse.MaxBlockLen
	c := newCluster(nil, Follow, 0.095, slices.Repeat([]Block{{Len: sparse.MaxBlockLen}}, blocks), make([]float32, n), 1)
	return c, normal(rand.New(rand.NewPCG(0, 0)), n)
}

func BenchmarkPush(b *testing.B) {
	c, weights := large(381) // 25M parameters
	w := c.workers[0]
	b.ReportAllocs()
	for b.Loop() {
		b.StopTimer()
		copy(w.staging, weights)
		w.Release(1, 1)
		b.StartTimer()
		must(w.Push(PushOptions{Workers: 4, Density: c.density}))
	}
}

func BenchmarkApply(b *testing.B) {
	c, weights := large(381)
	copy(c.workers[0].staging, weights)
	q := must(c.workers[0].Push(PushOptions{Workers: 4, Density: c.density}))
	for b.Loop() {
		c.center.Apply(must(c.center.Check(q)), Origin{Workers: 4})
	}
}
