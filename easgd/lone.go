package easgd

import "github.com/sparsewire/sparsewire/sparse"

// Lone is the rule of a job with one worker, which has nobody to learn from. Its weights are
// never corrected and nothing is published. The centre is a copy that trails them:
//
//	worker  q = quantise(prune(x - r))    r += q    Replica.Push
//	server                                c += q    Center.Apply
//
// Where the copy must be exact, the worker sends the values in which x differs from r; see [PushOptions].
var Lone = Rule{
	Follows: true, Rowwise: true, Fragmented: true, Copies: true,
	workerDense: func(r *Replica, ids []int) workerPart {
		return &loneWorker{newDenseWorker(r, ids, func(id int, q *sparse.Vector) { q.AddTo(r.r[id], 1) })}
	},
	workerTables: func(r *Replica, ids []int) workerPart { return loneTables{tablesOf(r, ids)} },
	centerDense:  newLoneCenter,
	centerTables: newLoneCenter,
}

// Unpruned reports whether a push of that density would carry every weight as float32 anyway.
func (r *Replica) Unpruned(density float64) bool {
	return len(r.kinds.tables) == 0 && compressionAt(density, countValues(r.blocks, r.kinds.dense)) == lossless
}

type loneWorker struct{ denseWorker }

func (w *loneWorker) take(fragment int, o PushOptions) {
	if !o.Values {
		w.encodeFragment(fragment, compressionAt(o.Density, w.weights))
		return
	}
	w.fillAll(w.stripesIn(fragment), func(run []byte, id int, ws *workspace) ([]byte, error) {
		if x := w.x[id]; nearlyAllDiffer(x, w.r[id]) {
			copy(ws.values(len(x)), x)
			copy(w.r[id], x)
		} else {
			ws.v.Reset()
			takeValues(&ws.v, x, w.r[id], 0, len(x))
		}
		clear(w.x[id])
		return ws.encoder.Append(run, id, w.blocks[id].Len, &ws.v, sparse.Exact)
	})
}

func (w *loneWorker) push(u Update, o PushOptions) (Update, error) {
	if o.Skip {
		return w.skip(u)
	}
	if !w.inFragments() {
		w.take(0, o)
	}
	q, err := w.collect()
	return append(u, q...), err
}

func (*loneWorker) owes(int) bool     { return false }
func (*loneWorker) give(int, float32) {}
func (*loneWorker) release(bool)      {}

type loneTables struct{ *workerTables }

func (t loneTables) push(u Update, o PushOptions) (Update, error) {
	if !o.Values {
		rows, err := t.encode(o, t.writeMoves(o))
		t.each(rows, func(id int, q *sparse.Vector) { q.AddTo(t.r[id], 1) })
		return append(u, rows...), err
	}
	rows, err := t.encode(o, func(id int, named []uint16) (err error) {
		b := t.blocks[id]
		if t.v.Reset(); !o.Partial {
			takeValues(&t.v, t.x[id], t.r[id], 0, b.Len)
		}
		for _, row := range named {
			takeValues(&t.v, t.x[id], t.r[id], int(row)*b.Width, (int(row)+1)*b.Width)
		}
		run := t.run()
		if *run, err = t.encoder.Append(*run, id, b.Len, &t.v, sparse.Exact); err != nil {
			return &BlockError{id, err}
		}
		return nil
	})
	return append(u, rows...), err
}

func (loneTables) release(bool) {}

// nearlyAllDiffer reports whether the indices of those that do would take much time to save few bytes.
func nearlyAllDiffer(x, replica []float32) bool {
	equal := 0
	for i, r := range replica[:len(x)] {
		if x[i] == r {
			equal++
		}
	}
	return 16*equal < len(x)
}

// takeValues adds to v, and to a replica, the weights from one place to another that differ from the replica's.
func takeValues(v *sparse.Vector, x, replica []float32, from, to int) {
	for i := from; i < to; i++ {
		if x[i] != replica[i] {
			v.Indices, v.Values, replica[i] = append(v.Indices, uint16(i)), append(v.Values, x[i]), x[i]
		}
	}
}

// loneCenter treats tables as any other weights.
type loneCenter struct{ *Center }

func newLoneCenter(c *Center, _ []int) centerPart { return loneCenter{c} }

func (l loneCenter) decode(v *sparse.Vector, id int, body []byte) error {
	return decodeRows(v, body, l.blocks[id].Len)
}

func (l loneCenter) absorb(id int, body []byte, q *sparse.Vector, from Origin) {
	switch c, decay := l.c[id], sparse.Decay(body); {
	case decay > 0:
		addDecay(c, c, decay)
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

func (loneCenter) publish(PublishOptions) (Update, error) { return nil, nil }

func (l loneCenter) read(dst []float32, id int) []float32 { return append(dst, l.c[id]...) }
