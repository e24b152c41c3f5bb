package easgd

import (
	"math"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/sparse"
)

// maxGain is what b times the number of followers tends to as they grow many.
const maxGain = 5

// fadingShare is the last part of a run, over which the gain falls to that of a mean.
const fadingShare = 0.25

// Follow is the rule under which workers hand over all that they send, and move with the centre.
var Follow = Rule{
	Follows: true, Rowwise: true, discounts: true,
	workerDense: newFollower,
	centerDense: func(c *Center, ids []int) centerPart { return newFollowCenter(c, ids, 1) },
}

// Average is plain model averaging: [Follow] without its gain, for pushes that are not pruned.
var Average = Rule{
	Follows:     true,
	workerDense: newFollower,
	centerDense: func(c *Center, ids []int) centerPart { return newFollowCenter(c, ids, 0) },
}

type follower struct {
	denseWorker
	unpublished unpublished
}

func newFollower(r *Replica, ids []int) workerPart {
	return &follower{denseWorker: newDenseWorker(r, ids, func(int, *sparse.Vector) {})}
}

func (w *follower) push(u Update, o PushOptions) (Update, error) {
	if o.Skip {
		return w.skip(u)
	}
	for _, run := range w.unpublished.runs {
		w.subtract(run) // sent already
	}
	c := compressionAt(o.Density, w.weights)
	if o.Last && c != lossless { // nothing comes after to carry the rest
		c = wholeMove
	}
	q, err := w.encode(c)
	if !o.Last {
		w.unpublished.add(q)
	}
	return append(u, q...), err
}

func (w *follower) release(inCenter bool) {
	if run := w.unpublished.pop(); inCenter {
		w.subtract(run)
	}
}

func (w *follower) subtract(run []byte) {
	_ = Update{run}.Each(len(w.blocks), func(id int, body []byte) error { // our own encoding
		err := sparse.Decode(&w.v, body, w.blocks[id].Len)
		w.v.AddTo(w.x[id], -1)
		return err
	})
}

type followCenter struct {
	denseCenter
	rule Rule
	// gains is 1 for a rule with a gain and 0 for one without. heat is what is left of that, as the bits of a float64.
	gains float64
	heat  *atomic.Uint64
}

func newFollowCenter(c *Center, ids []int, gains float64) centerPart {
	f := followCenter{newDenseCenter(c, ids), c.rule, gains, new(atomic.Uint64)}
	f.heat.Store(math.Float64bits(gains))
	return f
}

// publish lets the gain fade towards the end of a run, since it amplifies the workers' noise too.
func (f followCenter) publish(o PublishOptions) (Update, error) {
	f.heat.Store(math.Float64bits(f.gains * min(1, (1-o.Done)/fadingShare)))
	return f.denseCenter.publish(o)
}

// absorb gives a push more than its share of a mean. Followers learn from different rows,
// so much of what one finds is news to the others, and a mean would dilute it. A push that
// lags may repeat what has been published since, so it gets less of that gain. A [Rule.Stale] one gets less of its share too.
func (f followCenter) absorb(id int, q *sparse.Vector, from Origin) {
	heat, share := math.Float64frombits(f.heat.Load()), from.share()
	if !from.Last && f.rule.Stale(from.Lag) {
		share /= float64(from.Lag)
	}
	if from.Last || heat == 0 || from.Workers == 1 {
		q.AddTo(f.c[id], float32(share))
		return
	}
	n := float64(from.Workers)
	gain := maxGain * n / (n + maxGain - 1)
	addClipped(f.c[id], f.p[id], q, float32((1+heat*(gain-1)/(1+float64(from.Lag)))*share))
}

// addClipped adds b*q to c, but takes no coordinate past p + q, where the worker
// itself has arrived. So where workers agree the gain cannot overshoot, and where
// they differ it acts in full.
func addClipped(c, p []float32, q *sparse.Vector, b float32) {
	p = p[:len(c)]
	for j, x := range q.Values {
		i := j
		if len(q.Indices) > 0 {
			i = int(q.Indices[j])
		}
		// Flipping signs by their bit mirrors a negative x without a branch.
		sign := math.Float32bits(x) & (1 << 31)
		size := flip(x, sign)
		room := size - flip(c[i]-p[i], sign)
		// As integers, floats that are not negative keep their order and the rest lie below 0.
		step := max(0, min(int32(math.Float32bits(b*size)), int32(math.Float32bits(room))))
		c[i] += math.Float32frombits(uint32(step) | sign)
	}
}

func flip(x float32, sign uint32) float32 {
	return math.Float32frombits(math.Float32bits(x) ^ sign)
}
