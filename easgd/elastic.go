package easgd

import "github.com/sparsewire/sparsewire/sparse"

// Elastic is the 2015 rule, which pulls a worker and the centre towards each other with the same force. At
// density 1 it is the paper's algorithm. Below, only the largest differences exert their force.
var Elastic = Rule{
	workerDense: newElasticWorker,
	centerDense: func(c *Center, ids []int) centerPart { return elasticCenter{newDenseCenter(c, ids)} },
}

// elasticGain is b times the number of workers: the paper's beta, at its value.
const elasticGain = 0.9

type elasticWorker struct {
	denseWorker
	a float32 // of the push in progress
}

func newElasticWorker(r *Replica, ids []int) workerPart {
	w := &elasticWorker{}
	w.denseWorker = newDenseWorker(r, ids, func(id int, q *sparse.Vector) { q.AddTo(r.x[id], -w.a) })
	return w
}

// push never takes a worker past the centre that comes to meet it. The only live worker's would,
// and the two would swing ever wider once its corrections came late.
func (w *elasticWorker) push(u Update, o PushOptions) (Update, error) {
	if o.Skip {
		return w.skip(u)
	}
	b := elasticGain * Origin{Workers: o.Workers}.share()
	w.a = float32(min(b, 1-b))
	q, err := w.encode(compressionAt(o.Density, w.weights))
	return append(u, q...), err
}

func (*elasticWorker) release(bool) {}

type elasticCenter struct{ denseCenter }

func (e elasticCenter) absorb(id int, q *sparse.Vector, from Origin) {
	q.AddTo(e.c[id], float32(elasticGain*from.share()))
}
