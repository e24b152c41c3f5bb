package easgd

import "github.com/sparsewire/sparsewire/sparse"

// Lone is the rule of a job with one worker, which has nobody to learn from. Its weights are
// never corrected and nothing is published. The centre is a copy that trails them:
//
//	worker  q = quantise(prune(x - r))    r += q    Replica.Push
//	server                                c += q    Center.Apply
//
// Where the copy must be exact, the worker sends the values in which x differs from r; see [Replica.PushValues].
func Lone(density float64) Rule { return Rule{Follow: true, Lone: true, Up: density} }

type lone struct{}

func (lone) follows() bool { return true }

func (lone) sender(r *Replica) sender {
	r.differ.sent = func(id int, q *sparse.Vector) { q.AddTo(r.r[id], 1) }
	return loneSender{r}
}

func (lone) merger(c *Center) merger { return loneMerger{c} }

type loneSender struct{ *Replica }

func (s loneSender) push(int, bool) (Update, error) {
	return s.differ.encode(compressionAt(s.rule.Up, countRuled(s.blocks)))
}

func (loneSender) giveUp(heldPush) {}

// Unpruned reports whether a push would carry every weight as float32 anyway.
func (r *Replica) Unpruned() bool {
	return countRuled(r.blocks) == countWeights(r.blocks) && compressionAt(r.rule.Up, countRuled(r.blocks)) == lossless
}

// PushValues stands in for Push under [Lone]. It encodes the weights in x that the centre lacks, as they
// are, and leaves a correction of zero. After [Replica.Only] it covers just those rows of the tables.
func (r *Replica) PushValues() (Update, error) {
	t := r.tables
	t.forget()
	for _, row := range t.named {
		t.rows[row.Block].add(row.Index)
	}
	u, err := r.differ.gather(func(run []byte, id int, l *lane) ([]byte, error) {
		l.v.Reset()
		r.takeValues(&l.v, id, 0, r.blocks[id].Len)
		clear(r.x[id])
		return l.encoder.Append(run, id, r.blocks[id].Len, &l.v, sparse.Exact)
	})
	for id, b := range r.blocks {
		if b.Width == 0 || err != nil {
			continue
		}
		if t.v.Reset(); !t.narrowed {
			r.takeValues(&t.v, id, 0, b.Len)
		}
		for _, row := range t.rows[id].drain() {
			r.takeValues(&t.v, id, int(row)*b.Width, (int(row)+1)*b.Width)
		}
		run := t.run()
		if *run, err = t.encoder.Append(*run, id, b.Len, &t.v, sparse.Exact); err != nil {
			err = &BlockError{id, err}
		}
	}
	t.skip()
	t.taken = true
	return append(u, t.take()...), err
}

// takeValues adds to v those of a block's weights from one place to another that differ from the replica's.
func (r *Replica) takeValues(v *sparse.Vector, id, from, to int) {
	x, replica := r.x[id], r.r[id]
	for i := from; i < to; i++ {
		if x[i] != replica[i] {
			v.Indices, v.Values, replica[i] = append(v.Indices, uint16(i)), append(v.Values, x[i]), x[i]
		}
	}
}

// AllValues is for a centre under [Lone] that has lost pushes. It encodes the whole replica, with its buffers.
func (r *Replica) AllValues() (Update, error) {
	return appendWhole(nil, r.differ.stripes, func(id int) []float32 { return r.r[id] })
}

type loneMerger struct{ *Center }

func (m loneMerger) absorb(id int, q *sparse.Vector, from Origin) {
	switch c := m.c[id]; {
	case !from.Values:
		q.AddTo(c, 1)
	case len(q.Indices) == 0:
		copy(c, q.Values)
	default:
		for j, i := range q.Indices {
			c[i] = q.Values[j]
		}
	}
}

func (loneMerger) publish() (Update, error) { return nil, nil }

// applyLone treats tables as any other weights. c and p are the same memory.
func (c *Center) applyLone(push Push, from Origin) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.snapshot = nil
	for _, p := range push.decays {
		c.locks[p.id].Lock()
		addDecay(c.c[p.id], c.c[p.id], sparse.Decay(p.body))
		c.locks[p.id].Unlock()
	}
	c.each(push, func(id int, q *sparse.Vector) {
		if c.blocks[id].Buffer {
			c.buffers[id].update(from.Rank, q.Values, c.Version())
		} else {
			c.merger.absorb(id, q, from)
		}
	})
}
