package exchange

import (
	"math"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// acceleratorSeconds is how long a model on an accelerator trains on beside an exchange that is overdue.
	acceleratorSeconds = 10
	// reportSeconds is the least time between an exchange and an interim report, which costs some 500 bytes.
	reportSeconds = 1
	// youngEpochs are those that end with an exchange in any case, so that a run of few steps has some rounds.
	youngEpochs = 8
)

// schedule is what decides when a [Worker] next exchanges its weights, and when it reports without them.
type schedule struct {
	// The latest exchange of weights: its step, its time, and how long that was after the one before of the same weights.
	pushed          int64
	began, interval float64
	pushAt          float64 // when the servers want the next; 0 if they have not said
	reported        float64 // when the latest of either kind began
}

func (w *Worker) period() int64 { return int64(min(w.outcomes[0].pacing.Period, math.MaxInt32)) }

// turnSteps are those from one exchange to the next.
func (w *Worker) turnSteps() int64 { return w.period() / int64(w.turnsInPeriod()) }

// longestUnpushed is in seconds.
func (w *Worker) longestUnpushed() float64 {
	if w.settings.Period != nil || w.settings.Bandwidth != "" {
		return math.Inf(1)
	}
	return sparkjob.UnpushedSeconds
}

// limits returns the step and the time at which the next exchange of weights is due, whichever comes first.
// If the job is paced, its period holds only on average.
func (w *Worker) limits(exchanging bool) (step int64, at float64) {
	step, at = w.pushed+w.period(), math.Inf(1)
	longest, pushing := w.pushed+sparkjob.MostPeriods*w.period(), exchanging && !w.interim
	if !pushing {
		step, at = w.pushed+w.turnSteps(), w.oldestPush()+w.longestUnpushed()
	}
	switch {
	case !w.settings.Paced(), !pushing && w.pushAt == 0:
		return step, at
	case !pushing:
		return longest, min(at, w.pushAt)
	case w.options.Accelerated && w.settings.Staleness == nil && w.steps >= longest:
		return math.MaxInt64, w.began + acceleratorSeconds
	default:
		return longest, at
	}
}

func (w *Worker) due() bool {
	step, at := w.limits(w.unsettled > 0)
	return w.steps >= step || w.now >= at
}

// nextReport returns the step and the time that must both have come for an interim report. Those keep progress, a
// stop and the balancing of batches as prompt under a period that has grown as under the first.
func (w *Worker) nextReport() (step int64, at float64) {
	if first := int64(w.settings.Pacing().Period); w.turnSteps() > first {
		return w.position.Steps + first, w.reported + reportSeconds
	}
	return math.MaxInt64, 0
}

// reportDue is false if the weights will soon follow anyway.
func (w *Worker) reportDue() bool {
	step, at := w.nextReport()
	dueStep, dueAt := w.limits(false)
	return w.steps >= step && w.now >= at && 2*(dueStep-w.steps) > w.steps-w.position.Steps && 2*(dueAt-w.now) > w.now-w.reported
}

// nextAsk returns the step and the time at which the caller is to ask again, whichever comes first.
func (w *Worker) nextAsk(exchanging bool) (step int64, at float64) {
	step, at = w.limits(exchanging)
	switch reportStep, reportAt := w.nextReport(); {
	case exchanging:
	case w.steps < reportStep:
		step = min(step, reportStep)
	case w.now < reportAt:
		at = min(at, reportAt)
	}
	return step, at
}

// epochExchanges reports whether the end of this epoch calls for the weights, although they are not due.
func (w *Worker) epochExchanges() bool {
	return w.position.Epochs < youngEpochs || w.settings.Patience != nil
}
