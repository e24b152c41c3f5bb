package easgd

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// Shared buffers are those that a model learns through, such as a moving-average codebook. Left alone, each worker's
// would drift its own way, and their mean would fit none. So, as under PyTorch's DDP, all workers take those of one, the
// leader. The centre still holds the workers' mean, which then spans only what they have learnt since.

// sharedLifetime is for how many publications a worker's shared buffers count, and a silent leader leads.
const sharedLifetime = 8

// workerShared is a worker's end of shared buffers.
type workerShared struct {
	*Replica
	ids []int
	// stale says by block that the server's sample of this worker is from before it took the leader's values.
	stale []bool
}

func newWorkerShared(r *Replica, ids []int) workerPart {
	return workerShared{r, ids, make([]bool, len(r.blocks))}
}

func (w workerShared) push(u Update, o PushOptions) (Update, error) {
	if !o.Buffers && !o.Shared {
		return u, nil
	}
	return appendWhole(u, w.blocks, w.ids, func(id int) []float32 {
		if !w.stale[id] && slices.Equal(w.x[id], w.r[id]) {
			return nil
		}
		w.stale[id] = false
		copy(w.r[id], w.x[id])
		return w.r[id]
	})
}

func (w workerShared) receive(id int, body []byte, _ bool) error {
	var v sparse.Vector
	if err := decode(&v, body, w.blocks[id].Len, true); err != nil {
		return err
	}
	if !slices.Equal(v.Values, w.r[id]) { // the leader keeps what it has learnt since
		copy(w.r[id], v.Values)
		copy(w.x[id], v.Values)
		w.stale[id], w.adopted = true, true
	}
	return nil
}

func (workerShared) release(bool) {}

// centerShared is a server's end of shared buffers.
type centerShared struct {
	centerBuffers
	ids     []int
	leaders []leader // by block
	told    [][]told // by block, the latest publications
}

// told are a leader's values as they were published.
type told struct {
	rank   int
	digest string
}

// leader is the lowest rank that has lately pushed a block.
type leader struct {
	rank  int
	until uint64 // the version at which it gives way to any other
	news  bool   // its values are not published yet
}

func newCenterShared(c *Center, ids []int) centerPart {
	return centerShared{centerBuffers{c, make([]bufferMean, len(c.blocks))}, ids, make([]leader, len(c.blocks)), make([][]told, len(c.blocks))}
}

// echoes reports whether a worker only returns what it took from another, whose own sample is as new or newer.
func (c centerShared) echoes(id int, values []float32, rank int) bool {
	if l := c.leaders[id]; l.rank == rank && l.until > 0 {
		return false
	}
	own := digest([][]float32{values})
	return slices.ContainsFunc(c.told[id], func(t told) bool {
		_, counts := c.means[id].samples[t.rank]
		return counts && t.rank != rank && t.digest == own
	})
}

func (c centerShared) absorb(id int, q *sparse.Vector, from Origin) {
	if m := &c.means[id]; c.echoes(id, q.Values, from.Rank) {
		delete(m.samples, from.Rank)
		m.values = nil
		return
	}
	c.centerBuffers.absorb(id, q, from)
	switch l := &c.leaders[id]; {
	case from.Last && from.Rank == l.rank:
		*l = leader{}
	case !from.Last && (from.Rank <= l.rank || c.Version() >= l.until):
		*l = leader{from.Rank, c.Version() + sharedLifetime, true}
	}
}

func (c centerShared) publish(PublishOptions) (Update, error) {
	return appendWhole(nil, c.blocks, c.ids, func(id int) []float32 {
		c.locks[id].Lock()
		defer c.locks[id].Unlock()
		l, m := &c.leaders[id], &c.means[id]
		if !l.news {
			return nil
		}
		m.forget(sharedLifetime)
		l.news, m.values = false, nil
		values, before := slices.Clone(m.samples[l.rank].values), c.told[id]
		c.told[id] = append(before[max(0, len(before)+1-bufferLifetime):], told{l.rank, digest([][]float32{values})})
		return values
	})
}
