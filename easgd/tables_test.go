package easgd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

const tableWidth = 16

func tableBlocks(n int) []Block {
	return slices.Repeat([]Block{{Len: sparse.MaxBlockLen, Width: tableWidth}}, n)
}

// Each worker moves rows of its own, and they push one after another, so that every push lags.
func TestDecayIsThatOfOneProcessThatTakesAllStepsAndCostsFewBytes(t *testing.T) {
	const workers, rounds = 8, 40
	for name, rule := range map[string]Rule{"follow": Follow, "whiten": Whiten} {
		for _, decay := range []float32{0, 1e-4, 2e-3} {
			rng := rand.New(rand.NewPCG(1, 2))
			want := normal(rng, 2*sparse.MaxBlockLen)
			c := newCluster(t, rule, 0.3, tableBlocks(2), want, workers)
			for round := range rounds {
				for rank, w := range c.workers {
					addDecay(want, want, decay)
					addDecay(w.x, w.x, decay)
					at := 25 * (round*workers + rank) * tableWidth
					for j, x := range normal(rng, tableWidth) {
						w.x[at+j], want[at+j] = w.x[at+j]+x, want[at+j]+x
					}
					due := c.push(rank, round == rounds-1)
					if round < rounds-1 {
						c.publish()
						c.receive(rank)
						c.correct(rank, due)
					}
				}
			}
			var miss float64
			for i, x := range c.values() {
				miss += float64((x - want[i]) * (x - want[i]))
			}
			if miss = math.Sqrt(miss / float64(len(want))); miss > 0.007 {
				t.Errorf("%s with a decay of %g: the table is off by %.4f", name, decay, miss)
			}
			sent, logged := c.center.Logged(0)
			if !logged || sent.Update.Size() > workers*rounds*300 {
				t.Errorf("%s with a decay of %g: %d bytes were published", name, decay, sent.Update.Size())
			}
			c.receive(0)
			if !slices.EqualFunc(c.workers[0].r, c.center.p, slices.Equal) {
				t.Errorf("%s with a decay of %g: a replica differs from the published centre", name, decay)
			}
		}
	}
}

func TestOnlyATableCanDecayAndOnlyByAShare(t *testing.T) {
	c := newCluster(t, Follow, 0.5, []Block{{Len: 4, Width: 2}, {Len: 4}}, slices.Repeat([]float32{2}, 8), 1)
	for id, shares := range [][]float32{{0, -0.5, 1.5, float32(math.NaN())}, {0.5}} {
		for _, share := range shares {
			if _, err := c.center.Check(Update{sparse.AppendDecay(nil, id, share)}); err == nil {
				t.Errorf("block %d took a decay of %g", id, share)
			}
		}
	}
	c.center.Apply(must(c.center.Check(Update{sparse.AppendDecay(nil, 0, 0.75)})), Origin{Workers: 2})
	if got := c.values(); !slices.Equal(got, []float32{0.5, 0.5, 0.5, 0.5, 2, 2, 2, 2}) {
		t.Errorf("one of two workers lost three quarters, and the centre is %v", got)
	}
}

// An exchange of 3,072 rows, in tables of 2 and 20 million.
func BenchmarkTableExchange(b *testing.B) {
	for name, blocks := range map[string]int{"2M": 489, "20M": 4890} {
		b.Run(name, func(b *testing.B) {
			c, rng := newCluster(b, Follow, 0.02, tableBlocks(blocks), make([]float32, blocks*sparse.MaxBlockLen), 1), rand.New(rand.NewPCG(1, 2))
			w, rows := c.workers[0], make([]Row, 3072)
			for b.Loop() {
				for i := range rows {
					rows[i] = Row{rng.IntN(blocks), rng.IntN(sparse.MaxBlockLen / tableWidth)}
					w.Replica.x[rows[i].Block][rows[i].Index*tableWidth]++
				}
				c.center.Apply(must(c.center.Check(must(w.Push(PushOptions{Workers: 1, Partial: true, Rows: rows})))), Origin{Workers: 1})
				c.publish()
				c.center.Size()
				c.receive(0)
				w.Release(w.version, w.version)
				w.Corrected()
			}
		})
	}
}
