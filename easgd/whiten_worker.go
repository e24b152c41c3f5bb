package easgd

import (
	"slices"

	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

// residualRange is the most thresholds that a residual holds. Only a value that lay far beyond all others leaves more.
const residualRange = 2

// whitener is a worker's end of [Whiten]. Beside the replica it keeps three bytes for each weight.
type whitener struct {
	denseWorker
	state []whitened // by block
	// groups are runs of stripes that hold whole bands.
	groups [][]stripe
	// These count the pushes that were made, and those that have been released. Each gives up the one before as it is made.
	made, released int
	pushed         bool    // at all, so that publications call for a correction
	density        float64 // of the push in progress
}

// whitened is what a worker keeps of one block.
type whitened struct {
	// move is the latest push before it was whitened, or nil once that has been released. spare is storage for the next.
	move, spare []pruning.Half
	push        int // that has move, counted from 1
	notFinite   bool
	// What pruning left out is residual times unit.
	residual []int8
	unit     float32

	// A block with a fragment is corrected later: by the moves that were given up, the blocks of
	// publications, and the moves to snapshots.
	givenUp [][]pruning.Half
	heard   [][]byte
	jumps   [][]float32
}

func newWhitener(r *Replica, ids []int) workerPart {
	w := &whitener{denseWorker: newDenseWorker(r, ids, func(int, *sparse.Vector) {}), state: make([]whitened, len(r.blocks))}
	moves, residuals := perWeight[pruning.Half](r.blocks, ids), perWeight[int8](r.blocks, ids)
	for _, id := range ids {
		w.state[id] = whitened{spare: moves[id], residual: residuals[id]}
	}
	first := 0
	for i := range w.stripes {
		if i+1 == len(w.stripes) || r.blocks[w.stripes[i+1].ids[0]].BeginsBand() {
			w.groups, first = append(w.groups, w.stripes[first:i+1]), i+1
		}
	}
	return w
}

func (w *whitener) eachBlock(fragment int, f func(id int, s *whitened, ws *workspace)) {
	stripes := w.stripesIn(fragment)
	w.run(len(stripes), func(i int, ws *workspace) {
		for _, id := range stripes[i].ids {
			f(id, &w.state[id], ws)
		}
	})
}

// take only notes the moves, so that the window is soon free again. Each gives up the move before.
func (w *whitener) take(fragment int, o PushOptions) {
	w.eachBlock(fragment, func(id int, s *whitened, _ *workspace) {
		before := s.move
		if before != nil {
			pruning.AddHalves(w.x[id], before, -1)
		}
		if o.Last {
			return
		}
		if s.move, s.spare = s.spare, nil; s.move == nil {
			s.move = make([]pruning.Half, len(s.residual))
		}
		s.push = w.made + 1
		if s.notFinite = !pruning.HalveDifference(s.move, w.x[id], w.r[id]); fragment == 0 {
			clear(w.x[id])
		}
		w.giveUp(id, before)
	})
	if o.Last { // nothing comes after it, so it is the plain difference
		w.encodeFragment(fragment, wholeMove)
	}
}

func (w *whitener) giveUp(id int, move []pruning.Half) {
	switch s := &w.state[id]; {
	case move == nil:
	case w.inFragments():
		s.givenUp = append(s.givenUp, move)
	default:
		pruning.AddHalves(w.x[id], move, -1)
		s.spare = move
	}
}

func (w *whitener) push(u Update, o PushOptions) (Update, error) {
	if w.pushed = true; o.Skip {
		return w.skip(u)
	}
	if !w.inFragments() {
		w.take(0, o)
	}
	if !o.Last {
		w.made, w.density = w.made+1, o.Density
		w.run(len(w.groups), w.encodeGroup)
	}
	q, err := w.collect()
	return append(u, q...), err
}

func (w *whitener) encodeGroup(i int, ws *workspace) {
	if w.state[w.groups[i][0].ids[0]].push != w.made {
		return
	}
	ws.bands = ws.bands[:0]
	for _, stripe := range w.groups[i] {
		for _, id := range stripe.ids {
			from, move := len(ws.bands), w.state[id].move
			ws.bands = slices.Grow(ws.bands, len(move))[:from+len(move)]
			pruning.Widen(ws.bands[from:], move)
		}
	}
	rest := ws.bands
	for j := range w.groups[i] {
		w.groups[i][j].fill(func(run []byte, id int, ws *workspace) ([]byte, error) {
			b := w.blocks[id]
			if b.Rows > 0 && !b.Linear {
				ws.whitenBand(rest[:b.Rows*b.Columns], b.Rows, b.Columns)
			}
			values := rest[:b.Len]
			rest = rest[b.Len:]
			return w.appendBlock(run, id, values, ws)
		}, ws)
	}
}

// appendBlock adds the residual to a block's whitened move, and keeps as the next one what binning leaves out.
func (w *whitener) appendBlock(run []byte, id int, values []float32, ws *workspace) ([]byte, error) {
	s := &w.state[id]
	if s.notFinite {
		return run, sparse.ErrNotFinite
	}
	pruning.AddResidual(values, s.move, s.residual, s.unit)
	threshold, sent := ws.binThreshold(w.blocks[id], values, w.density), ws.values(len(values))
	copy(sent, values)
	run, err := ws.encoder.AppendBinned(run, id, sent, threshold)
	step := max(threshold*residualRange/pruning.MostResidual, 1e-37)
	pruning.SetResidual(s.residual, values, sent, 1/step)
	s.unit = carry * step
	return run, err
}

func (w *whitener) receive(id int, body []byte, snapshot bool) error {
	err := w.denseWorker.receive(id, body, snapshot)
	switch s := &w.state[id]; {
	case err != nil || !w.inFragments() || !w.pushed:
	case snapshot:
		s.jumps = append(s.jumps, slices.Clone(w.v.Values))
	default:
		s.heard = append(s.heard, body)
	}
	return err
}

func (w *whitener) release(inCenter bool) {
	w.released++
	for _, id := range w.ids {
		s := &w.state[id]
		switch {
		case s.move == nil || s.push > w.released:
			continue
		case inCenter:
			w.giveUp(id, s.move)
		default:
			s.spare = s.move
		}
		s.move = nil
	}
}

func (w *whitener) owes(fragment int) bool {
	return slices.ContainsFunc(w.stripesIn(fragment), func(stripe stripe) bool {
		return slices.ContainsFunc(stripe.ids, func(id int) bool {
			s := &w.state[id]
			return len(s.givenUp)+len(s.heard)+len(s.jumps) > 0
		})
	})
}

func (w *whitener) give(fragment int, share float32) {
	w.eachBlock(fragment, func(id int, s *whitened, ws *workspace) {
		x := w.x[id]
		clear(x)
		for _, body := range s.heard {
			_ = sparse.Decode(&ws.v, body, len(x)) // as it has before
			ws.v.AddTo(x, 1)
		}
		for _, jump := range s.jumps {
			(&sparse.Vector{Values: jump}).AddTo(x, 1)
		}
		for _, move := range s.givenUp {
			pruning.AddHalves(x, move, -1)
		}
		if s.spare == nil && len(s.givenUp) > 0 {
			s.spare = s.givenUp[0]
		}
		if s.heard, s.jumps, s.givenUp = nil, nil, nil; share > 0 {
			toTarget(x, w.r[id], share)
		}
	})
}
