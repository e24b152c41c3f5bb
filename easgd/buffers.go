package easgd

import (
	"maps"
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// bufferLifetime is for how many publications a worker's buffers count. Statistics
// describe the weights they were measured under, so those of a worker that left
// long ago would spoil the mean.
const bufferLifetime = 32

// workerBuffers are buffers, such as BatchNorm statistics. Each worker keeps its own, and takes the centre's
// only when it joins. The replica holds them as they last travelled.
type workerBuffers struct {
	*Replica
	ids []int
}

func newWorkerBuffers(r *Replica, ids []int) workerPart { return workerBuffers{r, ids} }

func (w workerBuffers) push(u Update, o PushOptions) (Update, error) {
	if !o.Buffers {
		return u, nil
	}
	return appendWhole(u, w.blocks, w.ids, func(id int) []float32 {
		if slices.Equal(w.x[id], w.r[id]) {
			return nil
		}
		copy(w.r[id], w.x[id])
		return w.r[id]
	})
}

func (w workerBuffers) receive(id int, body []byte, _ bool) error {
	return replay(new(sparse.Vector), w.r[id], body, true)
}

func (workerBuffers) release(bool) {}

// centerBuffers holds each worker's latest values, by block, and leaves the initial ones in c. A mean of values, unlike a sum of
// late differences, cannot make a variance negative. It is taken only when it is read, so a push costs the same however many
// workers there are.
type centerBuffers struct {
	*Center
	means []bufferMean
}

type bufferMean struct {
	samples map[int]bufferSample // by rank
	newest  uint64
	values  []float32 // nil once a sample has changed
}

// forget drops the samples that are over so many publications older than the newest.
func (m *bufferMean) forget(lifetime uint64) {
	maps.DeleteFunc(m.samples, func(_ int, s bufferSample) bool { return s.version+lifetime < m.newest })
}

type bufferSample struct {
	version uint64
	values  []float32
}

func newCenterBuffers(c *Center, _ []int) centerPart {
	return centerBuffers{c, make([]bufferMean, len(c.blocks))}
}

func (c centerBuffers) decode(v *sparse.Vector, id int, body []byte) error {
	return decode(v, body, c.blocks[id].Len, true)
}

func (c centerBuffers) absorb(id int, q *sparse.Vector, from Origin) {
	m := &c.means[id]
	if m.samples == nil {
		m.samples = map[int]bufferSample{}
	}
	m.newest, m.values = c.Version(), nil
	m.samples[from.Rank] = bufferSample{m.newest, append(m.samples[from.Rank].values[:0], q.Values...)}
}

func (centerBuffers) publish(PublishOptions) (Update, error) { return nil, nil }

func (c centerBuffers) read(dst []float32, id int) []float32 {
	m := &c.means[id]
	if m.samples == nil {
		return append(dst, c.c[id]...)
	}
	if m.values == nil {
		m.forget(bufferLifetime)
		sums := make([]float64, c.blocks[id].Len)
		for _, rank := range slices.Sorted(maps.Keys(m.samples)) {
			for i, x := range m.samples[rank].values {
				sums[i] += float64(x)
			}
		}
		for _, sum := range sums {
			m.values = append(m.values, float32(sum/float64(len(m.samples))))
		}
	}
	return append(dst, m.values...)
}
