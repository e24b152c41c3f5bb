package easgd

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

// worker drives a Replica as the agent does.
type worker struct {
	*Replica
	x, staging []float32
	version    uint64
}

type cluster struct {
	t       testing.TB
	center  *Center
	density float64
	workers []*worker
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newCluster(t testing.TB, rule Rule, density float64, blocks []Block, initial []float32, n int) *cluster {
	c := &cluster{t: t, density: density, center: must(NewCenter(rule, blocks, slices.Clone(initial)))}
	for range n {
		w := &worker{x: slices.Clone(initial), staging: slices.Clone(initial)}
		w.Replica = NewReplica(rule, blocks, split(w.staging, blocks))
		c.workers = append(c.workers, w)
	}
	return c
}

// push returns the first version that will carry it.
func (c *cluster) push(rank int, last bool) (due uint64) {
	w := c.workers[rank]
	copy(w.staging, w.x)
	q := must(w.Push(PushOptions{Workers: len(c.workers), Density: c.density, Last: last, Buffers: true}))
	c.center.Apply(must(c.center.Check(q)), Origin{Rank: rank, Workers: len(c.workers), Lag: c.center.Version() - w.version, Last: last})
	return c.center.Version() + 1
}

func (c *cluster) publish() {
	if err := c.center.Publish(PublishOptions{Density: c.density}); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) receive(rank int) (snapshot bool) {
	w := c.workers[rank]
	catchUp, logged := c.center.Logged(w.version)
	if !logged {
		catchUp = must(c.center.Snapshot())
	}
	if err := w.Receive(catchUp.Update, catchUp.Snapshot); err != nil {
		c.t.Fatal(err)
	}
	w.version = catchUp.Version
	return catchUp.Snapshot
}

func (c *cluster) correct(rank int, due uint64) {
	w := c.workers[rank]
	w.Release(due, w.version)
	for id, x := range split(w.x, w.blocks) {
		if !w.blocks[id].Buffer {
			(&sparse.Vector{Values: w.Replica.x[id]}).AddTo(x, 1)
		}
	}
}

// round has all workers push, and then all take in the publication.
func (c *cluster) round() {
	for rank := range c.workers {
		c.push(rank, false)
	}
	c.publish()
	for rank := range c.workers {
		c.receive(rank)
		c.correct(rank, c.center.Version())
	}
}

func (c *cluster) values() (values []float32) {
	for id := range c.center.blocks {
		values = c.center.AppendBlock(values, id)
	}
	return values
}

func normal(rng *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
	return x
}

func distance(a, b []float32) (largest float64) {
	for i := range a {
		largest = max(largest, math.Abs(float64(a[i]-b[i])))
	}
	return largest
}

// Zhang, Choromanska and LeCun's synchronous EASGD, with alpha = beta/p and beta = 0.9:
//
//	x_i <- x_i - eta*g_i(x_i) - alpha*(x_i - c)
//	c   <- (1 - beta)*c + beta*mean(x_i)
func TestDenseElasticRuleIsThePapersUpdate(t *testing.T) {
	const p, n, eta, beta = 3, 50, 0.1, 0.9
	rng := rand.New(rand.NewPCG(1, 1))
	center := normal(rng, n)
	c := newCluster(t, Elastic, 1, []Block{{Len: 20}, {Len: 30}}, center, p)
	var xs, targets [p][]float32
	for i := range p {
		xs[i], targets[i] = slices.Clone(center), normal(rng, n)
	}
	for step := range 40 {
		before := [p][]float32{slices.Clone(c.workers[0].x), slices.Clone(c.workers[1].x), slices.Clone(c.workers[2].x)}
		c.round()
		for j := range n {
			var mean float32
			for i := range p {
				c.workers[i].x[j] -= eta * (before[i][j] - targets[i][j]) // a step taken while the exchange was under way
				mean += xs[i][j] / p
				xs[i][j] -= eta*(xs[i][j]-targets[i][j]) + beta/p*(xs[i][j]-center[j])
			}
			center[j] = (1-beta)*center[j] + beta*mean
		}
		for i, w := range c.workers {
			if d := max(distance(w.x, xs[i]), distance(c.values(), center)); d > 1e-5 {
				t.Fatalf("step %d, worker %d: %g away from the paper's equations", step, i, d)
			}
		}
	}
}

func TestPrunedElasticForceIsSymmetric(t *testing.T) {
	const n = 20_000
	rng := rand.New(rand.NewPCG(2, 2))
	c := newCluster(t, Elastic, 0.1, []Block{{Len: n}}, make([]float32, n), 2)
	x := normal(rng, n)
	copy(c.workers[0].x, x)
	c.correct(0, c.push(0, false))
	moved := 0
	for j, center := range c.values() {
		if math.Abs(float64(c.workers[0].x[j]+center-x[j])) > 1e-6 {
			t.Fatalf("coordinate %d: the centre gained %g, the worker lost %g", j, center, x[j]-c.workers[0].x[j])
		}
		if center != 0 {
			moved++
		}
	}
	if moved < n/12 || moved > n/8 {
		t.Errorf("%d of %d coordinates moved at density 0.1", moved, n)
	}
}

func TestDenseFollowIsModelAveraging(t *testing.T) {
	c := newCluster(t, Average, 1, []Block{{Len: 2}}, []float32{1, 1}, 2)
	c.workers[0].x, c.workers[1].x = []float32{9, 0}, []float32{3, 4}
	c.round()
	for _, got := range [][]float32{c.values(), c.workers[0].x, c.workers[1].x} {
		if !slices.Equal(got, []float32{6, 2}) {
			t.Errorf("got %v, want the mean", got)
		}
	}
}

func TestGainAmplifiesWhatOneWorkerFoundButNeverOvershoots(t *testing.T) {
	c := newCluster(t, Follow, 0.5, []Block{{Len: 3}}, []float32{0, 0, 0}, 4)
	for _, w := range c.workers {
		w.x = []float32{8, -8, 0}
	}
	c.workers[0].x[2] = 8
	c.round()
	if got, want := c.values(), []float32{8, -8, 5}; !slices.Equal(got, want) { // b = 5/(4+4)
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFollowersStalePushCountsLessButForItsLastOrUnderPlainAveraging(t *testing.T) {
	for _, test := range []struct {
		rule Rule
		lag  int
		last bool
		want float32
	}{{Follow, 1, false, 4}, {Follow, 2, false, 2}, {Follow, 8, false, 0.5}, {Follow, 8, true, 4}, {Average, 8, false, 4}} {
		c := newCluster(t, test.rule, 1, []Block{{Len: 1}}, []float32{0}, 2)
		for range test.lag {
			if err := c.center.Publish(PublishOptions{Density: 1, Done: 1}); err != nil { // the gain has faded
				t.Fatal(err)
			}
		}
		c.workers[0].x[0] = 8
		if c.push(0, test.last); c.values()[0] != test.want {
			t.Errorf("lag %d, last %v: got %g, want %g", test.lag, test.last, c.values()[0], test.want)
		}
	}
}

func TestWhatIsPrunedArrivesLater(t *testing.T) {
	const n = 30_000
	c := newCluster(t, Follow, 0.1, []Block{{Len: n}}, make([]float32, n), 1)
	want := normal(rand.New(rand.NewPCG(3, 3)), n)
	copy(c.workers[0].x, want)
	for range 100 {
		c.round()
	}
	if d := max(distance(c.values(), want), distance(c.workers[0].x, want)); d > 1e-3 {
		t.Errorf("%g of the worker's progress was lost", d)
	}
}

func TestLastPushHandsOverTheRest(t *testing.T) {
	const n = 30_000
	c := newCluster(t, Follow, 0.01, []Block{{Len: n}}, make([]float32, n), 2)
	rng := rand.New(rand.NewPCG(4, 4))
	mean := make([]float32, n)
	for rank, w := range c.workers {
		copy(w.x, normal(rng, n))
		(&sparse.Vector{Values: w.x}).AddTo(mean, 0.5)
		c.push(rank, true)
	}
	if d := distance(c.values(), mean); d > 0.26 { // half a step of the quantiser
		t.Errorf("the centre is %g from the workers' mean", d)
	}
}

func TestAPushIsNotSentAgainWhileItAwaitsPublication(t *testing.T) {
	c := newCluster(t, Average, 1, []Block{{Len: 1}}, []float32{0}, 1)
	w := c.workers[0]
	for range 3 {
		w.x[0]++
		c.correct(0, c.push(0, false))
	}
	c.round()
	if got := c.values()[0]; got != 3 || w.x[0] != 3 || len(w.due) != 0 {
		t.Errorf("centre %g, worker %g, %d pushes held; want 3, 3 and 0", got, w.x[0], len(w.due))
	}
}

func TestHeldPushesAreReleasedOneByOne(t *testing.T) {
	c := newCluster(t, Average, 1, []Block{{Len: 1}}, []float32{0}, 1)
	w := c.workers[0]
	for i := range 10 {
		w.x[0] += float32(i)
		due := c.push(0, false)
		c.receive(0) // the publication of the push before
		c.correct(0, due)
		c.publish()
	}
	if got := c.values()[0]; got != 45 || w.x[0] != 45 {
		t.Errorf("centre %g, worker %g; want 45", got, w.x[0])
	}
}

// Each worker solves its problem within one period, which is the worst case for a gain above 1.
func TestConvexProblemsConvergeWithLateReplies(t *testing.T) {
	const n = 8000
	for _, density := range []float64{0.14, 0.5, 1} {
		for _, workers := range []int{1, 2, 4, 16} {
			optimum := normal(rand.New(rand.NewPCG(5, 5)), n)
			c := newCluster(t, map[bool]Rule{true: Follow, false: Average}[density < 1], density, []Block{{Len: n}}, make([]float32, n), workers)
			for range 60 {
				for rank, w := range c.workers {
					copy(w.x, optimum)
					due := c.push(rank, false)
					c.receive(rank) // the round before
					c.correct(rank, due)
				}
				c.publish()
			}
			if d := distance(c.values(), optimum); d > 0.05 {
				t.Errorf("density %g, %d workers: %g from the optimum", density, workers, d)
			}
		}
	}
}

func TestReplicaEqualsThePublishedCentreBitForBit(t *testing.T) {
	snapshots := 0
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 6))
		rule, density := []Rule{Follow, Elastic, Whiten}[seed%3], min(1, 0.01+1.2*rng.Float64()*rng.Float64())
		blocks, n := []Block{{Len: 7, Buffer: true}}, 7
		for range 1 + rng.IntN(5) {
			blocks = append(blocks, Block{Len: 1 + rng.IntN(3000)})
			n += blocks[len(blocks)-1].Len
		}
		c := newCluster(t, rule, density, blocks, normal(rng, n), 1+rng.IntN(5))
		for range 100 {
			rank := min(rng.IntN(len(c.workers)), rng.IntN(len(c.workers))) // some are much slower
			(&sparse.Vector{Values: normal(rng, n)}).AddTo(c.workers[rank].x, 0.01)
			due := c.push(rank, rng.IntN(30) == 0)
			for range rng.IntN(3) {
				c.publish()
			}
			if rng.IntN(3) > 0 {
				if c.receive(rank) {
					snapshots++
				}
				if digest(c.workers[rank].r[1:]) != digest(c.center.p[1:]) {
					t.Fatalf("seed %d: replica %d differs from version %d", seed, rank, c.center.Version())
				}
			}
			c.correct(rank, due)
		}
	}
	if snapshots == 0 {
		t.Error("no replica fell off the log")
	}
}

func TestPushesDuringPublicationsLoseNothing(t *testing.T) {
	blocks := slices.Repeat([]Block{{Len: sparse.MaxBlockLen}}, 5) // two stripes
	c := newCluster(t, Average, 1, blocks, make([]float32, 5*sparse.MaxBlockLen), 1)
	ones := slices.Repeat([]float32{1}, sparse.MaxBlockLen)
	q := must(appendWhole(nil, blocks, partition(blocks).dense, func(int) []float32 { return ones }))
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			for range 4 {
				c.center.Apply(must(c.center.Check(q)), Origin{Workers: 1})
				c.publish()
			}
		})
	}
	group.Wait()
	c.receive(0)
	if r := slices.Concat(c.workers[0].r...); slices.Min(r) != 12 || slices.Max(r) != 12 {
		t.Errorf("12 pushes of 1 gave values from %g to %g", slices.Min(r), slices.Max(r))
	}
}

func TestBuffersAreTheMeanOfRecentWorkersValues(t *testing.T) {
	c := newCluster(t, Follow, 0.1, []Block{{Len: 1}, {Len: 1, Buffer: true}}, []float32{0, 1}, 2)
	send := func(rank int, variance float32) float32 {
		c.workers[rank].x[1] = variance
		c.push(rank, false)
		return c.values()[1]
	}
	send(0, 0.5)
	send(0, 0.25) // a fast worker counts once
	if got := send(1, 0.75); got != 0.5 {
		t.Errorf("got %g, want the mean of 0.25 and 0.75", got)
	}
	for range bufferLifetime + 1 {
		c.publish()
	}
	if got := send(1, 0.125); got != 0.125 {
		t.Errorf("got %g: the worker that left long ago still counts", got)
	}
}

func TestAWorkerThatLeavesWithTheLeadersOldBuffersDoesNotCount(t *testing.T) {
	for last, want := range map[float32]float32{8: 2, 4: 3} { // the leader's, or what it has made of those
		c := newCluster(t, Follow, 0.1, []Block{{Len: 1}, {Len: 1, Buffer: true, Shared: true}}, []float32{0, 1}, 2)
		send := func(rank int, value float32, last bool) {
			c.workers[rank].x[1] = value
			c.push(rank, last)
			c.publish()
		}
		send(1, 5, false)
		send(0, 8, false)
		c.receive(1)
		send(0, 6, false)
		send(1, last, true)
		if send(0, 2, true); c.values()[1] != want {
			t.Errorf("after a last push of %g: got %g, want %g", last, c.values()[1], want)
		}
	}
}

func TestABadPushIsRefusedWhole(t *testing.T) {
	blocks := []Block{{Len: 2}, {Len: 2, Buffer: true}}
	c := newCluster(t, Average, 1, blocks, make([]float32, 4), 1)
	block := func(id int, v sparse.Vector) []byte {
		return must(new(sparse.Encoder).Append(nil, id, 2, &v, sparse.Exact))
	}
	good := block(0, sparse.Vector{Values: []float32{1, 2}})
	for name, bad := range map[string][]byte{
		"repeated block": good,
		"unknown block":  block(2, sparse.Vector{Values: []float32{1, 2}}),
		"pruned buffer":  block(1, sparse.Vector{Indices: []uint16{0}, Values: []float32{1}}),
		"cut short":      good[:5],
	} {
		if _, err := c.center.Check(Update{good, bad}); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestNaNIsReportedWithItsBlock(t *testing.T) {
	const n = 10_000
	c := newCluster(t, Follow, 0.01, []Block{{Len: n}, {Len: n}}, make([]float32, 2*n), 1)
	w := c.workers[0]
	copy(w.staging, normal(rand.New(rand.NewPCG(7, 7)), 2*n))
	w.staging[n+5] = float32(math.NaN())
	_, err := w.Push(PushOptions{Workers: 1, Density: c.density})
	if block, ok := errors.AsType[*BlockError](err); !ok || block.Block != 1 || !errors.Is(err, sparse.ErrNotFinite) {
		t.Errorf("got %v", err)
	}
}

func TestAPushAllocatesNothing(t *testing.T) {
	c, weights := large(9)
	w := c.workers[0]
	push := func() {
		copy(w.staging, weights)
		must(w.Push(PushOptions{Workers: 4, Density: c.density}))
		w.Release(1, 1)
	}
	for range 5 {
		push() // buffers grow
	}
	if n := testing.AllocsPerRun(20, push); n > 0 {
		t.Errorf("%g allocations a push", n)
	}
}
