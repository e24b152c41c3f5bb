package easgd

import "github.com/sparsewire/sparsewire/sparse"

// workerTables is a worker's end of a shard's tables, of which a period touches few rows. Each row that
// has moved is sent, and stays in the weights until it has been published.
//
// In an exchange that is partial, x holds just the named rows, and afterwards just the corrected ones. Its other
// rows are neither read nor written, so they cost nothing.
type workerTables struct {
	*Replica
	ids []int
	rowWriter
	unpublished unpublished
	partial     bool // the latest exchange
	decoded     sparse.Vector

	usual  []float32 // by block: the size of the moves that scans have sent lately
	decays []float32 // by block: those of the unpublished pushes
	found  []uint16
}

func newWorkerTables(r *Replica, ids []int) workerPart { return tablesOf(r, ids) }

func tablesOf(r *Replica, ids []int) *workerTables {
	r.corrected = newRowSets(r.blocks, ids)
	return &workerTables{Replica: r, ids: ids, usual: make([]float32, len(r.blocks)), decays: make([]float32, len(r.blocks))}
}

func (t *workerTables) push(u Update, o PushOptions) (Update, error) {
	rows, err := t.encode(o, t.writeMoves(o))
	if !o.Skip && !o.Last {
		t.unpublished.add(rows)
		t.sumDecays()
	}
	return append(u, rows...), err
}

func (t *workerTables) writeMoves(o PushOptions) func(id int, named []uint16) error {
	return func(id int, named []uint16) error {
		if o.Partial {
			return t.write(id, t.blocks[id].Width, named, t.x[id], t.r[id])
		}
		return t.scan(id, o.Last)
	}
}

// encode has f write each block's moves, less what is unpublished, and leaves a correction of zero.
func (t *workerTables) encode(o PushOptions, f func(id int, named []uint16) error) (Update, error) {
	t.partial = o.Partial
	for _, id := range t.ids {
		t.corrected[id].drain()
	}
	if !o.Skip {
		t.each(t.unpublished.runs, func(id int, q *sparse.Vector) { q.AddTo(t.x[id], -1) })
		for _, row := range o.Rows {
			t.corrected[row.Block].add(row.Index)
		}
	}
	for _, id := range t.ids {
		if !o.Skip {
			if err := f(id, t.corrected[id].drain()); err != nil {
				return nil, err
			}
		}
		if !o.Partial {
			clear(t.x[id])
		}
	}
	rows := t.take()
	t.tableBytes += rows.Size()
	return rows, nil
}

func (t *workerTables) receive(id int, body []byte, snapshot bool) error {
	d := &t.decoded
	if share := sparse.Decay(body); share > 0 && !snapshot {
		decayed(d, t.r[id], share).AddTo(t.r[id], 1)
	} else if err := replay(d, t.r[id], body, snapshot); err != nil {
		return err
	}
	if !snapshot {
		t.tableBytes += len(body)
	}
	// An unpublished decay is given up as a share of the replica as that is then, so whatever the
	// replica gains meanwhile must decay with it.
	t.correct(id, d, 1-t.decays[id])
	return nil
}

func (t *workerTables) release(inCenter bool) {
	if run := t.unpublished.pop(); inCenter {
		t.each(Update{run}, func(id int, q *sparse.Vector) { t.correct(id, q, -1) })
	}
	t.sumDecays()
}

// correct adds scale*v to a block's correction.
func (t *workerTables) correct(id int, v *sparse.Vector, scale float32) {
	if width := t.blocks[id].Width; t.partial {
		eachRow(v, width, func(row int, _ sparse.Vector) {
			if t.corrected[id].add(row) {
				clear(t.x[id][row*width:][:width])
			}
		})
	}
	v.AddTo(t.x[id], scale)
}

func (t *workerTables) sumDecays() {
	clear(t.decays)
	_ = t.unpublished.runs.Each(len(t.blocks), func(id int, body []byte) error { // our own encoding
		t.decays[id] += sparse.Decay(body)
		return nil
	})
}

func (t *workerTables) each(own Update, f func(id int, q *sparse.Vector)) {
	_ = own.Each(len(t.blocks), func(id int, body []byte) error { // our own encoding
		if share := sparse.Decay(body); share > 0 {
			f(id, decayed(&t.decoded, t.r[id], share))
			return nil
		}
		err := sparse.Decode(&t.decoded, body, t.blocks[id].Len)
		f(id, &t.decoded)
		return err
	})
}
