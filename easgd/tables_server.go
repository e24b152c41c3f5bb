package easgd

import "github.com/sparsewire/sparsewire/sparse"

// centerTables is a server's end of a shard's tables. Its slices are by block, and under that block's lock.
type centerTables struct {
	*Center
	rowWriter
	ids    []int
	moved  []rowSet   // since the last publication
	sums   [][]rowSum // likewise, one for each moved row
	decays []float32  // likewise; c does not have them yet
	uses   [][]rowUse
}

const rowUseBytes = 4

type rowUse struct {
	sum       uint16 // its place in sums, if it has moved
	published uint16 // the low bits of the last version that moved it
}

func newCenterTables(c *Center, ids []int) centerPart {
	n := len(c.blocks)
	t := &centerTables{Center: c, ids: ids, moved: newRowSets(c.blocks, ids), sums: make([][]rowSum, n), decays: make([]float32, n), uses: make([][]rowUse, n)}
	for _, id := range ids {
		t.uses[id] = make([]rowUse, c.blocks[id].Len/c.blocks[id].Width)
	}
	return t
}

func (t *centerTables) decode(v *sparse.Vector, id int, body []byte) error {
	return decodeRows(v, body, t.blocks[id].Len)
}

// decodeRows leaves v empty for a decay.
func decodeRows(v *sparse.Vector, body []byte, blockLen int) error {
	if sparse.Decay(body) > 0 {
		v.Reset()
		return nil
	}
	return sparse.Decode(v, body, blockLen)
}

func (t *centerTables) absorb(id int, body []byte, q *sparse.Vector, from Origin) {
	if decay := sparse.Decay(body); decay > 0 { // the workers' moves add up, so their decays must too
		t.decays[id] += (1 - t.decays[id]) * decay
	}
	width, now := t.blocks[id].Width, uint16(t.Version())
	eachRow(q, width, func(row int, move sparse.Vector) {
		use, weight := &t.uses[id][row], float32(1)
		if t.moved[id].add(row) {
			use.sum = uint16(len(t.sums[id]))
			t.sums[id] = append(t.sums[id], newRowSum(from.Rank))
		}
		if from.Workers > 1 && uint64(now-use.published) < from.Lag { // it may repeat a move that the worker had not heard of
			weight /= 1 + float32(from.Lag)
		}
		t.sums[id][use.sum].add(t.c[id], t.p[id], row*width, width, &move, weight, from.Rank)
	})
}

func (t *centerTables) read(dst []float32, id int) []float32 {
	dst = append(dst, t.c[id]...)
	if share := t.decays[id]; share > 0 {
		addDecay(dst[len(dst)-len(t.c[id]):], t.p[id], share)
	}
	return dst
}

// publish sends every row that has been pushed. What rounding leaves out stays in c - p.
func (t *centerTables) publish(PublishOptions) (Update, error) {
	for _, id := range t.ids {
		if err := t.publishBlock(id); err != nil {
			return nil, err
		}
	}
	return t.take(), nil
}

func (t *centerTables) publishBlock(id int) error {
	t.locks[id].Lock()
	defer t.locks[id].Unlock()
	if share := t.decays[id]; share > 0 {
		addDecay(t.c[id], t.p[id], share) // the pushed moves came after it
		addDecay(t.p[id], t.p[id], share)
		t.writeDecay(id, share)
		t.decays[id] = 0
	}
	rows := t.moved[id].drain()
	for _, row := range rows {
		t.uses[id][row].published = uint16(t.Version() + 1)
	}
	t.sums[id] = t.sums[id][:0]
	if err := t.write(id, t.blocks[id].Width, rows, t.c[id], t.p[id]); err != nil {
		return err
	}
	t.v.AddTo(t.p[id], 1)
	return nil
}
