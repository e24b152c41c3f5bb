package easgd

import (
	"runtime"
	"slices"
	"sort"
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
	filling      []stripe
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
	bands    []float32
	run      []byte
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

// stripesOf keeps fragments apart, and begins a stripe with a band unless that fits the one before.
func stripesOf(blocks []Block, ids []int) []stripe {
	var stripes []stripe
	size, fragment := stripeLen, 0
	for _, id := range ids {
		b := blocks[id]
		cost := max(b.Len, 64) // a block's header weighs something too
		if size+max(cost, b.Rows*b.Columns) > stripeLen || b.Fragment != fragment {
			stripes, size, fragment = append(stripes, stripe{}), 0, b.Fragment
		}
		last := &stripes[len(stripes)-1]
		last.ids, size = append(last.ids, id), size+cost
	}
	return stripes
}

func (c *parallel) stripesIn(fragment int) []stripe {
	from := func(fragment int) int {
		return sort.Search(len(c.stripes), func(i int) bool { return c.blocks[c.stripes[i].ids[0]].Fragment >= fragment })
	}
	return c.stripes[from(fragment):from(fragment+1)]
}

func newParallel(blocks []Block, ids []int) *parallel {
	c := &parallel{blocks: blocks, ids: ids, stripes: stripesOf(blocks, ids)}
	c.encodeStripe = func(i int, ws *workspace) { c.filling[i].fill(c.appendBlock, ws) }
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
	c.fillAll(c.stripes, f)
	return c.collect()
}

func (c *parallel) fillAll(stripes []stripe, f appender) {
	c.filling, c.appendBlock = stripes, f
	c.run(len(stripes), c.encodeStripe)
}

// collect returns what the stripes have been filled with since it was last called.
func (c *parallel) collect() (Update, error) {
	c.update = c.update[:0]
	for i, s := range c.stripes {
		if s.err != nil {
			return nil, s.err
		}
		if len(s.run) > 0 {
			c.update, c.stripes[i].run = append(c.update, s.run), s.run[:0]
		}
	}
	return c.update, nil
}

func (s *stripe) fill(f appender, ws *workspace) {
	ws.run = ws.run[:0]
	for _, id := range s.ids {
		if ws.run, s.err = f(ws.run, id, ws); s.err != nil {
			s.err = &BlockError{id, s.err}
			return
		}
	}
	if len(ws.run) > cap(s.run) { // sampling makes sizes vary by some percent
		s.run = make([]byte, 0, len(ws.run)+min(len(ws.run)/4, 16<<10))
	}
	s.run = append(s.run[:0], ws.run...)
}
