package easgd

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

// stripeLen is the most values in one run of an update: 1 MiB when dense.
const stripeLen = 1 << 18

// differ computes quantise(prune(x - r)), for a push and a publication alike.
//
// Each block is selected, quantised, coded and handed to sent while it is still in
// the cache, so the model is read from memory once. Stripes of blocks are shared
// out over the cores, and all buffers are reused.
type differ struct {
	blocks []Block
	x, r   [][]float32
	locks  []sync.Mutex // one a block, held while x is read and during sent
	erase  bool         // x becomes zeros as it is read
	// sent learns what was sent of each block of weights, which may be nothing.
	sent func(id int, v *sparse.Vector)

	stripes []stripe
	lanes   []func() // one a core
	sampler pruning.Sampler
	update  Update

	// The call in progress.
	threshold pruning.Threshold
	quantizer sparse.Quantizer
	taken     atomic.Int32 // stripes
	running   sync.WaitGroup
}

// stripe is the blocks from first up to end, and their encoding.
type stripe struct {
	first, end int
	run        []byte
	err        error
}

func stripesOf(blocks []Block) []stripe {
	var stripes []stripe
	size := stripeLen
	for id, b := range blocks {
		cost := max(b.Len, 64) // a block's header weighs something too
		if size += cost; size > stripeLen {
			stripes, size = append(stripes, stripe{first: id}), cost
		}
		stripes[len(stripes)-1].end = id + 1
	}
	return stripes
}

func newDiffer(blocks []Block, x, r [][]float32, erase bool, sent func(int, *sparse.Vector)) *differ {
	d := &differ{blocks: blocks, x: x, r: r, erase: erase, sent: sent, locks: make([]sync.Mutex, len(blocks)), stripes: stripesOf(blocks)}
	for range max(1, min(runtime.GOMAXPROCS(0), len(d.stripes))) {
		var encoder sparse.Encoder
		var v sparse.Vector
		d.lanes = append(d.lanes, func() {
			defer d.running.Done()
			for i := int(d.taken.Add(1)); i <= len(d.stripes); i = int(d.taken.Add(1)) {
				s := &d.stripes[i-1]
				s.err = d.encodeStripe(s, &encoder, &v)
			}
		})
	}
	return d
}

// encode returns the weights' update, which is valid until the next call.
func (d *differ) encode(c compression) (Update, error) {
	d.sampler.Reset(countWeights(d.blocks), c.density)
	for id, b := range d.blocks {
		if !b.Buffer {
			d.locks[id].Lock()
			d.sampler.Add(d.x[id], d.r[id])
			d.locks[id].Unlock()
		}
	}
	d.threshold, d.quantizer = d.sampler.Threshold(), c.quantizer

	d.taken.Store(0)
	d.running.Add(len(d.lanes))
	for _, lane := range d.lanes[1:] {
		go lane()
	}
	d.lanes[0]()
	d.running.Wait()

	d.update = d.update[:0]
	for _, s := range d.stripes {
		if s.err != nil {
			return nil, s.err
		}
		if len(s.run) > 0 {
			d.update = append(d.update, s.run)
		}
	}
	return d.update, nil
}

func (d *differ) encodeStripe(s *stripe, encoder *sparse.Encoder, v *sparse.Vector) (err error) {
	s.run = s.run[:0]
	room := cap(s.run)
	for id := s.first; id < s.end; id++ {
		if d.blocks[id].Buffer {
			continue
		}
		d.locks[id].Lock()
		d.threshold.Select(v, d.x[id], d.r[id], d.erase)
		d.locks[id].Unlock()
		if s.run, err = encoder.Append(s.run, id, d.blocks[id].Len, v, d.quantizer); err != nil {
			return &BlockError{id, err}
		}
		d.locks[id].Lock()
		d.sent(id, v)
		d.locks[id].Unlock()
	}
	if cap(s.run) != room { // sampling makes sizes vary by some percent
		s.run = slices.Grow(s.run, len(s.run)/4)
	}
	return nil
}

// whole returns r's weights exactly.
func (d *differ) whole() (Update, error) {
	return appendWhole(nil, d.stripes, func(id int) []float32 {
		if d.blocks[id].Buffer {
			return nil
		}
		return d.r[id]
	})
}

// appendWhole appends to u the exact values of the blocks that values returns.
// It returns nil for a block to leave out.
func appendWhole(u Update, stripes []stripe, values func(id int) []float32) (_ Update, err error) {
	var encoder sparse.Encoder
	for _, s := range stripes {
		var run []byte
		for id := s.first; id < s.end; id++ {
			v := sparse.Vector{Values: values(id)}
			if run, err = encoder.Append(run, id, len(v.Values), &v, sparse.Exact); err != nil {
				return nil, &BlockError{id, err}
			}
		}
		if len(run) > 0 {
			u = append(u, run)
		}
	}
	return u, nil
}
