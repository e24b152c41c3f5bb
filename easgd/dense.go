package easgd

import (
	"sync"

	"github.com/sparsewire/sparsewire/sparse"
)

// denseWorker is what the workers' ends of all rules have in common.
type denseWorker struct {
	*differ
	follows bool
	v       sparse.Vector
}

func newDenseWorker(r *Replica, ids []int, sent func(id int, q *sparse.Vector)) denseWorker {
	return denseWorker{differ: newDiffer(r.blocks, ids, r.x, r.r, make([]sync.Mutex, len(r.blocks)), true, sent), follows: r.rule.Follows}
}

func (w *denseWorker) inFragments() bool { return w.blocks[w.ids[0]].Fragment > 0 }

// skip leaves a correction of zero.
func (w *denseWorker) skip(u Update) (Update, error) {
	for _, id := range w.ids {
		if !w.inFragments() {
			clear(w.x[id])
		}
	}
	return u, nil
}

func (w *denseWorker) receive(id int, body []byte, snapshot bool) error {
	if err := replay(&w.v, w.r[id], body, snapshot); err != nil {
		return err
	}
	if w.follows && !w.inFragments() {
		w.v.AddTo(w.x[id], 1)
	}
	return nil
}

// replay applies one block of a publication or of a snapshot to a replica, and sets d to its move.
func replay(d *sparse.Vector, replica []float32, body []byte, snapshot bool) error {
	if err := decode(d, body, len(replica), snapshot); err != nil {
		return err
	}
	if !snapshot {
		d.AddTo(replica, 1)
		return nil
	}
	for i, p := range d.Values {
		d.Values[i], replica[i] = p-replica[i], p
	}
	return nil
}

// denseCenter is what the servers' ends of all rules have in common.
type denseCenter struct {
	*differ
	c, p [][]float32
}

func newDenseCenter(c *Center, ids []int) denseCenter {
	return denseCenter{newDiffer(c.blocks, ids, c.c, c.p, c.locks, false, func(id int, d *sparse.Vector) { d.AddTo(c.p[id], 1) }), c.c, c.p}
}

func (c denseCenter) decode(v *sparse.Vector, id int, body []byte) error {
	return sparse.Decode(v, body, c.blocks[id].Len)
}

func (c denseCenter) read(dst []float32, id int) []float32 { return append(dst, c.c[id]...) }

func (c denseCenter) publish(o PublishOptions) (Update, error) {
	// It stays below 1 if the pushes' density does, because 1 also means float32.
	return c.encode(compressionAt(max(o.Density, min(0.99, downPerUp*o.Density)), c.weights))
}
