package easgd

import (
	"bytes"
	"sync"

	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	// maxLayers bounds how often a block appears in one update; see [sparse.Vector.Peel].
	maxLayers = 4
	// One threshold serves the whole shard, so tensors that move more get more of the bytes.
	// But a block that has had less than 1/starvation of its share, and is owed so many values
	// or all that it has, is pruned on its own the next time. Otherwise it might never be sent.
	starvation = 8
	// A block's own threshold comes from a sample so many times thinner than the shard's.
	coarseness = 8
)

// differ computes quantise(prune(x - r)), for a push and a publication alike.
//
// Each block is selected, quantised, coded and handed to sent while it is still in
// the cache, so the model is read from memory once.
type differ struct {
	*parallel
	weights int
	x, r    [][]float32
	locks   []sync.Mutex // one a block, held while x is read and during sent
	erase   bool         // x becomes zeros as it is read
	// sent learns what was sent of each block of weights, which may be nothing.
	sent func(id int, v *sparse.Vector)

	owed    []float32 // by block: its share of the values since it last had enough
	sampler pruning.Sampler
	pruned  appender // made once, so that a push allocates nothing

	// The call in progress.
	threshold pruning.Threshold
	compression
}

func newDiffer(blocks []Block, ids []int, x, r [][]float32, locks []sync.Mutex, erase bool, sent func(int, *sparse.Vector)) *differ {
	d := &differ{parallel: newParallel(blocks, ids), x: x, r: r, erase: erase, sent: sent, locks: locks, weights: countValues(blocks, ids)}
	d.owed, d.pruned = make([]float32, len(blocks)), d.appendPruned
	return d
}

// encode returns the weights' update, which is valid until the next call. It is for blocks without fragments.
func (d *differ) encode(c compression) (Update, error) {
	d.encodeFragment(0, c)
	return d.collect()
}

// encodeFragment prunes a fragment on a threshold of its own.
func (d *differ) encodeFragment(fragment int, c compression) {
	stripes, weights := d.stripesIn(fragment), 0
	for _, s := range stripes {
		weights += countValues(d.blocks, s.ids)
	}
	d.sampler.Reset(weights, c.density)
	for _, s := range stripes {
		for _, id := range s.ids {
			d.locks[id].Lock()
			d.sampler.Add(d.x[id], d.r[id])
			d.locks[id].Unlock()
		}
	}
	d.threshold, d.compression = d.sampler.Threshold(), c
	d.fillAll(stripes, d.pruned)
}

func (d *differ) appendPruned(run []byte, id int, ws *workspace) (_ []byte, err error) {
	floor := d.choose(id, ws)
	for layers, more := 0, true; more && layers < maxLayers; layers++ { // what is left after those waits
		v := &ws.v
		if more = d.quantizer == sparse.Sign && v.Peel(&ws.layer, floor); more {
			v = &ws.layer
		}
		if run, err = ws.encoder.Append(run, id, d.blocks[id].Len, v, d.quantizer); err != nil {
			return run, err
		}
		d.locks[id].Lock()
		d.sent(id, v)
		d.locks[id].Unlock()
	}
	return run, nil
}

// choose sets ws.v to the coordinates of one block that are to be sent, and returns the
// least magnitude that they may have.
func (d *differ) choose(id int, ws *workspace) float32 {
	d.locks[id].Lock()
	defer d.locks[id].Unlock()
	size := float32(len(d.x[id]))
	threshold, starved := d.threshold, d.owed[id] >= min(starvation, size)
	if starved {
		ws.sampler.Reset(coarseness*len(d.x[id]), max(d.density, min(0.99, float64(d.owed[id]/size))))
		ws.sampler.Add(d.x[id], d.r[id])
		threshold = ws.sampler.Threshold()
	}
	threshold.Select(&ws.v, d.x[id], d.r[id], d.erase)
	if d.owed[id] += float32(d.density) * size; starved || float32(starvation*len(ws.v.Values)) >= d.owed[id] {
		d.owed[id] = 0
	}
	return threshold.Floor()
}

// appendWhole appends to u the exact values of the blocks that values returns.
// It returns nil for a block to leave out.
func appendWhole(u Update, blocks []Block, ids []int, values func(id int) []float32) (Update, error) {
	return appendWholeAs(sparse.Exact, u, blocks, ids, values)
}

// appendWholeAs leaves in the values what was sent.
func appendWholeAs(q sparse.Quantizer, u Update, blocks []Block, ids []int, values func(id int) []float32) (_ Update, err error) {
	var encoder sparse.Encoder
	var run []byte
	for _, s := range stripesOf(blocks, ids) {
		run = run[:0]
		for _, id := range s.ids {
			v := sparse.Vector{Values: values(id)}
			if run, err = encoder.Append(run, id, len(v.Values), &v, q); err != nil {
				return nil, &BlockError{id, err}
			}
		}
		if len(run) > 0 {
			u = append(u, bytes.Clone(run))
		}
	}
	return u, nil
}
