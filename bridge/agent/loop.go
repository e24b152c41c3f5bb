package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// Loop keeps a flat vector of weights in step with a job while Go code trains them.
type Loop struct {
	*Worker
	// Order is the latest that it has obeyed.
	Order Order

	weights, staging []float32
	report           sparkjob.Report // since the last push
	steps            int64
	obeyed, beaten   time.Time
}

// NewLoop joins a job, and loads its published centre into weights.
func NewLoop(ctx context.Context, ticket Ticket, layout sparkjob.Layout, weights []float32, options Options) (*Loop, error) {
	if len(ticket.Settings.RowTables(layout)) > 0 {
		return nil, errors.New("a loop in Go cannot train a job with tables")
	}
	options.Window = make([]float32, ticket.Settings.WindowLen(layout))
	l := &Loop{weights: weights, staging: slices.Clone(weights)}
	var err error
	if l.Worker, err = Prepare(ctx, ticket, layout, l.staging, options); err != nil {
		return nil, err
	}
	for i := range l.Fragments() {
		l.machine.Fill(i+1, weights)
		l.Prime(i + 1)
	}
	if l.Order, err = l.Join(ctx); err != nil {
		return nil, err
	}
	copy(weights, l.staging)
	for i := range l.Fragments() {
		l.machine.Load(i+1, weights)
	}
	l.steps, l.obeyed = l.Position().Steps, time.Now()
	return l, nil
}

// Step follows the steps of a report. It exchanges if that is due, and must be called several times in each lease.
func (l *Loop) Step(report sparkjob.Report) error {
	if time.Since(l.beaten) >= seconds(l.ticket.Settings.Lease/4) {
		l.beaten = time.Now()
		l.Beat()
	}
	if o := l.Order; l.steps+report.Steps >= o.Step || o.Seconds > 0 && time.Since(l.obeyed) >= seconds(o.Seconds) {
		return l.Do(Train, report)
	}
	l.count(report)
	select {
	case order := <-l.orders:
		l.obey(order)
	case <-l.ended:
		return l.err
	default:
	}
	return nil
}

// Do follows the steps of a report, if any, and returns once the need is met.
func (l *Loop) Do(need Need, report sparkjob.Report) error {
	l.count(report)
	for l.Ask(need, l.steps); ; {
		order, err := l.Next()
		if err != nil {
			return err
		}
		if l.obey(order); order.Final {
			return nil
		}
	}
}

func (l *Loop) count(report sparkjob.Report) {
	l.steps += report.Steps
	l.report.Merge(report)
}

func (l *Loop) obey(order Order) {
	l.Order, l.obeyed = order, time.Now()
	if l.machine.Add(order, l.weights); order.Copy {
		copy(l.staging, l.weights)
		l.Copied(l.report)
		l.report = sparkjob.Report{}
	}
	if l.machine.Fill(order.CopyFragment, l.weights); order.AddFragment+order.CopyFragment > 0 {
		l.Passed()
	}
}
