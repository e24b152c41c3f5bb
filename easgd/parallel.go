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

// parallel shares work on some blocks out over the cores, and reuses all its buffers.
type parallel struct {
	blocks  []Block
	ids     []int
	stripes []stripe
	cores   []func() // one a core
	update  Update

	// The call in progress.
	task         func(i int, ws *workspace)
	tasks        int
	taken        atomic.Int32
	running      sync.WaitGroup
	appendBlock  appender
	encodeStripe func(i int, ws *workspace) // made once, so that a push allocates nothing
}

// appender encodes one block of weights.
type appender func(run []byte, id int, ws *workspace) ([]byte, error)

// workspace is what one core works with.
type workspace struct {
	encoder  sparse.Encoder
	sampler  pruning.Sampler
	whitener pruning.Whitener
	v, layer sparse.Vector
}

// values returns room for n, with any contents.
func (ws *workspace) values(n int) []float32 {
	ws.v.Indices, ws.v.Values = ws.v.Indices[:0], slices.Grow(ws.v.Values[:0], n)[:n]
	return ws.v.Values
}

// stripe is the blocks of one run, and their encoding.
type stripe struct {
	ids []int
	run []byte
	err error
}

func stripesOf(blocks []Block, ids []int) []stripe {
	var stripes []stripe
	size := stripeLen
	for _, id := range ids {
		cost := max(blocks[id].Len, 64) // a block's header weighs something too
		if size += cost; size > stripeLen {
			stripes, size = append(stripes, stripe{}), cost
		}
		last := &stripes[len(stripes)-1]
		last.ids = append(last.ids, id)
	}
	return stripes
}

func newParallel(blocks []Block, ids []int) *parallel {
	c := &parallel{blocks: blocks, ids: ids, stripes: stripesOf(blocks, ids)}
	c.encodeStripe = func(i int, ws *workspace) { c.stripes[i].err = c.fill(&c.stripes[i], ws) }
	for range max(1, min(runtime.GOMAXPROCS(0), len(c.stripes))) {
		var own workspace
		c.cores = append(c.cores, func() {
			defer c.running.Done()
			for i := int(c.taken.Add(1)); i <= c.tasks; i = int(c.taken.Add(1)) {
				c.task(i-1, &own)
			}
		})
	}
	return c
}

// run calls task for each i below n, and waits for all.
func (c *parallel) run(n int, task func(i int, ws *workspace)) {
	c.task, c.tasks = task, n
	c.taken.Store(0)
	c.running.Add(len(c.cores))
	for _, core := range c.cores[1:] {
		go core()
	}
	c.cores[0]()
	c.running.Wait()
}

// gather returns the update that f makes of the weights. It is valid until the next call.
func (c *parallel) gather(f appender) (Update, error) {
	c.appendBlock = f
	c.run(len(c.stripes), c.encodeStripe)
	c.update = c.update[:0]
	for _, s := range c.stripes {
		if s.err != nil {
			return nil, s.err
		}
		if len(s.run) > 0 {
			c.update = append(c.update, s.run)
		}
	}
	return c.update, nil
}

func (c *parallel) fill(s *stripe, ws *workspace) (err error) {
	s.run = s.run[:0]
	room := cap(s.run)
	for _, id := range s.ids {
		if s.run, err = c.appendBlock(s.run, id, ws); err != nil {
			return &BlockError{id, err}
		}
	}
	if cap(s.run) != room { // sampling makes sizes vary by some percent
		s.run = slices.Grow(s.run, len(s.run)/4)
	}
	return nil
}
