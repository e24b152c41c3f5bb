package trainer

import (
	"cmp"
	"context"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// exchanger does for the Go model what Python's Worker does for a module.
type exchanger struct {
	*agent.Worker
	settings         sparkjob.Settings
	weights, staging []float32
	part             *sparkjob.Assignment // the trainer's, which it keeps up to date
	report           sparkjob.Report      // since the last push
	timed            float64              // the steps in the report's StepSeconds
	cadence          sparkjob.Cadence
	collected        time.Time
}

func join(ctx context.Context, ticket agent.Ticket, m *mlp, rank int, attempt int64, part *sparkjob.Assignment, rows int) (_ *exchanger, err error) {
	e := &exchanger{settings: ticket.Settings, weights: m.weights, staging: append([]float32(nil), m.weights...), part: part}
	e.report = sparkjob.Report{Planned: part.Quota, Rows: int64(rows)}
	options := agent.Options{Rank: rank, Attempt: attempt, Quorum: ticket.Settings.Workers, QuorumWait: 60}
	if e.Worker, err = agent.Join(ctx, ticket, m.layout, e.staging, options); err != nil {
		return nil, err
	}
	copy(e.weights, e.staging)
	e.cadence = e.Cadence()
	return e, nil
}

// step follows a step of so many samples, after which the worker has done so many in all.
func (e *exchanger) step(samples int, took time.Duration, done int64) error {
	r := &e.report
	if r.Steps, r.Samples = r.Steps+1, r.Samples+int64(samples); samples == e.part.Batch {
		if r.Batch != samples {
			r.Batch, e.timed = samples, 0
		}
		e.timed++
		r.StepSeconds += (took.Seconds() - r.StepSeconds) / e.timed
	}
	settled := false
	select {
	case <-e.Settled():
		settled = true
	default:
	}
	overdue := r.Steps >= int64(e.cadence.Longest)
	if settled || overdue || done >= e.part.Quota {
		if err := e.collect(); err != nil {
			return err
		}
	}
	if last := done >= e.part.Quota; overdue || last || e.due() {
		return e.push(last, done)
	}
	return nil
}

func (e *exchanger) due() bool {
	switch {
	case e.Settled() != nil:
		return false
	case e.cadence.Pause == 0:
		return e.report.Steps >= int64(e.cadence.Period)
	default:
		return time.Since(e.collected).Seconds() >= e.cadence.Pause
	}
}

func (e *exchanger) push(last bool, done int64) error {
	copy(e.staging, e.weights)
	e.Push(e.report, last)
	if e.report = (sparkjob.Report{}); !last && !e.settings.Lockstep() {
		return nil
	}
	err := e.collect()
	if last {
		e.part.Quota = done
	} else if err == nil && done >= e.part.Quota {
		return e.push(true, done)
	}
	return err
}

func (e *exchanger) collect() error {
	if e.Settled() == nil {
		return nil
	}
	err := e.Collect()
	share := e.Retarget()
	for i, x := range e.staging {
		if share > 0 {
			x = share * (x - e.weights[i])
		}
		e.weights[i] += x
	}
	e.cadence, e.collected = e.Cadence(), time.Now()
	news := e.Assignment()
	e.part.Batch, e.part.Quota = cmp.Or(news.Batch, e.part.Batch), cmp.Or(news.Quota, e.part.Quota)
	return err
}
