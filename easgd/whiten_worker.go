package easgd

import "github.com/sparsewire/sparsewire/sparse"

// whitener is a worker's end of [Whiten].
type whitener struct {
	denseWorker
	tiles    []tile
	residual [][]float32  // what pruning left out
	move     [][]bfloat16 // the latest push, before it was whitened
	// unpublished counts the pushes that are not released. Each gives up the one before as it is made.
	unpublished int
	density     float64 // of the push in progress
}

func newWhitener(r *Replica, ids []int) workerPart {
	return &whitener{
		denseWorker: newDenseWorker(r, ids, func(int, *sparse.Vector) {}),
		tiles:       tilesOf(r.blocks, ids), residual: perWeight[float32](r.blocks, ids), move: perWeight[bfloat16](r.blocks, ids),
	}
}

func (w *whitener) push(u Update, o PushOptions) (q Update, err error) {
	switch {
	case o.Skip:
		return w.skip(u)
	case o.Last: // nothing comes after it, so it is the plain difference
		if w.unpublished > 0 {
			w.giveUp()
		}
		q, err = w.encode(wholeMove)
	default:
		if w.unpublished == 0 {
			for _, move := range w.move {
				clear(move)
			}
		}
		w.unpublished, w.density = w.unpublished+1, o.Density
		w.run(len(w.tiles), w.whitenTile)
		q, err = w.gather(w.appendResidual)
	}
	return append(u, q...), err
}

func (w *whitener) release(inCenter bool) {
	if w.unpublished--; w.unpublished == 0 && inCenter {
		w.giveUp()
	}
}

// whitenTile adds a tile of the whitened move to the residual, and has the worker give up the move before.
func (w *whitener) whitenTile(i int, ws *workspace) {
	t := w.tiles[i]
	dense := ws.values(t.rows * t.columns)
	t.each(dense, func(part []float32, id, from int) {
		x, r, move := w.x[id][from:][:len(part)], w.r[id][from:][:len(part)], w.move[id][from:][:len(part)]
		for j := range part {
			before := move[j].value()
			part[j] = x[j] - r[j] - before
			x[j], move[j] = -before, toBfloat16(part[j])
		}
	})
	if !w.blocks[t.block].Linear {
		ws.whitener.Whiten(dense, t.rows, t.columns)
	}
	t.each(dense, func(part []float32, id, from int) {
		left, move := w.residual[id][from:][:len(part)], w.move[id][from:][:len(part)]
		for j, x := range part {
			if move[j] != 0 || x != x { // a weight that training holds still, as under a mask, stays still
				left[j] += x
			}
		}
	})
}

func (w *whitener) appendResidual(run []byte, id int, ws *workspace) ([]byte, error) {
	left := w.residual[id]
	q := ws.values(len(left))
	copy(q, left)
	run, err := ws.appendBinned(run, id, w.blocks[id], q, w.density)
	for j, x := range q {
		left[j] = carry * (left[j] - x)
	}
	return run, err
}

func (w *whitener) giveUp() {
	for id, move := range w.move {
		x := w.x[id][:len(move)]
		for j, d := range move {
			x[j] -= d.value()
		}
	}
}
