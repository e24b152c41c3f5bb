package easgd

import (
	"cmp"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	// roundGain makes up for what pruning and lateness take from a move.
	roundGain = 1.2
	// maxDisagreement bounds how many workers' moves may add up in full.
	maxDisagreement = 4
	// minTrust is how far the gain can fall while moves oppose each other.
	minTrust = 0.25
	// recentDecay is how much a round counts beside the next.
	recentDecay = 0.6
	// ditherStep spreads the roundings of a sum evenly, however many terms it has. It is 65536 by the golden ratio.
	ditherStep = 40503
	// coolingShare is the last part of a run, in which the brake tightens, and leastHeat how far it does.
	coolingShare, leastHeat = 0.5, 0.02
)

// roundMerger is the server's end of [Whiten]. A push enters the centre at once with its
// share of a mean. The gain comes at the end of the round, when it is known how far the workers agree.
//
// It holds c as p + left + sum + owed. Those three are small beside p, and so need only half its bits.
type roundMerger struct {
	denseCenter
	density float64          // of the publication in progress
	heat    float64          // likewise; see endRound
	left    [][]pruning.Half // what pruning has left out
	sum     [][]pruning.Half // of the round's pushes, each times its share
	recent  [][]pruning.Half // the moves of earlier rounds, each counting recentDecay as much as the next
	// owed is what last pushes have brought, once a block has had one. Nobody will learn
	// that anew, so all of it is carried until it has been published.
	owed    [][]pruning.Half
	leavers []int   // by block
	rounds  []round // likewise
	center  *Center
}

// round is what is known of one block.
type round struct {
	workers, pushes int
	shares          float64
	// The norms of the pushes in sum, and their squares, added up.
	norms, squares float64
	// These two last from round to round. The first is 1 less the mean cosine between two workers' pushes.
	discord, distrust float64
	// disagreement was that of the round before, or is 0.
	disagreement float64
	// news says that a push has come since the version in which it was last published.
	news      bool
	published uint64
}

func newRoundMerger(c *Center, ids []int) centerPart {
	halves := func() [][]pruning.Half { return perWeight[pruning.Half](c.blocks, ids) }
	return &roundMerger{
		denseCenter: newDenseCenter(c, ids), center: c,
		left: halves(), sum: halves(), recent: halves(),
		owed: make([][]pruning.Half, len(c.blocks)), leavers: make([]int, len(c.blocks)), rounds: make([]round, len(c.blocks)),
	}
}

func (m *roundMerger) read(dst []float32, id int) []float32 {
	dst = append(dst, m.p[id]...)
	for _, part := range [][]pruning.Half{m.left[id], m.sum[id], m.owed[id]} {
		pruning.AddHalves(dst[len(dst)-len(part):], part, 1)
	}
	return dst
}

func (m *roundMerger) at(id, i int) float32 {
	value := m.p[id][i] + m.left[id][i].Value() + m.sum[id][i].Value()
	if m.owed[id] != nil {
		value += m.owed[id][i].Value()
	}
	return value
}

// missed counts the publications of a block that a push had not taken in.
func (m *roundMerger) missed(id int, from Origin) uint64 {
	now, turns := m.center.Version(), uint64(max(1, from.Turns))
	since := now - min(now, cmp.Or(m.rounds[id].published, now))
	return (from.Lag - min(from.Lag, since) + turns - 1) / turns
}

// absorb counts a push that lags for less, as it may repeat what has been published since.
func (m *roundMerger) absorb(id int, q *sparse.Vector, from Origin) {
	if m.rounds[id].news = true; from.Last {
		if m.owed[id] == nil {
			m.owed[id] = make([]pruning.Half, m.blocks[id].Len)
		}
		addTerm(m.owed[id], q, from.share(), m.leavers[id])
		m.leavers[id]++
		return
	}
	r, share := &m.rounds[id], from.share()/(1+float64(m.missed(id, from)))
	square := addTerm(m.sum[id], q, share, r.pushes)
	r.workers, r.pushes, r.shares = from.Workers, r.pushes+1, r.shares+share
	r.norms, r.squares = r.norms+math.Sqrt(square), r.squares+square
}

// addTerm adds a share of q to a sum that has had so many terms, and returns the term's squared norm.
func addTerm(sum []pruning.Half, q *sparse.Vector, share float64, terms int) (square float64) {
	factor, dither := float32(share), uint16(pruning.ToNearest+terms*ditherStep)
	for j, x := range q.Values {
		if len(q.Indices) > 0 {
			j = int(q.Indices[j])
		}
		x *= factor
		sum[j], square = pruning.HalfOf(sum[j].Value()+x, dither), square+float64(x)*float64(x)
	}
	return square
}

func (m *roundMerger) publish(o PublishOptions) (Update, error) {
	m.density = min(0.99, 1.9*o.Density, o.Density+0.15) // it merges several pushes
	left := min(1, (1-o.Done)/coolingShare)
	m.heat = max(leastHeat, left*left)
	d, err := m.gather(m.publishBlock)
	var sum, weights float64
	for _, id := range m.ids {
		m.locks[id].Lock()
		if b := m.blocks[id]; m.rounds[id].disagreement > 0 && !b.Linear {
			sum, weights = sum+float64(b.Len)*m.rounds[id].disagreement, weights+float64(b.Len)
		}
		m.locks[id].Unlock()
	}
	m.center.disagreement = sum / max(1, weights)
	return d, err
}

func (m *roundMerger) publishBlock(run []byte, id int, ws *workspace) ([]byte, error) {
	m.locks[id].Lock()
	defer m.locks[id].Unlock()
	r := &m.rounds[id]
	if !r.news {
		return run, nil
	}
	defer func() { r.news, r.published = false, m.center.Version()+1 }()
	p, left, owed, kept := m.p[id], m.left[id], m.owed[id], float32(1)
	ws.bands = slices.Grow(ws.bands[:0], len(p))[:len(p)]
	due, d := ws.bands, ws.values(len(p))
	if pruning.Widen(due, left); r.shares > 0 {
		m.endRound(id, due)
		kept = carry
	}
	pruning.AddHalves(due[:len(owed)], owed, 1)
	copy(d, due)
	run, err := ws.encoder.AppendBinned(run, id, d, ws.binThreshold(m.blocks[id], d, m.density))
	for j, half := range owed { // it is paid as far as all that was due is
		if d[j] != 0 {
			owed[j] = pruning.HalfOf(half.Value()*((due[j]-d[j])/due[j]), pruning.ToNearest)
		}
		due[j] -= owed[j].Value()
	}
	for j, x := range d {
		p[j] += x
		left[j] = pruning.HalfOf(kept*(due[j]-x), pruning.ToNearest)
	}
	return run, err
}

// endRound adds the round's mean, times its gain, to what is due.
func (m *roundMerger) endRound(id int, due []float32) {
	r, sum := &m.rounds[id], m.sum[id]
	due, recent := due[:len(sum)], m.recent[id][:len(sum)]
	var own, earlier, both float64
	for j, x := range sum {
		a, b := float64(x.Value()), float64(recent[j].Value())
		own, earlier, both = own+a*a, earlier+b*b, both+a*b
	}
	if pairs := r.norms*r.norms - r.squares; pairs > 1e-3*r.squares {
		r.discord = min(1, max(0, 1-(own-r.squares)/pairs))
	}
	// 1 where the workers agree, and their number where each has found something else.
	n := float64(r.workers)
	found := min(maxDisagreement, n/(n-(n-1)*r.discord))
	disagreement := found / max(1, r.shares)
	trust := 1 - r.distrust
	if own > 0 && earlier > 0 { // a move against the recent ones shows that they went too far
		trust = min(1, max(minTrust*m.heat, trust*math.Exp(both/math.Sqrt(own)/math.Sqrt(earlier))))
	}
	// What the brake takes from this round is spread over the next ones. A direction that swings cancels out
	// in those, and one that lasts keeps its whole gain. That keeps the centre restless, which pays only while
	// there is time to settle. So it fades with the heat, and in the end a braked block is a mean over many rounds.
	gain, spread := float32(roundGain*trust*disagreement), float32(roundGain*m.heat*(1-trust)*(1-recentDecay))
	for j, half := range sum {
		x := half.Value()
		moves := recentDecay*recent[j].Value() + float32(disagreement)*x
		due[j] += gain*x + spread*moves
		recent[j], sum[j] = pruning.HalfOf(moves, pruning.ToNearest), 0
	}
	*r = round{discord: r.discord, distrust: 1 - trust, disagreement: found}
}
