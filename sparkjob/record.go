package sparkjob

import "slices"

// Record is a job's progress in the form that checkpoints keep.
type Record struct {
	Ranks   []rankProgress `json:"ranks"`
	Open    []epochSums    `json:"open"`
	History []Epoch        `json:"history"`
	Totals  Totals         `json:"totals"`
	Sizes   sizes          `json:"sizes,omitzero"`
	// BestKept says that the centre of the best epoch is stored beside the record. Without
	// it, the search for the best starts anew.
	BestKept bool `json:"best_kept,omitempty"`
}

// Finished reports whether every rank has made its last push.
func (r Record) Finished() bool {
	return !slices.ContainsFunc(r.Ranks, func(w rankProgress) bool { return !w.Finished })
}

// Reopened returns the record for a new job that goes on with so many workers.
// Another number of them share the rows differently, so they repeat the open epoch.
func (r Record) Reopened(workers int) Record {
	if r.Ranks = slices.Clone(r.Ranks); len(r.Ranks) != workers {
		at := Position{Epochs: len(r.History), Samples: max(0, min(1<<50, r.Totals.Samples)) / int64(workers)}
		r.Ranks, r.Open = slices.Repeat([]rankProgress{{Position: at}}, workers), nil
		r.Totals.Planned = 0
	}
	r.Totals.Inherited = r.Totals.Steps
	for i := range r.Ranks {
		r.Ranks[i].Finished = false
	}
	return r
}

// Save returns a copy of the progress, with each rank where a worker that took it over would go on from.
func (p *Progress) Save() Record {
	saved := *p
	saved.ranks = slices.Clone(p.ranks)
	for rank := range saved.ranks {
		saved.Rewind(rank)
	}
	return Record{saved.ranks, slices.Clone(p.open), slices.Clip(p.history), saved.Totals(), p.sizes, p.bestKept}
}

// RestoreProgress goes on from a record. A run that had stopped goes on if it now has more patience.
func RestoreProgress(s Settings, r Record) *Progress {
	impossible := func(w rankProgress) bool { return w.Validate() != nil || (w.First == nil) != (w.Loss == nil) }
	if slices.ContainsFunc(r.Ranks, impossible) {
		r.Ranks = nil
	}
	if len(r.Ranks) != s.Workers {
		r = r.Reopened(s.Workers)
	}
	best := r.Totals.BestEpoch
	r.Totals.Stopped = r.Totals.Stopped && s.Patience != nil && len(r.History)-best >= *s.Patience
	if best < 1 || best > len(r.History) || s.Patience != nil && !r.BestKept {
		r.Totals.BestEpoch, r.BestKept = 0, false
	}
	p := &Progress{patience: s.Patience, ranks: slices.Clone(r.Ranks), open: r.Open, history: r.History, totals: r.Totals, planned: make([]bool, s.Workers)}
	p.sizes, p.bestKept = r.Sizes, r.BestKept
	for i, w := range r.Ranks {
		if p.ranks[i].pushed = w.Position; w.Before != nil {
			p.joined++
		}
		if w.Planned > 0 {
			p.planners++
		}
	}
	return p
}
