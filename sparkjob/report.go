package sparkjob

import (
	"cmp"
	"errors"
	"math"
)

// Report is what a worker says of its training with a push.
type Report struct {
	// Interim says that it comes without weights, between two exchanges. It takes no part in a round, and if its worker
	// dies before the next push with weights, the rank repeats its steps.
	Interim bool `json:"interim,omitempty"`
	// RowsPending says that the worker still holds moves of keyed rows. The rank then repeats its steps likewise.
	RowsPending bool `json:"rows_pending,omitempty"`
	// Steps and Samples count the work since its previous push.
	Steps   int64 `json:"steps,omitempty"`
	Samples int64 `json:"samples,omitempty"`
	// Loss is the mean over those steps.
	Loss *float32 `json:"loss,omitempty"`
	// Opening is the mean loss of a worker's first steps, before they had made its weights grow. It comes with
	// its first push, whose Loss may already be that of weights which have blown up.
	Opening *float32 `json:"opening_loss,omitempty"`
	// Spike is the loss of one batch that lay far above those of its neighbours, as that of a rare label does.
	Spike float32 `json:"spike,omitempty"`
	// StepSeconds is the mean time of those of the steps that had Batch samples, without waiting.
	Batch       int     `json:"batch,omitempty"`
	StepSeconds float64 `json:"step_seconds,omitempty"`
	// TableBytes is what the rows of tables have taken since the push before, both ways and on all shards. It comes in a job with a bandwidth.
	TableBytes int `json:"table_bytes,omitempty"`
	// TooLarge is a batch that ran out of memory.
	TooLarge int `json:"too_large,omitempty"`
	// Planned is how many samples it means to train on in all, and Rows how many
	// different ones it has. They are sent once, if it knows them.
	Planned int64 `json:"planned,omitempty"`
	Rows    int64 `json:"rows,omitempty"`
	// EpochEnd is set if an epoch ends with this push.
	EpochEnd *EpochEnd `json:"epoch_end,omitempty"`
	// From is where the worker began, if some other shard had lost steps that this one has counted.
	From *Position `json:"from,omitempty"`
	// Scores comes with that in a job that has metrics.
	Scores *Scores `json:"scores,omitempty"`
}

// EpochEnd is a worker's validation result. Without validation rows it is zero.
type EpochEnd struct {
	Loss   float64 `json:"validation_loss,omitempty"`
	Weight float64 `json:"validation_weight,omitempty"`
}

// Scores are an epoch's metrics. A metric such as AUC is no mean of the workers' own, so
// each worker leaves a [Note], and one that finds them all computes the metrics for all.
type Scores struct {
	Metrics map[string]float64 `json:"metrics,omitempty"`
	// Ranks counts the notes that the metrics come from.
	Ranks int `json:"ranks,omitempty"`
	// Monitor names the metric that chooses the best epoch, in place of the validation loss.
	Monitor  string `json:"monitor,omitempty"`
	Maximize bool   `json:"maximize,omitempty"`
}

// Validate refuses figures that would spoil the job's totals.
func (r Report) Validate() error {
	const most = 1 << 40
	if min(r.Steps, r.Samples, r.Planned, r.Rows) < 0 || max(r.Steps, r.Samples, r.Planned, r.Rows) > most {
		return errors.New("steps, samples, planned and rows must be from 0 to 2^40")
	}
	if e := r.EpochEnd; e != nil && !(e.Weight >= 0 && e.Weight <= 1e30 && math.Abs(e.Loss) <= 1e30) {
		return errors.New("the validation loss and weight must be within 1e30, and the weight not negative")
	}
	if r.From != nil {
		return r.From.Validate()
	}
	return nil
}

// lasts reports whether the steps so far would outlive the worker.
func (r Report) lasts() bool { return !r.Interim && !r.RowsPending }

// Merge adds a later report to one that was never sent and ends no epoch.
func (r *Report) Merge(later Report) {
	share := float64(r.Steps) / float64(max(1, r.Steps+later.Steps))
	if r.Loss != nil && later.Loss != nil {
		later.Loss = new(*later.Loss + float32(share)*(*r.Loss-*later.Loss))
	}
	if later.StepSeconds == 0 {
		later.Batch, later.StepSeconds = r.Batch, r.StepSeconds
	} else if r.StepSeconds > 0 && r.Batch == later.Batch {
		later.StepSeconds += share * (r.StepSeconds - later.StepSeconds)
	}
	later.Steps, later.Loss = later.Steps+r.Steps, cmp.Or(later.Loss, r.Loss)
	later.Samples, later.TableBytes = later.Samples+r.Samples, later.TableBytes+r.TableBytes
	later.Planned, later.Rows = max(later.Planned, r.Planned), max(later.Rows, r.Rows)
	later.TooLarge, later.From = cmp.Or(later.TooLarge, r.TooLarge), cmp.Or(r.From, later.From)
	later.Opening, later.Spike = cmp.Or(r.Opening, later.Opening), max(r.Spike, later.Spike)
	*r = later
}

// Position is how far one rank has come, over all the workers that held it.
type Position struct {
	Steps   int64 `json:"steps"`
	Samples int64 `json:"samples"`
	Epochs  int   `json:"epochs"`
	// EpochSteps and EpochSamples are those that belong to the epoch it is in.
	EpochSteps   int64 `json:"epoch_steps"`
	EpochSamples int64 `json:"epoch_samples"`
}

// Advance moves on by a report.
func (p *Position) Advance(r Report) {
	p.Steps, p.EpochSteps = p.Steps+r.Steps, p.EpochSteps+r.Steps
	p.Samples, p.EpochSamples = p.Samples+r.Samples, p.EpochSamples+r.Samples
	if r.EpochEnd != nil {
		p.Epochs, p.EpochSteps, p.EpochSamples = p.Epochs+1, 0, 0
	}
}

// Trail is how far a rank has come, and how far it had with its latest report that was neither [Report.Interim] nor [Report.RowsPending].
type Trail struct {
	Position Position `json:"position"`
	Pushed   Position `json:"pushed"`
}

// Trail returns that of a rank which has pushed all its steps.
func (p Position) Trail() Trail { return Trail{p, p} }

// Advance moves on by a report.
func (t *Trail) Advance(r Report) {
	if t.Position.Advance(r); r.lasts() {
		t.Pushed = t.Position
	}
}

// Validate refuses a position that no worker can have reached.
func (p Position) Validate() error {
	if min(p.EpochSteps, p.EpochSamples) < 0 || p.Steps < p.EpochSteps || p.Samples < p.EpochSamples || max(p.Steps, p.Samples) > 1<<50 || p.Epochs < 0 {
		return errors.New("the position is impossible")
	}
	return nil
}
