package easgd

import (
	"bytes"
	"errors"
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
	blocks  []Block
	initial string
	pushes  sync.Pool // of *Push

	locks   []sync.Mutex // guard c and buffers, block by block
	c       [][]float32
	buffers []bufferMean

	publishing sync.Mutex  // guards what follows; taken before any block's lock
	p          [][]float32 // written under the block's lock too, so either lock allows reading
	differ     *differ
	log        publicationLog
	snapshot   Update // of the current version, once someone has needed it
	version    atomic.Uint64
}

// NewCenter starts from values, the blocks one after another, and keeps the slice.
func NewCenter(rule Rule, blocks []Block, values []float32) (*Center, error) {
	c := &Center{rule: rule, blocks: blocks, c: split(values, blocks), buffers: make([]bufferMean, len(blocks))}
	if err := checkFinite(c.c); err != nil {
		return nil, err
	}
	c.p, c.initial = clone(c.c), digest(c.c)
	c.differ = newDiffer(blocks, c.c, c.p, false, func(id int, d *sparse.Vector) { d.AddTo(c.p[id], 1) })
	c.locks = c.differ.locks
	c.log.limit = 2 * countWeights(blocks) // half of what a snapshot costs
	c.pushes.New = func() any { return &Push{vectors: make([]sparse.Vector, len(blocks))} }
	return c, nil
}

// InitialDigest identifies the values at version 0. A worker whose own have the
// same digest needs no snapshot.
func (c *Center) InitialDigest() string { return c.initial }

// Version counts the publications.
func (c *Center) Version() uint64 { return c.version.Load() }

// Push is a worker's update, decoded and found valid.
type Push struct {
	vectors []sparse.Vector // by block; empty where nothing was sent
}

// Decode checks all of a push, so that a bad one changes nothing.
func (c *Center) Decode(u Update) (*Push, error) {
	push := c.pushes.Get().(*Push)
	for id := range push.vectors {
		push.vectors[id].Reset()
	}
	err := u.Each(len(c.blocks), func(id int, body []byte) error {
		if len(push.vectors[id].Values) > 0 {
			return errors.New("it appears twice in one push")
		}
		return decode(&push.vectors[id], body, c.blocks[id].Len, c.blocks[id].Buffer)
	})
	if err != nil {
		return nil, err
	}
	return push, nil
}

// Apply adds b*q to the centre, and uses up push.
func (c *Center) Apply(push *Push, from Origin) {
	b, amplified := c.rule.rate(from)
	for id := range push.vectors {
		q := &push.vectors[id]
		if len(q.Values) == 0 {
			continue
		}
		c.locks[id].Lock()
		switch {
		case c.blocks[id].Buffer:
			c.buffers[id].update(c.c[id], from.Rank, q.Values, c.Version())
		case amplified:
			addClipped(c.c[id], c.p[id], q, b)
		default:
			q.AddTo(c.c[id], b)
		}
		c.locks[id].Unlock()
	}
	c.pushes.Put(push)
}

// Publish moves p towards c and logs the move. It fails if the centre has
// diverged beyond [sparse.MaxMagnitude], and is then of no further use.
func (c *Center) Publish() error {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	d, err := c.differ.encode(compressionAt(c.rule.Down, countWeights(c.blocks)))
	if err != nil {
		return err
	}
	d = slices.Clone(d)
	for i := range d {
		d[i] = bytes.Clone(d[i])
	}
	c.log.append(d)
	c.snapshot = nil
	c.version.Add(1)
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
	c.publishing.Lock()
	now := c.Version()
	u, ok := c.log.last(now - version)
	c.publishing.Unlock()
	if !ok {
		return c.Snapshot()
	}
	return CatchUp{Update: u, Version: now}, nil
}

// Snapshot returns the published weights whole.
func (c *Center) Snapshot() (_ CatchUp, err error) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.snapshot == nil {
		c.snapshot, err = appendWhole(nil, c.differ.stripes, func(id int) []float32 {
			if c.blocks[id].Buffer {
				return nil
			}
			return c.p[id]
		})
	}
	return CatchUp{Update: c.snapshot, Version: c.Version(), Snapshot: true}, err
}

// Buffers returns the centre's buffers for a worker that joins: all of them, or
// only those that have left their initial values.
func (c *Center) Buffers(all bool) (Update, error) {
	return appendWhole(nil, c.differ.stripes, func(id int) []float32 {
		c.locks[id].Lock()
		defer c.locks[id].Unlock()
		if c.blocks[id].Buffer && (all || len(c.buffers[id]) > 0) {
			return slices.Clone(c.c[id])
		}
		return nil
	})
}

// AppendBlock appends the centre's values of one block to dst.
func (c *Center) AppendBlock(dst []float32, id int) []float32 {
	c.locks[id].Lock()
	defer c.locks[id].Unlock()
	return append(dst, c.c[id]...)
}
