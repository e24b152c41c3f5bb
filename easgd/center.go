package easgd

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/sparse"
)

// Center is a server's side of one shard. It is safe for concurrent use.
//
// Each block of c has its own lock, so pushes are applied side by side and while
// a publication is made. One that a publication catches halfway loses nothing:
// the rest stays in c - p.
type Center struct {
	rule    Rule
	merger  merger
	tables  *serverTables
	blocks  []Block
	initial string
	lone    bool

	locks   []sync.Mutex // guard c and buffers, block by block
	c       [][]float32
	buffers []bufferMean

	publishing sync.Mutex  // guards what follows; taken before any block's lock
	p          [][]float32 // written under the block's lock too, so either lock allows reading
	differ     *differ
	snapshot   Update // of the current version, once someone has needed it

	logging sync.Mutex // guards what follows; taken last, and never held for long
	log     publicationLog
	version atomic.Uint64
	// A replica at version alias holds the values of version base; see Rebase.
	alias, base uint64
}

// NewCenter starts from values, the blocks one after another, and keeps the slice.
func NewCenter(rule Rule, blocks []Block, values []float32) (*Center, error) {
	c := &Center{rule: rule, blocks: blocks, c: split(values, blocks), buffers: make([]bufferMean, len(blocks))}
	if err := checkFinite(c.c); err != nil {
		return nil, err
	}
	if c.p, c.initial = c.c, digest(c.c); !rule.Lone {
		c.p = clone(c.c)
	}
	c.differ = newDiffer(blocks, c.c, c.p, false, func(id int, d *sparse.Vector) { d.AddTo(c.p[id], 1) })
	c.lone = rule.Lone
	c.locks, c.merger = c.differ.locks, rule.law().merger(c)
	c.tables = newServerTables(c)
	c.log.limit = countWeights(blocks) // a quarter of what a snapshot costs
	return c, nil
}

// InitialDigest identifies the values at version 0. A worker whose own have the
// same digest needs no snapshot.
func (c *Center) InitialDigest() string { return c.initial }

// Version counts the publications.
func (c *Center) Version() uint64 { return c.version.Load() }

// Apply adds b*q to the centre.
func (c *Center) Apply(push Push, from Origin) {
	if c.lone {
		c.applyLone(push, from)
		return
	}
	for _, p := range push.decays {
		c.tables.absorbDecay(p.id, sparse.Decay(p.body), from)
	}
	c.each(push, func(id int, q *sparse.Vector) {
		switch b := c.blocks[id]; {
		case b.Buffer:
			c.buffers[id].update(from.Rank, q.Values, c.Version())
		case b.Width > 0:
			c.tables.absorb(id, q, from)
		default:
			c.merger.absorb(id, q, from)
		}
	})
}

// sizeSamples is about how many weights Size looks at.
const sizeSamples = 4096

// Size estimates the root mean square of the centre's weights.
func (c *Center) Size() float64 {
	var squares, n float64
	stride, next := countWeights(c.blocks)/sizeSamples|1, 0
	for id, b := range c.blocks {
		if b.Buffer {
			continue
		}
		c.locks[id].Lock()
		for ; next < b.Len; next += stride {
			squares, n = squares+float64(c.c[id][next])*float64(c.c[id][next]), n+1
		}
		c.locks[id].Unlock()
		next -= b.Len
	}
	return math.Sqrt(squares / max(1, n))
}

// SetDensity changes the share of the weights that later publications carry.
func (c *Center) SetDensity(down float64) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.rule.Down = down
}

// Publish moves p towards c and logs the move. It fails if the centre has
// diverged beyond [sparse.MaxMagnitude], and is then of no further use.
func (c *Center) Publish() error {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	d, err := c.merger.publish()
	if err != nil {
		return err
	}
	rows, err := c.tables.publish()
	if err != nil {
		return err
	}
	d = slices.Concat(d, rows)
	for i := range d {
		d[i] = bytes.Clone(d[i])
	}
	c.snapshot = nil
	c.logging.Lock()
	defer c.logging.Unlock()
	c.log.append(d)
	c.version.Add(1)
	return nil
}

// Rebase has a centre that was read from a checkpoint go on from a version far
// beyond any that it gave out before, so that no number stands for two contents.
// It must come before any push. If replica is not nil, it is a worker's [Replica.Snapshot]
// at version from, and replaces the weights.
func (c *Center) Rebase(version uint64, replica Update, from uint64) error {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	alias := version
	if replica != nil {
		push, err := c.check(replica, true)
		if err != nil {
			return err
		}
		for id, b := range c.blocks {
			if !b.Buffer && !push.has[id] {
				return &BlockError{id, errors.New("it is missing from the replica")}
			}
		}
		c.each(push, func(id int, v *sparse.Vector) {
			copy(c.c[id], v.Values)
			copy(c.p[id], v.Values)
		})
		alias = from
	}
	c.logging.Lock()
	defer c.logging.Unlock()
	c.alias, c.base, c.snapshot = alias, version, nil
	c.version.Store(version)
	return nil
}

// CatchUp brings a replica to a version. It is shared and must not be changed.
type CatchUp struct {
	Update   Update
	Version  uint64
	Snapshot bool // Update holds values, not publications
}

// Since returns what a replica at version lacks: the publications after it, or a
// snapshot if the log no longer reaches that far back.
func (c *Center) Since(version uint64) (CatchUp, error) {
	if catchUp, ok := c.Logged(version); ok {
		return catchUp, nil
	}
	return c.Snapshot()
}

// Logged returns the publications after a version, if the log reaches that far back.
// It waits for no arithmetic.
func (c *Center) Logged(version uint64) (CatchUp, bool) {
	c.logging.Lock()
	defer c.logging.Unlock()
	if version == c.alias {
		version = c.base
	}
	now := c.Version()
	u, ok := c.log.last(now - version)
	return CatchUp{Update: u, Version: now}, ok
}

// Snapshot returns the published weights whole.
func (c *Center) Snapshot() (_ CatchUp, err error) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.snapshot == nil {
		c.snapshot, err = c.differ.whole()
	}
	return CatchUp{Update: c.snapshot, Version: c.Version(), Snapshot: true}, err
}

// Buffers returns the centre's buffers for a worker that joins: all of them, or
// only those that have left their initial values.
func (c *Center) Buffers(all bool) (Update, error) {
	return appendWhole(nil, c.differ.stripes, func(id int) []float32 {
		c.locks[id].Lock()
		defer c.locks[id].Unlock()
		if c.blocks[id].Buffer && (all || len(c.buffers[id].samples) > 0) {
			c.buffers[id].refresh(c.c[id])
			return slices.Clone(c.c[id])
		}
		return nil
	})
}

// AppendBlock appends the centre's values of one block to dst.
func (c *Center) AppendBlock(dst []float32, id int) []float32 {
	c.locks[id].Lock()
	defer c.locks[id].Unlock()
	c.buffers[id].refresh(c.c[id])
	dst = append(dst, c.c[id]...)
	if share := c.tables.decays[id]; share > 0 {
		addDecay(dst[len(dst)-len(c.c[id]):], c.p[id], share)
	}
	return dst
}
