package exchange

import (
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// turn is one fragment's place in the period. Where a job is [sparkjob.Settings.Staggered], each exchange carries
// only the fragments whose turn has come, so the link carries a steady stream. In any other, all come in each.
type turn struct {
	// phase is the share of the period after which it comes. Fragments that share a band have the same.
	phase float64
	// chosen is when it was last chosen for an exchange. It is due from then until a push has carried it.
	chosen float64
	due    bool
	// latest says that it was in the latest exchange of weights.
	latest bool
}

// newTurns spreads the fragments over the period by their sizes.
func newTurns(placed []sparkjob.Placed, fragments int) []turn {
	sizes, continues, total := make([]int, fragments+1), make([]bool, fragments+1), 0
	for _, shard := range placed {
		for id, b := range shard.Blocks {
			if b.Fragment > 0 {
				sizes[b.Fragment], total = sizes[b.Fragment]+b.Len, total+b.Len
				continues[b.Fragment] = continues[b.Fragment] || !b.BeginsBand() && shard.Blocks[id-1].Fragment != b.Fragment
			}
		}
	}
	turns, before := make([]turn, fragments), 0
	for i := range turns {
		if turns[i].phase = (float64(before) + float64(sizes[i+1])/2) / float64(total); continues[i+1] {
			turns[i].phase = turns[i-1].phase
		}
		before += sizes[i+1]
	}
	return turns
}

func (w *Worker) turnsInPeriod() int { return w.settings.Turns(w.outcomes[0].pacing.Period) }

// chooseFragments settles which go in the exchange that begins now. It returns the seconds since they last did.
func (w *Worker) chooseFragments(all bool) (interval float64) {
	from, to := w.through, w.outcomes[0].through
	w.through, interval = to, w.now-w.began
	all = all || w.turnsInPeriod() == 1 || to < from // the server has restarted
	for i := range w.turns {
		t := &w.turns[i]
		if all || math.Floor(to-t.phase) > math.Floor(from-t.phase) || w.now >= t.chosen+w.longestUnpushed() {
			t.due, t.chosen, interval = true, w.now, max(interval, w.now-t.chosen)
		}
		t.latest = t.due
	}
	return interval
}

// oldestPush returns when the fragment was pushed that has waited longest, or else the model.
func (w *Worker) oldestPush() float64 {
	oldest := w.began
	for _, t := range w.turns {
		oldest = min(oldest, t.chosen)
	}
	return oldest
}

// fragmentsWhere returns their numbers.
func (w *Worker) fragmentsWhere(f func(fragment int) bool) (numbers []int) {
	for i := range w.turns {
		if f(i + 1) {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

func (w *Worker) dueFragments() []int {
	return w.fragmentsWhere(func(fragment int) bool { return !w.interim && w.turns[fragment-1].due })
}

// owedFragments may be called between exchanges.
func (w *Worker) owedFragments() []int {
	return w.fragmentsWhere(func(fragment int) bool {
		return slices.ContainsFunc(w.links, func(l *Link) bool { return l.replica.Owes(fragment) })
	})
}
