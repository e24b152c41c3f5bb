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
	centerDense: func(c *Center, _ []int) centerPart { return loneCenter{c} },
}

// Unpruned reports whether a push of that density would carry every weight as float32 anyway.
func (r *Replica) Unpruned(density float64) bool {
	return compressionAt(density, countValues(r.blocks, r.kinds.dense)) == lossless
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
			takeValues(&ws.v, x, w.r[id])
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

// takeValues adds to v, and to a replica, the weights that differ from the replica's.
func takeValues(v *sparse.Vector, x, replica []float32) {
	for i := range x {
		if x[i] != replica[i] {
			v.Indices, v.Values, replica[i] = append(v.Indices, uint16(i)), append(v.Values, x[i]), x[i]
		}
	}
}

type loneCenter struct{ *Center }

func (l loneCenter) decode(v *sparse.Vector, id int, body []byte) error {
	return sparse.Decode(v, body, l.blocks[id].Len)
}

func (l loneCenter) absorb(id int, q *sparse.Vector, from Origin) {
	switch c := l.c[id]; {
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
