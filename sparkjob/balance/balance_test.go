package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

var policies = []string{sparkjob.BalanceProportional, sparkjob.BalanceMinMax}

func Example() {
	// The second worker is three times as slow, and both spend 4 ms on a step of any size.
	fmt.Println(MinMax([]Cost{
		{Fixed: 0.004, PerSample: 0.001, Min: 1, Max: 128},
		{Fixed: 0.004, PerSample: 0.003, Min: 1, Max: 128},
	}, 64))
	// Output: [48 16]
}

func bruteForce(costs []Cost, total int64) float64 {
	if len(costs) == 0 {
		return map[bool]float64{true: 0, false: math.Inf(1)}[total == 0]
	}
	best := math.Inf(1)
	for n := costs[0].Min; n <= costs[0].Max; n++ {
		best = min(best, max(costs[0].seconds(n), bruteForce(costs[1:], total-n)))
	}
	return best
}

func TestMinMaxAgreesWithBruteForce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for trial := range 3000 {
		costs := make([]Cost, 1+rng.IntN(4))
		var total int64
		for i := range costs {
			c := Cost{Fixed: 5 * rng.Float64(), PerSample: 0.01 + rng.Float64(), Min: rng.Int64N(4)}
			if trial%2 == 0 { // with ties
				c.Fixed, c.PerSample = float64(rng.IntN(3)), float64(1+rng.IntN(2))/10
			}
			c.Max = c.Min + rng.Int64N(9)
			costs[i], total = c, total+c.Min+rng.Int64N(c.Max-c.Min+1)
		}
		slowest, sum := 0.0, int64(0)
		for i, n := range MinMax(costs, total) {
			if slowest, sum = max(slowest, costs[i].seconds(n)), sum+n; n < costs[i].Min || n > costs[i].Max {
				t.Fatalf("%v: worker %d gets %d", costs, i, n)
			}
		}
		if want := bruteForce(costs, total); sum != total || slowest > want+1e-12 {
			t.Fatalf("%v, %d in all: got %d in %g s, want %g s", costs, total, sum, slowest, want)
		}
	}
}

// cluster runs a balancer against simulated workers, in lockstep, with 3% noise.
type cluster struct {
	*Balancer
	speeds  []float64
	penalty func(batch int) float64
	rng     *rand.Rand
	history [][]int // the batches after each adjustment
}

func newCluster(policy string, speeds ...float64) *cluster {
	s := sparkjob.DefaultSettings()
	s.Workers, s.BatchSize, s.Balance, s.Staleness = len(speeds), 32, policy, new(0)
	c := &cluster{Balancer: New(s, sparkjob.NewPacer(s, nil)), speeds: speeds, penalty: func(int) float64 { return 1 }, rng: rand.New(rand.NewPCG(2, 2))}
	for rank := range speeds {
		c.Join(rank, 0, false)
	}
	return c
}

func (c *cluster) batches() (batches []int) {
	for rank := range c.speeds {
		batches = append(batches, c.Batch(rank))
	}
	return batches
}

func (c *cluster) seconds(rank, batch int) float64 {
	return (0.005 + 0.001*float64(batch)) / c.speeds[rank] * c.penalty(batch)
}

func (c *cluster) run(rounds int) {
	for range rounds {
		before := c.batches()
		for rank, batch := range before {
			samples := int64(24 * batch)
			if c.Quota(rank) > 0 {
				samples = min(samples, c.workers[rank].left())
			}
			if samples == 0 {
				c.Leave(rank)
			} else if c.workers[rank].live {
				c.Observe(rank, sparkjob.Report{Steps: 24, Samples: samples, Batch: batch, StepSeconds: c.seconds(rank, batch) * (1 + 0.03*c.rng.NormFloat64())}, 0)
			}
		}
		if !slices.Equal(before, c.batches()) {
			c.history = append(c.history, c.batches())
		}
	}
}

// efficiency is the throughput over the sum of the workers' own.
func (c *cluster) efficiency() float64 {
	var slowest, samples, own float64
	for rank, batch := range c.batches() {
		slowest, samples, own = max(slowest, c.seconds(rank, batch)), samples+float64(batch), own+32/c.seconds(rank, 32)
	}
	return samples / slowest / own
}

func TestBatchesSettleAfterEachChangeOfSpeed(t *testing.T) {
	for _, policy := range policies {
		c := newCluster(policy, 1, 1, 1, 1)
		if c.run(200); len(c.history) > 0 {
			t.Errorf("%s moved an even cluster: %v", policy, c.history)
		}
		for _, c.speeds = range [][]float64{{1, 2, 4, 8}, {8, 4, 2, 1}, {4, 4, 4, 2}, {3, 3, 3, 3}} {
			c.history = nil
			if c.run(200); len(c.history) > 5 || c.efficiency() < 0.9 {
				t.Errorf("%s at speeds %v: efficiency %.2f after %v", policy, c.speeds, c.efficiency(), c.history)
			}
			for _, b := range c.history {
				if b[0]+b[1]+b[2]+b[3] != 128 {
					t.Errorf("%s changed the global batch: %v", policy, b)
				}
			}
		}
	}
}

func TestAChangeOfSpeedInTheMidstOfAdjustingMisleadsNoFit(t *testing.T) {
	for seed := range uint64(200) {
		c := newCluster(sparkjob.BalanceMinMax, 1, 1, 1, 1)
		c.rng = rand.New(rand.NewPCG(seed, 4))
		for range 8 {
			c.speeds[c.rng.IntN(4)] = []float64{1, 2, 4}[c.rng.IntN(3)]
			c.run(1 + c.rng.IntN(4))
		}
		if c.run(2 * ceilingRounds); c.efficiency() < 0.8 {
			t.Errorf("seed %d, speeds %v: efficiency %.2f after %v", seed, c.speeds, c.efficiency(), c.history)
		}
	}
}

func TestOffOnlyWatches(t *testing.T) {
	c := newCluster(sparkjob.BalanceOff, 1, 4)
	c.run(1000)
	speeds := c.Speeds(true)
	if len(c.history) > 0 || !speeds[0].Slow || speeds[1].Slow || math.Abs(speeds[0].Speed-0.4) > 0.05 || len(speeds[0].Timings) != 250 {
		t.Errorf("got %v, and speed %g from %d timings", c.history, speeds[0].Speed, len(speeds[0].Timings))
	}
}

func TestTheUpperBoundDrops(t *testing.T) {
	for _, policy := range policies {
		swaps := newCluster(policy, 1, 4)
		swaps.penalty = func(batch int) float64 { return map[bool]float64{false: 1, true: 1.5}[batch > 40] }
		if swaps.run(ceilingRounds); swaps.Batch(1) > 40 {
			t.Errorf("%s kept a batch that lowered throughput: %v", policy, swaps.history)
		}

		for _, harm := range []func(c *cluster){
			func(c *cluster) { c.Observe(1, sparkjob.Report{TooLarge: c.Batch(1)}, 0) },
			func(c *cluster) { c.Join(1, 0, false) },
		} {
			c := newCluster(policy, 1, 4)
			c.run(20)
			failed := c.Batch(1)
			harm(c)
			if c.run(200); c.Batch(1) != failed*3/4 || c.Batch(0)+c.Batch(1) != 64 {
				t.Errorf("%s after running out of memory at %d: %v", policy, failed, c.history)
			}
		}
	}
}

func TestOneLuckyMeasurementBarsNoBatchForLong(t *testing.T) {
	for _, policy := range policies {
		c := newCluster(policy, 0.5, 1, 2, 6)
		c.run(1)
		c.speeds[3] = 4
		if c.run(15); c.efficiency() < 0.9 || len(c.history) > 5 {
			t.Errorf("%s: efficiency %.2f after %v", policy, c.efficiency(), c.history)
		}
	}
}

func TestWorkersEndTogetherAndEveryRowIsSeen(t *testing.T) {
	const rows = 20_000
	for _, epochs := range []int64{1, 2, 10} {
		c := newCluster(sparkjob.BalanceAuto, 1, 2, 4, 8)
		for rank := range c.speeds {
			c.Observe(rank, sparkjob.Report{Planned: epochs * rows, Rows: rows}, 0)
		}
		ends := map[int]int{}
		for round := 0; len(ends) < 4 && round < 1000; round++ {
			c.run(1)
			for rank, w := range c.workers {
				if _, ended := ends[rank]; !ended && !w.live {
					ends[rank] = round
				}
			}
		}
		var total int64
		for rank, p := range c.Speeds(false) {
			if total += p.Samples; p.Samples < rows || math.Abs(float64(ends[rank]-ends[0])) > 3 {
				t.Errorf("%d epochs: worker %d did %d samples; they ended in rounds %v", epochs, rank, p.Samples, ends)
			}
		}
		if total != 4*epochs*rows || epochs == 10 && c.Quota(3) < 8*c.Quota(0) {
			t.Errorf("%d epochs: %d samples in all, as %+v", epochs, total, c.Speeds(false))
		}
	}
}

func TestAPlanOfLessThanOnePassGoesToTheFastWorkers(t *testing.T) {
	const planned = 100_000
	c := newCluster(sparkjob.BalanceAuto, 1, 2, 4, 8)
	for rank := range c.speeds {
		c.Observe(rank, sparkjob.Report{Planned: planned, Rows: 10 * planned}, 0)
	}
	c.run(30)
	if total := c.Quota(0) + c.Quota(1) + c.Quota(2) + c.Quota(3); total != 4*planned || c.Quota(3) < 8*c.Quota(0) {
		t.Errorf("%d samples in all, as %+v", total, c.Speeds(false))
	}
}

func TestNoReportOrMembershipYieldsAnInvalidBatch(t *testing.T) {
	timings := []float64{0, -1, math.NaN(), math.Inf(1), 1e-300, 1e-7, 1e5, 1e300, 0.01, 0.02, 0.1, 0.5}
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 3))
		s := sparkjob.DefaultSettings()
		s.Workers, s.BatchSize, s.Balance = 1+rng.IntN(5), []int{1, 2, 7, 32, 1000}[rng.IntN(5)], policies[seed%2]
		b := New(s, sparkjob.NewPacer(s, nil))
		for range 400 {
			switch rank := rng.IntN(s.Workers); rng.IntN(30) {
			case 0:
				b.Leave(rank)
			case 1, 2:
				b.Join(rank, rng.Int64N(1000), rng.IntN(2) == 0)
			case 3:
				b.Observe(rank, sparkjob.Report{TooLarge: rng.IntN(200) - 50, Batch: rng.IntN(99) - 9, Planned: rng.Int64N(1 << 40), Rows: rng.Int64N(500)}, 0)
			default:
				b.Observe(rank, sparkjob.Report{Steps: rng.Int64N(30), Samples: rng.Int64N(900), Batch: b.Batch(rank), StepSeconds: timings[rng.IntN(len(timings))]}, 0)
			}
			for _, p := range b.Speeds(false) {
				if p.Batch < min(s.BatchSize, leastBatch) || p.Batch > mostGrowth*s.BatchSize || b.Quota(p.Rank) < 0 || !(p.Speed >= 0 && p.Speed <= 5) {
					t.Fatalf("seed %d: %+v, with quota %d", seed, p, b.Quota(p.Rank))
				}
			}
		}
	}
}
