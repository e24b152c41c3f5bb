package sparkjob

import (
	"cmp"
	"errors"
	"math"
)

// MaxEpochs bounds a job's history.
const MaxEpochs = 100_000

// Report is what a worker says of its training with a push.
type Report struct {
	// Steps and Samples count the work since its previous push.
	Steps   int64 `json:"steps,omitempty"`
	Samples int64 `json:"samples,omitempty"`
	// Loss is the mean over those steps.
	Loss *float32 `json:"loss,omitempty"`
	// Planned is how many steps it means to take in all, if it knows. It is sent once.
	Planned int64 `json:"planned,omitempty"`
	// EpochEnd is set if an epoch ends with this push.
	EpochEnd *EpochEnd `json:"epoch_end,omitempty"`
}

// EpochEnd is a worker's validation result. Without validation rows it is zero.
type EpochEnd struct {
	Loss   float64 `json:"validation_loss,omitempty"`
	Weight float64 `json:"validation_weight,omitempty"`
}

// Validate refuses figures that would spoil the job's totals.
func (r Report) Validate() error {
	const most = 1 << 40
	if min(r.Steps, r.Samples, r.Planned) < 0 || max(r.Steps, r.Samples, r.Planned) > most {
		return errors.New("steps, samples and planned must be from 0 to 2^40")
	}
	if e := r.EpochEnd; e != nil && !(e.Weight >= 0 && e.Weight <= 1e30 && math.Abs(e.Loss) <= 1e30) {
		return errors.New("the validation loss and weight must be within 1e30, and the weight not negative")
	}
	return nil
}

// Merge adds a later report to one that was never sent and ends no epoch.
func (r *Report) Merge(later Report) {
	later.Steps += r.Steps
	later.Samples += r.Samples
	later.Planned = max(later.Planned, r.Planned)
	*r = later
}

// Position is how far one rank has come, over all the workers that held it.
type Position struct {
	Steps  int64 `json:"steps"`
	Epochs int   `json:"epochs"`
	// EpochSteps are those of its steps that belong to the epoch it is in.
	EpochSteps int64 `json:"epoch_steps"`
}

// Advance moves on by a report.
func (p *Position) Advance(r Report) {
	p.Steps += r.Steps
	if p.EpochSteps += r.Steps; r.EpochEnd != nil {
		p.Epochs, p.EpochSteps = p.Epochs+1, 0
	}
}

// Validate refuses a position that no worker can have reached.
func (p Position) Validate() error {
	if p.EpochSteps < 0 || p.Steps < p.EpochSteps || p.Steps > 1<<50 || p.Epochs < 0 {
		return errors.New("the position is impossible")
	}
	return nil
}

// Epoch is one line of a job's history: each worker's nth pass over its own rows.
type Epoch struct {
	Epoch          int      `json:"epoch"` // from 1
	Samples        int64    `json:"samples"`
	Loss           *float64 `json:"loss"`
	ValidationLoss *float64 `json:"validation_loss"`
	// Seconds is the time from the job's start until the last worker ended the epoch.
	Seconds float64 `json:"seconds"`
}

// Totals sum up a job's training so far.
type Totals struct {
	Exchanges int64 `json:"exchanges"`
	Steps     int64 `json:"steps"`
	// Inherited are those of the steps that an earlier job took.
	Inherited int64 `json:"inherited,omitempty"`
	Planned   int64 `json:"planned"`
	Samples   int64 `json:"samples"`
	// Loss is the mean of each worker's latest.
	Loss *float64 `json:"loss"`
	// Diverged is set while that is over ten times the mean of their first losses.
	// Weights can be useless long before they overflow.
	Diverged bool `json:"diverged"`
	// BestEpoch has the lowest validation loss; it is 0 before there is one.
	BestEpoch int `json:"best_epoch"`
	// Stopped is set once patience has run out.
	Stopped bool `json:"stopped_early"`
}

// Progress gathers the workers' reports into a history, and decides on early stopping.
type Progress struct {
	patience *int
	ranks    []rankProgress
	open     []epochSums // epochs that some worker has yet to end
	history  []Epoch
	totals   Totals
}

type rankProgress struct {
	Position
	Planned  int64    `json:"planned"`
	First    *float32 `json:"first_loss"`
	Loss     *float32 `json:"loss"`
	Finished bool     `json:"finished"`
}

type epochSums struct {
	Samples    int64 `json:"samples"`
	Loss       mean  `json:"loss"`
	Validation mean  `json:"validation"`
}

// NewProgress returns a job that has done nothing.
func NewProgress(s Settings) *Progress { return RestoreProgress(s, Record{}) }

// Record adds a report that came so many seconds into the job. It returns whether
// the centre as it is now should be kept as the best.
func (p *Progress) Record(rank int, r Report, last bool, seconds float64) (keep bool) {
	w := &p.ranks[rank]
	w.Finished = last
	p.totals.Exchanges++
	p.totals.Steps += r.Steps
	p.totals.Samples += r.Samples
	if r.Planned > 0 {
		p.totals.Planned += r.Planned - w.Planned
		w.Planned = r.Planned
	}
	if r.Loss != nil {
		w.First, w.Loss = cmp.Or(w.First, r.Loss), r.Loss
	}
	if i := w.Epochs - len(p.history); i >= 0 && w.Epochs < MaxEpochs {
		for i >= len(p.open) {
			p.open = append(p.open, epochSums{})
		}
		p.open[i].add(r)
	}
	if w.Advance(r); r.EpochEnd == nil && !last {
		return false
	}
	for len(p.open) > 0 && !p.totals.Stopped && p.ended(len(p.history)+1) {
		keep = p.closeEpoch(seconds) || keep
	}
	return keep
}

// CatchUp takes a worker's word for where it is, after a restart has lost its reports.
func (p *Progress) CatchUp(rank int, at Position) {
	if w := &p.ranks[rank]; at.Steps >= w.Steps && at.Epochs >= w.Epochs {
		p.totals.Steps += at.Steps - w.Steps
		w.Position = at
	}
}

// Loss returns a rank's latest loss, or nil.
func (p *Progress) Loss(rank int) *float32 { return p.ranks[rank].Loss }

// ended reports whether some rank has ended an epoch, and no other is still to.
func (p *Progress) ended(epoch int) bool {
	some := false
	for _, w := range p.ranks {
		if w.Epochs < epoch && !w.Finished {
			return false
		}
		some = some || w.Epochs >= epoch
	}
	return some
}

func (p *Progress) closeEpoch(seconds float64) (keep bool) {
	sums := p.open[0]
	e := Epoch{len(p.history) + 1, sums.Samples, sums.Loss.value(), sums.Validation.value(), seconds}
	p.open, p.history = p.open[1:], append(p.history, e)
	if e.ValidationLoss == nil {
		return false
	}
	if best := p.totals.BestEpoch; best == 0 || *e.ValidationLoss < *p.history[best-1].ValidationLoss {
		p.totals.BestEpoch = e.Epoch
		return p.patience != nil
	}
	p.totals.Stopped = p.patience != nil && e.Epoch-p.totals.BestEpoch >= *p.patience
	return false
}

// Position returns where a worker that takes over a rank should go on from.
func (p *Progress) Position(rank int) Position { return p.ranks[rank].Position }

// Stopped reports whether patience has run out.
func (p *Progress) Stopped() bool { return p.totals.Stopped }

// History returns the epochs that have ended. Later calls only append to it.
func (p *Progress) History() []Epoch { return p.history }

// Totals returns the job's figures so far.
func (p *Progress) Totals() Totals {
	var first, loss mean
	for _, w := range p.ranks {
		if w.Loss != nil {
			first.add(float64(*w.First), 1)
			loss.add(float64(*w.Loss), 1)
		}
	}
	totals := p.totals
	totals.Loss, totals.Diverged = loss.value(), first.Sum > 0 && loss.Sum > 10*first.Sum
	return totals
}

func (s *epochSums) add(r Report) {
	s.Samples += r.Samples
	if r.Loss != nil {
		s.Loss.add(float64(*r.Loss), float64(r.Steps))
	}
	if r.EpochEnd != nil {
		s.Validation.add(r.EpochEnd.Loss, r.EpochEnd.Weight)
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
