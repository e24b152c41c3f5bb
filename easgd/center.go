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
	blocks  []Block
	kinds   kinds
	parts   parts[centerPart]
	initial string

	locks []sync.Mutex // guard c and the parts, block by block
	// c is the same memory as p under a rule that Copies, for the dense weights under one with Rounds, and for tables.
	c [][]float32

	publishing   sync.Mutex  // guards what follows; taken before any block's lock
	p            [][]float32 // written under the block's lock too, so either lock allows reading
	snapshot     Update      // of the current version, once someone has needed it
	disagreement float64

	logging sync.Mutex // guards what follows; taken last, and never held for long
	log     publicationLog
	version atomic.Uint64
	// A replica at version alias holds the values of version base; see Rebase.
	alias, base uint64
}

// NewCenter starts from values, the blocks one after another, and keeps the slice.
func NewCenter(rule Rule, blocks []Block, values []float32) (*Center, error) {
	c := &Center{rule: rule, blocks: blocks, kinds: partition(blocks), c: split(values, blocks), locks: make([]sync.Mutex, len(blocks))}
	if err := checkFinite(c.c); err != nil {
		return nil, err
	}
	c.p, c.initial = slices.Clone(c.c), digest(c.c)
	for id, b := range blocks {
		if _, dense := slices.BinarySearch(c.kinds.dense, id); !rule.Copies && b.Width == 0 && (!rule.Rounds || !dense) {
			c.p[id] = slices.Clone(c.c[id])
		}
	}
	c.parts.byBlock = make([]centerPart, len(blocks))
	addPart(&c.parts, c, c.kinds.dense, rule.centerDense)
	addPart(&c.parts, c, c.kinds.tables, newCenterTables)
	addPart(&c.parts, c, c.kinds.buffers, newCenterBuffers)
	addPart(&c.parts, c, c.kinds.shared, newCenterShared)
	c.log.limit = countValues(blocks, c.kinds.weights()) // a quarter of what a snapshot costs
	return c, nil
}

// InitialDigest identifies the values at version 0. A worker whose own have the
// same digest needs no snapshot.
func (c *Center) InitialDigest() string { return c.initial }

// Version counts the publications.
func (c *Center) Version() uint64 { return c.version.Load() }

// Apply adds b*q to the centre.
func (c *Center) Apply(push Push, from Origin) {
	if c.rule.Copies { // c and p are the same memory
		c.publishing.Lock()
		defer c.publishing.Unlock()
		c.snapshot = nil
	}
	v := scratch.Get().(*sparse.Vector)
	defer scratch.Put(v)
	for _, b := range push {
		if part := c.parts.byBlock[b.id]; part.decode(v, b.id, b.body) == nil { // as it was in Check
			c.locks[b.id].Lock()
			part.absorb(b.id, v, from)
			c.locks[b.id].Unlock()
		}
	}
}

// sizeSamples is about how many weights Size looks at.
const sizeSamples = 4096

// Size estimates the root mean square of the centre's weights.
func (c *Center) Size() float64 {
	var squares, n float64
	weights := c.kinds.weights()
	stride, next := countValues(c.blocks, weights)/sizeSamples|1, 0
	for _, id := range weights {
		b := c.blocks[id]
		c.locks[id].Lock()
		for merger, merged := c.parts.byBlock[id].(*roundMerger); next < b.Len; next += stride {
			value := c.c[id][next]
			if merged {
				value = merger.at(id, next)
			}
			squares, n = squares+float64(value)*float64(value), n+1
		}
		c.locks[id].Unlock()
		next -= b.Len
	}
	return math.Sqrt(squares / max(1, n))
}

// PublishOptions say where the job stands at a publication.
type PublishOptions struct {
	// Density is that of the pushes.
	Density float64
	// Done is the share of the run that is over, or 0 if its length is unknown.
	Done float64
}

// Publish moves p towards c and logs the move. It fails if the centre has
// diverged beyond [sparse.MaxMagnitude], and is then of no further use.
func (c *Center) Publish(o PublishOptions) error {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	var d Update
	for _, part := range c.parts.all {
		runs, err := part.publish(o)
		if err != nil {
			return err
		}
		for _, run := range runs {
			d = append(d, bytes.Clone(run))
		}
	}
	c.snapshot = nil
	c.logging.Lock()
	defer c.logging.Unlock()
	c.log.append(d)
	c.version.Add(1)
	return nil
}

// Disagreement returns the mean factor by which the latest publication scaled the workers' mean up because they
// had found different things. It is 1 under a rule without Rounds, and for a linear model.
func (c *Center) Disagreement() float64 {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	return max(1, c.disagreement)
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
		if err := c.adopt(replica); err != nil {
			return err
		}
		alias = from
	}
	c.logging.Lock()
	defer c.logging.Unlock()
	c.alias, c.base, c.snapshot = alias, version, nil
	c.version.Store(version)
	return nil
}

// adopt reads a replica twice, so that a bad one changes nothing.
func (c *Center) adopt(replica Update) error {
	var v sparse.Vector
	has := make([]bool, len(c.blocks))
	err := replica.Each(len(c.blocks), func(id int, body []byte) error {
		if has[id] = true; c.blocks[id].Width > 0 {
			return errTable
		}
		return decode(&v, body, c.blocks[id].Len, true)
	})
	if err != nil {
		return err
	}
	for _, id := range c.kinds.dense {
		if !has[id] {
			return &BlockError{id, errors.New("it is missing from the replica")}
		}
	}
	return replica.Each(len(c.blocks), func(id int, body []byte) error {
		c.locks[id].Lock()
		defer c.locks[id].Unlock()
		err := sparse.Decode(&v, body, c.blocks[id].Len)
		copy(c.c[id], v.Values)
		copy(c.p[id], v.Values)
		return err
	})
}

// CatchUp brings a replica to a version. It is shared and must not be changed.
type CatchUp struct {
	Update   Update
	Version  uint64
	Snapshot bool // Update holds values, not publications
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

// RoundsSnapshots reports whether a [Center] of these blocks rounds the dense weights in its snapshots. That halves what a
// worker downloads, and leaves each weight of its replica off by up to 1/4096 for good, which a rule with Rounds bears.
func (r Rule) RoundsSnapshots(blocks []Block) bool {
	return r.Rounds && countValues(blocks, partition(blocks).dense) >= leastRounded
}

// leastRounded is the fewest weights for which that saves megabytes.
const leastRounded = 1 << 21

// Snapshot returns the published weights whole.
func (c *Center) Snapshot() (_ CatchUp, err error) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.snapshot == nil {
		dense, block := sparse.Exact, []float32{}
		if c.rule.RoundsSnapshots(c.blocks) {
			dense = sparse.Rounded
		}
		copied := func(id int) []float32 { block = append(block[:0], c.p[id]...); return block }
		if c.snapshot, err = appendWholeAs(dense, nil, c.blocks, c.kinds.dense, copied); err == nil {
			c.snapshot, err = appendWhole(c.snapshot, c.blocks, c.kinds.tables, copied)
		}
	}
	return CatchUp{Update: c.snapshot, Version: c.Version(), Snapshot: true}, err
}

// Buffers returns the centre's buffers for a worker that joins: all of them, or
// only those that have left their initial values.
func (c *Center) Buffers(all bool) (Update, error) {
	return appendWhole(nil, c.blocks, c.kinds.untrained(), func(id int) []float32 {
		if values := c.AppendBlock(nil, id); all || !slices.Equal(values, c.c[id]) {
			return values
		}
		return nil
	})
}

// AppendBlock appends the centre's values of one block to dst.
func (c *Center) AppendBlock(dst []float32, id int) []float32 {
	c.locks[id].Lock()
	defer c.locks[id].Unlock()
	return c.parts.byBlock[id].read(dst, id)
}
