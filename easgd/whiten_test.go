package easgd

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

// matrix returns the blocks of a tensor of that shape, on one shard.
func matrix(shape ...int) (blocks []Block) {
	columns, bands := Bands(shape)
	for _, rows := range bands {
		for n := rows * columns; n > 0; n, rows = n-sparse.MaxBlockLen, 0 {
			blocks = append(blocks, Block{Len: min(n, sparse.MaxBlockLen), Rows: rows, Columns: columns})
		}
	}
	return blocks
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func TestATensorIsTheSquarestMatrixInBands(t *testing.T) {
	for _, c := range []struct {
		shape   []int
		columns int
		rows    []int
	}{
		{[]int{32, 16, 3, 3}, 144, []int{32}}, // a kernel of PyTorch's
		{[]int{3, 3, 16, 32}, 32, []int{144}}, // and of Keras's
		{[]int{300, 1568}, 1568, []int{100, 100, 100}},
		{[]int{5000, 16}, 16, []int{1666, 1667, 1667}},
		{[]int{1, 500}, 0, nil},
		{[]int{500}, 0, nil},
		{[]int{4, 0, 4}, 0, nil},
		{nil, 0, nil},
	} {
		if columns, rows := Bands(c.shape); columns != c.columns || !slices.Equal(rows, c.rows) {
			t.Errorf("%v has %d columns and the bands %v", c.shape, columns, rows)
		}
	}
}

func TestAWideBandIsWhitenedInTilesSideBySide(t *testing.T) {
	const rows, columns, tiles = 10, 4500, 3
	var ws workspace
	band := normal(rand.New(rand.NewPCG(1, 1)), rows*columns)
	whitened := slices.Clone(band)
	ws.whitenBand(whitened, rows, columns)
	for left := 0; left < columns; left += columns / tiles {
		var want, got []float32
		for at := left; at < len(band); at += columns {
			want, got = append(want, band[at:][:columns/tiles]...), append(got, whitened[at:][:columns/tiles]...)
		}
		if ws.whitener.Whiten(want, rows, columns/tiles); !slices.Equal(got, want) {
			t.Errorf("the tile at column %d is not whitened on its own", left)
		}
	}
}

// The second replica stages each block in one window. Some pushes are not published in time, and some are lost.
func TestFragmentsGetTheCorrectionThatTheWholeModelGets(t *testing.T) {
	blocks := slices.Concat(matrix(100, 1500), []Block{{Len: 70}}, matrix(300, 50))
	rng, n := rand.New(rand.NewPCG(2, 2)), countValues(blocks, partition(blocks).dense)
	fragmented, window, views := slices.Clone(blocks), make([]float32, n), [][]float32{}
	for id, b := range blocks {
		fragmented[id].Fragment, views = id+1, append(views, window[:b.Len])
	}
	staging, weights := make([]float32, n), make([]float32, n)
	whole, parts := NewReplica(Whiten, blocks, split(staging, blocks)), NewReplica(Whiten, fragmented, views)
	center := must(NewCenter(Whiten, blocks, make([]float32, n)))
	for round := range 12 {
		(&sparse.Vector{Values: normal(rng, n)}).AddTo(weights, 1)
		copy(staging, weights)
		o := PushOptions{Workers: 1, Density: 1, Last: round == 11}
		for id, x := range split(weights, blocks) {
			copy(window, x)
			parts.Take(id+1, o)
		}
		q, same := must(whole.Push(o)), must(parts.Push(o))
		if !bytes.Equal(slices.Concat(q...), slices.Concat(same...)) {
			t.Fatalf("the pushes of round %d differ", round)
		}
		center.Apply(must(center.Check(q)), Origin{Workers: 1})
		_ = center.Publish(PublishOptions{Density: 0.3})
		d, _ := center.Logged(center.Version() - 1)
		if round == 7 {
			d = must(center.Snapshot())
		}
		for _, r := range []*Replica{whole, parts} {
			if err := r.Receive(d.Update, d.Snapshot); err != nil {
				t.Fatal(err)
			}
			if r.Release(d.Version+uint64(round%3), d.Version); round == 4 {
				r.Restarted(0)
			}
		}
		for id, want := range split(staging, blocks) {
			parts.Give(id+1, 0)
			for j, x := range want {
				if math.Abs(float64(window[j]-x)) > 1e-4 && !o.Last {
					t.Fatalf("in round %d, block %d is corrected by %g and not by %g", round, id, window[j], x)
				}
			}
		}
		(&sparse.Vector{Values: staging}).AddTo(weights, 1)
	}
}

func TestAWeakDirectionGetsThroughBesideAStrongOne(t *testing.T) {
	const rows, columns = 100, 700
	rng := rand.New(rand.NewPCG(1, 1))
	direction := func() (d []float32) {
		u, v := normal(rng, rows), normal(rng, columns)
		for i := range rows * columns {
			d = append(d, u[i/columns]*v[i%columns])
		}
		return d
	}
	strong, weak := direction(), direction()
	share := func(rule Rule) float64 {
		c := newCluster(t, rule, 0.3, matrix(rows, columns), make([]float32, rows*columns), 1)
		for i := range strong {
			c.workers[0].x[i] = strong[i] + weak[i]/20
		}
		c.round()
		return dot(c.values(), weak) / dot(c.values(), strong)
	}
	if plain, whitened := share(Follow), share(Whiten); plain > 0.15 || whitened < 0.5 {
		t.Errorf("the weak direction is %.2f of the strong one, and %.2f without whitening", whitened, plain)
	}
}

func TestTheGainIsThatOfASumWhereWorkersDifferAndOfAMeanWhereTheyAgree(t *testing.T) {
	blocks := []Block{{Len: 4}} // so few travel exactly
	for _, c := range []struct {
		workers int
		agree   bool
		want    float32
	}{{1, true, 1.2}, {4, true, 1.2}, {16, true, 1.2}, {2, false, 1.2}, {4, false, 1.2}, {8, false, 1.2}} {
		cluster := newCluster(t, Whiten, 0.3, blocks, make([]float32, 4), c.workers)
		for rank, w := range cluster.workers {
			if c.agree {
				rank = 0
			}
			w.x[rank%4] = 1
		}
		cluster.round()
		if got := cluster.values()[0]; math.Abs(float64(got-c.want)) > 1e-5 || cluster.workers[0].x[0] != got {
			t.Errorf("%+v: the centre moved by %g, and a worker by %g", c, got, cluster.workers[0].x[0])
		}
	}
}

// Each worker solves its own problem within one period, which is the worst case for a gain above 1.
func TestConvexProblemsConvergeUnderWhitening(t *testing.T) {
	const n = 40*50 + 200
	for _, density := range []float64{0.095, 0.3, 0.9} {
		for _, workers := range []int{1, 2, 4, 16, 64} {
			rng := rand.New(rand.NewPCG(5, 5))
			optimum := normal(rng, n)
			c := newCluster(t, Whiten, density, append(matrix(40, 50), Block{Len: 200}), make([]float32, n), workers)
			for round := range 120 {
				for _, w := range c.workers {
					copy(w.x, optimum)
					(&sparse.Vector{Values: normal(rng, n)}).AddTo(w.x, 1/float32(1+round*round))
				}
				c.round()
			}
			if d := distance(c.values(), optimum); !(d < 0.01) {
				t.Errorf("density %g, %d workers: %g from the optimum", density, workers, d)
			}
		}
	}
}

func TestAWeightThatTrainingHoldsStillIsNotMoved(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	initial := normal(rng, 2500)
	c := newCluster(t, Whiten, 0.3, matrix(50, 50), initial, 2)
	for range 5 {
		for _, w := range c.workers {
			for i, step := range normal(rng, 2500) {
				if i%50 <= i/50 {
					w.x[i] += step
				}
			}
		}
		c.round()
	}
	if distance(c.values(), initial) < 1 {
		t.Fatal("no weight has moved")
	}
	for i, x := range c.values() {
		if still := i%50 > i/50; still && x != initial[i] {
			t.Fatalf("weight %d went from %g to %g", i, initial[i], x)
		}
	}
}

func TestAWhitenedPushStaysInTheWeightsUntilItIsPublished(t *testing.T) {
	c := newCluster(t, Whiten, 0.3, []Block{{Len: 2}}, []float32{0, 0}, 1)
	w := c.workers[0]
	w.x[0] = 1
	c.correct(0, c.push(0, false))
	if w.x[0] != 1 || !w.Awaits(0) || w.Awaits(1) {
		t.Fatalf("before the publication the worker has %v", w.x)
	}
	c.publish()
	w.x[1], w.version = 2, 1 // the publication is in its inbox
	due := c.push(0, false)
	w.version = 0
	c.receive(0)
	c.correct(0, due)
	if !slices.Equal(w.x, []float32{1.2, 2}) || !slices.Equal(c.values(), []float32{1.2, 2}) {
		t.Errorf("the worker has %v and the centre %v", w.x, c.values())
	}
}

func TestATargetTakesTheCorrectionAndDropsAShareOfWhatCameSince(t *testing.T) {
	c := newCluster(t, Whiten, 0.3, []Block{{Len: 2}}, []float32{5, 7}, 1)
	w := c.workers[0]
	w.x[0]++
	due := c.push(0, false)
	w.x[0] += 4
	c.publish()
	c.receive(0)
	w.Release(due, due)
	w.Target(0.25)
	if got := w.x[0] + 0.25*(w.staging[0]-w.x[0]); math.Abs(float64(got)-(5+1.2+3)) > 1e-5 || w.staging[1] != 7 {
		t.Errorf("the worker goes to %g, towards %v", got, w.staging)
	}
}

func TestWhitenedWorkersEndAtTheirMean(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	c := newCluster(t, Whiten, 0.3, matrix(60, 60), make([]float32, 3600), 3)
	want := make([]float32, 3600)
	for rank, w := range c.workers {
		copy(w.x, normal(rng, 3600))
		(&sparse.Vector{Values: w.x}).AddTo(want, 1.0/3)
		c.push(rank, true)
		c.publish()
	}
	if got := c.values(); dot(got, want) < 0.98*dot(want, want) || distance(got, want) > 0.3 {
		t.Errorf("the centre is up to %g from the mean", distance(got, want))
	}
}

func TestALastPushArrivesWholeWhileOthersTrainOn(t *testing.T) {
	const n = 3600
	rng := rand.New(rand.NewPCG(4, 4))
	c := newCluster(t, Whiten, 0.3, matrix(60, 60), make([]float32, n), 2)
	copy(c.workers[0].x, normal(rng, n)[:n/2])
	c.push(0, true)
	want := c.values()[:n/2]
	for range 20 {
		(&sparse.Vector{Values: normal(rng, n/2)}).AddTo(c.workers[1].x[n/2:], 0.3)
		due := c.push(1, false)
		c.publish()
		c.receive(1)
		c.correct(1, due)
	}
	if got := c.values()[:n/2]; distance(got, want) > 0.02 {
		t.Errorf("the centre has %.2f of the last push, and is up to %g from it", dot(got, want)/dot(want, want), distance(got, want))
	}
}

func TestNaNCannotHideInAWhitenedPush(t *testing.T) {
	for _, bits := range []uint32{0x7fc00000, 0xffffffff, 0xff800000} {
		w := newCluster(t, Whiten, 0.3, append([]Block{{Len: 100}}, matrix(30, 30)...), make([]float32, 1000), 1).workers[0]
		w.staging[500] = math.Float32frombits(bits)
		_, err := w.Push(PushOptions{Workers: 1, Density: 0.3})
		if block, _ := errors.AsType[*BlockError](err); !errors.Is(err, sparse.ErrNotFinite) || block.Block != 1 {
			t.Errorf("%#x gave %v", bits, err)
		}
	}
}

func BenchmarkWhitenedRound(b *testing.B) {
	const n = 128 * 1568
	c, move := newCluster(b, Whiten, 0.3, matrix(128, 1568), make([]float32, n), 4), normal(rand.New(rand.NewPCG(0, 0)), 2*n)
	for i := 0; b.Loop(); i++ {
		for rank, w := range c.workers {
			copy(w.x, move[(4*i+rank)*997%n:])
		}
		c.round()
	}
}
