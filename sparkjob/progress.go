package sparkjob

import (
	"cmp"
	"math"
)

// MaxEpochs bounds a job's history.
const MaxEpochs = 100_000

// Epoch is one line of a job's history: each worker's nth pass over its own rows or,
// if samples are shared out anew, the nth part of its quota.
type Epoch struct {
	Epoch          int      `json:"epoch"` // from 1
	Samples        int64    `json:"samples"`
	Loss           *float64 `json:"loss"`
	ValidationLoss *float64 `json:"validation_loss"`
	// Seconds is the time from the job's start until the last worker ended the epoch.
	Seconds float64 `json:"seconds"`
	// Scores has no metrics unless they cover every worker that ended the epoch.
	Scores *Scores `json:"scores,omitempty"`
}

// cost returns what early stopping minimises, or nil if the epoch lacks it.
func (e Epoch) cost() *float64 {
	if e.Scores == nil || e.Scores.Monitor == "" {
		return e.ValidationLoss
	}
	value, ok := e.Scores.Metrics[e.Scores.Monitor]
	switch {
	case !ok:
		return nil
	case e.Scores.Maximize:
		return new(-value)
	default:
		return &value
	}
}

// comparable is false if a run has gone on under another monitor.
func (e Epoch) comparable(earlier Epoch) bool {
	a, b := cmp.Or(e.Scores, new(Scores)), cmp.Or(earlier.Scores, new(Scores))
	return earlier.cost() != nil && a.Monitor == b.Monitor && a.Maximize == b.Maximize
}

// Totals sum up a job's training so far.
type Totals struct {
	Exchanges int64 `json:"exchanges"`
	Steps     int64 `json:"steps"`
	// Inherited are those of the steps that an earlier job took.
	Inherited int64 `json:"inherited,omitempty"`
	Samples   int64 `json:"samples"`
	// Planned is the samples that the ranks with a plan mean to train on in all.
	Planned int64 `json:"planned"`
	// Loss is the mean of each worker's latest.
	Loss *float64 `json:"loss"`
	// Rising is set while that is over ten times the mean of their first losses, as under a curriculum.
	Rising bool `json:"rising,omitempty"`
	// Diverged is set while the weights have blown up with it. They can be useless long
	// before they overflow.
	Diverged bool `json:"diverged"`
	// BestEpoch has the lowest validation loss or the best monitored metric; it is 0 before there is one.
	BestEpoch int `json:"best_epoch"`
	// BestRising says that the loss was rising at that epoch already.
	BestRising bool `json:"best_rising,omitempty"`
	// Stopped is set once patience has run out, or the owner has stopped the job.
	Stopped bool `json:"stopped_early"`
}

// Progress gathers the workers' reports into a history, and decides on early stopping.
type Progress struct {
	patience         *int
	ranks            []rankProgress
	open             []epochSums // epochs that some worker has yet to end
	history          []Epoch
	totals           Totals
	sizes            sizes
	bestKept         bool    // see Record
	behind           int     // a rank that had not ended the open epoch when that was last asked
	began, latest    float64 // seconds
	planned          []bool  // by rank, in this job and not one that it goes on from
	joined, planners int     // ranks that have been held, and that have a plan
}

type rankProgress struct {
	Position
	pushed Position // see [Trail]
	// Heard is the most samples that it has had. Those that it repeats enter no epoch a second time.
	Heard    int64    `json:"heard,omitempty"`
	Planned  int64    `json:"planned"`
	First    *float32 `json:"first_loss"`
	Loss     *float32 `json:"loss"`
	Finished bool     `json:"finished"`
	// Before is the job's samples when the rank was first held, or nil until then.
	Before *int64 `json:"before"`
}

type epochSums struct {
	Samples    int64   `json:"samples"`
	Loss       mean    `json:"loss"`
	Validation mean    `json:"validation"`
	Scores     *Scores `json:"scores,omitempty"` // those that cover the most ranks
}

// NewProgress returns a job that has done nothing.
func NewProgress(s Settings) *Progress { return RestoreProgress(s, Record{}) }

// Record adds a report that came so many seconds into the job. It returns whether
// the centre as it is now should be kept as the best.
func (p *Progress) Record(rank int, r Report, last bool, seconds float64) (keep bool) {
	w := &p.ranks[rank]
	w.Finished = last
	if r.Steps > 0 {
		if p.latest == 0 {
			p.began = max(0, min(seconds, seconds-r.StepSeconds*float64(r.Steps)))
		}
		p.latest = seconds
	}
	if !r.Interim {
		p.totals.Exchanges++
	}
	p.totals.Steps += r.Steps
	p.totals.Samples += r.Samples
	if r.Planned > 0 && !p.planned[rank] { // a retried worker's plan changes nothing
		if w.Planned == 0 {
			p.planners++
		}
		p.totals.Planned += r.Planned - w.Planned
		w.Planned, p.planned[rank] = r.Planned, true
	}
	p.sizes.Spike = max(p.sizes.Spike, float64(r.Spike))
	if r.Loss != nil {
		if w.First == nil {
			w.First = p.baseline(cmp.Or(r.Opening, r.Loss))
		}
		w.Loss = r.Loss
	}
	if i := w.Epochs - len(p.history); i >= 0 && w.Epochs < MaxEpochs {
		for i >= len(p.open) {
			p.open = append(p.open, epochSums{})
		}
		p.open[i].add(r, min(r.Samples, max(0, w.Samples+r.Samples-w.Heard)))
	}
	if w.Advance(r); r.lasts() {
		w.pushed = w.Position
	}
	if w.Heard = max(w.Heard, w.Samples); r.EpochEnd == nil && !last {
		return false
	}
	for len(p.open) > 0 && !p.totals.Stopped && p.ended(len(p.history)+1) {
		keep = p.closeEpoch(seconds) || keep
	}
	return keep
}

// Join notes that a worker holds a rank.
func (p *Progress) Join(rank int) {
	if w := &p.ranks[rank]; w.Before == nil {
		w.Before = new(p.totals.Samples)
		if w.Samples > 0 || w.Epochs > 0 { // its own position says how far the job is
			w.Before = new(int64)
		}
		p.joined++
	}
}

// Range returns the part of the job, from 0 to 1, over which a rank's own work
// lies. That is all of it unless workers run in waves, and then it keeps each wave
// from repeating the whole learning-rate schedule. Ranks without a plan count as the mean.
func (p *Progress) Range(rank int) (from, to float64) {
	each := max(1, float64(p.totals.Planned)/float64(max(1, p.planners)))
	total := each * float64(len(p.ranks))
	to = float64(p.joined) / float64(len(p.ranks))
	if before := p.ranks[rank].Before; before != nil && p.planners > 0 {
		from = max(0, min(to, float64(*before)/total))
	}
	return math.Floor(100*from) / 100, math.Ceil(100*to) / 100
}

// Move sets a rank's trail, also to an earlier one whose later steps are lost. The history stays.
func (p *Progress) Move(rank int, to Trail) {
	w := &p.ranks[rank]
	p.totals.Steps += to.Position.Steps - w.Steps
	p.totals.Samples += to.Position.Samples - w.Samples
	w.Position, w.pushed = to.Position, to.Pushed
}

// Rewind takes a rank back to its latest push with weights, for a worker that takes it over.
func (p *Progress) Rewind(rank int) { p.Move(rank, p.ranks[rank].pushed.Trail()) }

// Finished reports whether a rank has made its last push.
func (p *Progress) Finished(rank int) bool { return p.ranks[rank].Finished }

// Loss returns a rank's latest loss, or nil.
func (p *Progress) Loss(rank int) *float32 { return p.ranks[rank].Loss }

// ended reports whether some rank has ended an epoch, and no other is still to.
func (p *Progress) ended(epoch int) bool {
	for range p.ranks {
		if w := &p.ranks[p.behind]; w.Epochs < epoch && !w.Finished {
			return false
		}
		p.behind = (p.behind + 1) % len(p.ranks)
	}
	return p.enders(epoch) > 0
}

// enders counts the ranks that have ended an epoch.
func (p *Progress) enders(epoch int) (n int) {
	for _, w := range p.ranks {
		if w.Epochs >= epoch {
			n++
		}
	}
	return n
}

func (p *Progress) closeEpoch(seconds float64) (keep bool) {
	sums := p.open[0]
	e := Epoch{len(p.history) + 1, sums.Samples, sums.Loss.value(), sums.Validation.value(), seconds, sums.Scores}
	if s := e.Scores; s != nil && s.Ranks != p.enders(e.Epoch) { // a restart has lost some notes
		e.Scores = &Scores{Monitor: s.Monitor, Maximize: s.Maximize}
	}
	p.open, p.history = p.open[1:], append(p.history, e)
	if e.cost() == nil {
		return false
	}
	if best := p.totals.BestEpoch; best == 0 || !e.comparable(p.history[best-1]) || *e.cost() < *p.history[best-1].cost() {
		p.totals.BestEpoch, p.totals.BestRising, p.bestKept = e.Epoch, p.Totals().Rising, false
		return p.patience != nil
	}
	p.totals.Stopped = p.patience != nil && e.Epoch-p.totals.BestEpoch >= *p.patience
	return false
}

// KeepBest notes that the centre of an epoch has been stored, if that is still the best.
func (p *Progress) KeepBest(epoch int) { p.bestKept = p.bestKept || epoch == p.totals.BestEpoch }

// Position returns how far a rank has come.
func (p *Progress) Position(rank int) Position { return p.ranks[rank].Position }

// Span returns the seconds at which training began, and was last heard of.
func (p *Progress) Span() (began, latest float64) { return p.began, p.latest }

// Stop ends training as if patience had run out.
func (p *Progress) Stop() { p.totals.Stopped = true }

// Stopped reports whether patience has run out, or Stop was called.
func (p *Progress) Stopped() bool { return p.totals.Stopped }

// History returns the epochs that have ended. Later calls only append to it.
func (p *Progress) History() []Epoch { return p.history }

// Totals returns the job's figures so far.
func (p *Progress) Totals() Totals {
	totals := p.totals
	var rise float64
	totals.Loss, rise = p.loss()
	totals.Rising = rise > risingLoss
	totals.Diverged = totals.Rising && p.sizes.blownUp(*totals.Loss, rise)
	return totals
}

// loss returns the mean of the ranks' latest losses, and its ratio to that of their first.
func (p *Progress) loss() (latest *float64, rise float64) {
	var first, loss mean
	for _, w := range p.ranks {
		if w.Loss != nil {
			first.add(float64(*w.First), 1)
			loss.add(float64(*w.Loss), 1)
		}
	}
	if first.Sum > 0 {
		rise = loss.Sum / first.Sum
	}
	return loss.value(), rise
}

func (s *epochSums) add(r Report, newSamples int64) {
	s.Samples += newSamples
	if r.Loss != nil {
		s.Loss.add(float64(*r.Loss), float64(r.Steps))
	}
	if r.EpochEnd != nil {
		s.Validation.add(r.EpochEnd.Loss, r.EpochEnd.Weight)
		if scores := r.Scores; scores != nil && (s.Scores == nil || scores.Ranks > s.Scores.Ranks) {
			s.Scores = scores
		}
	}
}

type mean struct {
	Sum    float64 `json:"sum"`
	Weight float64 `json:"weight"`
}

func (m *mean) add(x, weight float64) {
	m.Sum += x * weight
	m.Weight += weight
}

func (m *mean) value() *float64 {
	if m.Weight == 0 {
		return nil
	}
	return new(m.Sum / m.Weight)
}
