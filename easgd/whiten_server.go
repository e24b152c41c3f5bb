package easgd

import (
	"math"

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
	// coolingShare is the last part of a run, in which the brake tightens, and leastHeat how far it does.
	coolingShare, leastHeat = 0.5, 0.02
)

// roundMerger is the server's end of [Whiten]. A push enters the centre at once with its
// share of a mean. The gain comes at the end of the round, when it is known how far the workers agree.
type roundMerger struct {
	denseCenter
	density float64      // of the publication in progress
	heat    float64      // likewise; see endRound
	sum     [][]float32  // of the round's pushes, each times its share
	recent  [][]bfloat16 // the moves of earlier rounds, each counting recentDecay as much as the next
	rounds  []round      // by block
	center  *Center
	// owed is the part of c - p that last pushes have brought, once a block has had one. Nobody will
	// learn that anew, so all of it is carried until it has been published.
	owed [][]bfloat16
}

// round is what is known of one block.
type round struct {
	workers int
	shares  float64
	// The norms of the pushes in sum, and their squares, added up.
	norms, squares float64
	// These two last from round to round. The first is 1 less the mean cosine between two workers' pushes.
	discord, distrust float64
	// disagreement was that of the round before, or is 0.
	disagreement float64
}

func newRoundMerger(c *Center, ids []int) centerPart {
	return &roundMerger{
		denseCenter: newDenseCenter(c, ids), center: c,
		sum: perWeight[float32](c.blocks, ids), recent: perWeight[bfloat16](c.blocks, ids),
		owed: make([][]bfloat16, len(c.blocks)), rounds: make([]round, len(c.blocks)),
	}
}

// absorb counts a push that lags for less, as it may repeat what has been published since.
func (m *roundMerger) absorb(id int, _ []byte, q *sparse.Vector, from Origin) {
	if from.Last {
		m.absorbLast(id, q, float32(from.share()))
		return
	}
	share := from.share() / (1 + float64(from.Lag))
	q.AddTo(m.c[id], float32(share))
	q.AddTo(m.sum[id], float32(share))
	r, square := &m.rounds[id], share*share*squaredNorm(q.Values)
	r.workers, r.shares, r.norms, r.squares = from.Workers, r.shares+share, r.norms+math.Sqrt(square), r.squares+square
}

func (m *roundMerger) absorbLast(id int, q *sparse.Vector, share float32) {
	if q.AddTo(m.c[id], share); m.owed[id] == nil {
		m.owed[id] = make([]bfloat16, len(m.c[id]))
	}
	for j, x := range q.Values {
		if len(q.Indices) > 0 {
			j = int(q.Indices[j])
		}
		m.owed[id][j] = toBfloat16(m.owed[id][j].value() + share*x)
	}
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
	c, p, kept := m.c[id], m.p[id], float32(1)
	if m.rounds[id].shares > 0 {
		m.endRound(id)
		kept = carry
	}
	d := ws.values(len(c))
	for j := range d {
		d[j] = c[j] - p[j]
	}
	run, err := ws.appendBinned(run, id, m.blocks[id], d, m.density)
	owed := m.owed[id]
	for j, x := range d {
		before := c[j] - p[j]
		p[j] += x
		left := c[j] - p[j]
		if c[j] = p[j] + kept*left; owed != nil {
			if x != 0 {
				owed[j] = toBfloat16(owed[j].value() * (left / before))
			}
			c[j] += (1 - kept) * owed[j].value()
		}
	}
	return run, err
}

// endRound multiplies the round's mean by its gain.
func (m *roundMerger) endRound(id int) {
	r, sum := &m.rounds[id], m.sum[id]
	c, recent := m.c[id][:len(sum)], m.recent[id][:len(sum)]
	var own, earlier, both float64
	for j, x := range sum {
		a, b := float64(x), float64(recent[j].value())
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
	more, spread := float32(roundGain*trust*disagreement-1), float32(roundGain*m.heat*(1-trust)*(1-recentDecay))
	for j, x := range sum {
		moves := recentDecay*recent[j].value() + float32(disagreement)*x
		c[j] += more*x + spread*moves
		recent[j], sum[j] = toBfloat16(moves), 0
	}
	*r = round{discord: r.discord, distrust: 1 - trust, disagreement: found}
}

func squaredNorm(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return sum
}
