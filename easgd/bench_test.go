package easgd

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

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

// BenchmarkWhitenedExchange takes the matrices of three layers of GPT-2 through both ends.
func BenchmarkWhitenedExchange(b *testing.B) {
	var blocks []Block
	for _, shape := range slices.Repeat([][]int{{768, 2304}, {768, 768}, {768, 3072}, {3072, 768}}, 3) {
		columns, bands := Bands(shape)
		for _, rows := range bands {
			for left := rows * columns; left > 0; left, rows = left-sparse.MaxBlockLen, 0 {
				blocks = append(blocks, Block{Len: min(left, sparse.MaxBlockLen), Rows: rows, Columns: columns})
			}
		}
	}
	n := countValues(blocks, partition(blocks).dense)
	c, move := newCluster(nil, Whiten, 0.3, blocks, make([]float32, n), 1), normal(rand.New(rand.NewPCG(0, 0)), n)
	w, seconds := c.workers[0], map[string]time.Duration{}
	timed := func(name string, f func()) { began := time.Now(); f(); seconds[name] += time.Since(began) }
	exchange := func() {
		var q Update
		w.Stage(0)
		(&sparse.Vector{Values: move}).AddTo(w.staging, 1)
		timed("push", func() { q = must(w.Push(PushOptions{Workers: 4, Density: c.density})) })
		timed("apply", func() { c.center.Apply(must(c.center.Check(q)), Origin{Workers: 4}) })
		timed("publish", func() { _ = c.center.Publish(PublishOptions{Density: c.density}) })
		d, _ := c.center.Logged(c.center.Version() - 1)
		timed("receive", func() { _ = w.Receive(d.Update, false); w.Release(d.Version, d.Version) })
	}
	exchange() // the first touch of memory is slow
	clear(seconds)
	for b.Loop() {
		exchange()
	}
	for name, sum := range seconds {
		b.ReportMetric(float64(sum.Nanoseconds())/float64(b.N*n), name+"-ns/weight")
	}
}
