package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// runner makes one run.
type runner struct {
	*session
	record         Run
	workers        int
	batch          int // the workload's
	layout         sparkjob.Layout
	tables, shared string
	keyed          []sparkjob.KeyedTable
	values         []float32
	job            *agent.Job // nil for a method without servers
	start          time.Time
	kills, killed  int // how often the last worker is to be replaced, and has been
	pooled         bool
	marked         int // the latest mark that was taken
}

// run trains once, and also returns the number of weights.
func (s *session) run(ctx context.Context, m method, rate float64, seed uint64) (Run, int, error) {
	r := &runner{session: s, workers: m.processes(s.Config), record: Run{Method: m.text, Rate: rate, Seed: seed, Curve: make([]Point, s.Marks)}}
	r.pooled = m.name == pooled
	if m.settings != nil {
		r.kills = s.Kill
	}
	err := r.prepare(ctx, m)
	if r.job != nil {
		defer func() { _ = r.job.Close(ctx) }()
	}
	if err == nil {
		err = r.train(ctx, m)
	}
	for range r.killed {
		if err := r.pool.promoteSpare(s); err != nil {
			return r.record, 0, err
		}
	}
	if err == nil {
		err = r.evaluate()
	}
	if _, diverged := errors.AsType[divergedError](err); diverged {
		return Run{Method: m.text, Rate: rate, Seed: seed, Diverged: true}, r.layout.Weights(), nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r.record, r.layout.Weights(), err
}

func (r *runner) prepare(ctx context.Context, m method) error {
	order := trainer.Order{Op: trainer.Prepare, Method: m.name, Seed: r.record.Seed, Rate: r.record.Rate}
	for attempt := 1; attempt <= r.kills; attempt++ {
		spare, err := r.pool.spare(ctx, r.session, attempt)
		if err != nil {
			return err
		}
		order := order
		order.Attempt = attempt
		if _, err := spare.ask(order, nil); err != nil {
			return err
		}
	}
	err := r.pool.each(r.workers, func(rank int, worker *process) error {
		answer, err := worker.ask(order, nil)
		if rank == 0 {
			r.layout, r.tables, r.shared, r.keyed, r.batch = answer.Layout, answer.Tables, answer.Shared, answer.Keyed, answer.BatchSize
		}
		return err
	})
	if err != nil || m.settings == nil {
		return err
	}
	r.values = make([]float32, r.layout.Len())
	if err := trainer.ReadMark(r.dir, 0, r.values); err != nil {
		return err
	}
	settings := *m.settings
	settings.BatchSize, settings.Tables, settings.Shared, settings.Keyed = r.batch, r.tables, r.shared, r.keyed
	r.job, err = agent.Create(ctx, r.cluster, settings, r.layout, r.values)
	return err
}

// train is the timed part: connecting, the steps and the last exchange.
func (r *runner) train(ctx context.Context, m method) error {
	order := trainer.Order{Op: trainer.Train, Method: m.name, Steps: r.Steps, Marks: r.Marks, Scaling: m.scaling, Outer: m.outer}
	r.runs++
	order.Store = filepath.Join(r.dir, fmt.Sprint("store-", r.runs))
	if r.job != nil {
		order.Ticket = new(r.job.Ticket())
	}
	before, err := r.counters()
	if err != nil {
		return err
	}
	answers := make([]trainer.Answer, r.workers)
	r.start = time.Now()
	err = r.pool.each(r.workers, func(rank int, worker *process) (err error) {
		order := order
		order.Brakes = r.brakes(rank)
		mark := func(a trainer.Answer) error {
			if a.Mark == r.Marks || a.Mark <= r.marked {
				return nil // the last is taken when all workers have ended, and a replacement repeats the first
			}
			r.marked = a.Mark
			return r.mark(ctx, a.Mark, a.Received*int64(r.workers)) // an all-reduce loads all alike
		}
		if r.kills > 0 && rank == r.workers-1 {
			answers[rank], err = r.trainThroughKills(order, mark)
		} else {
			answers[rank], err = worker.ask(order, mark)
		}
		return err
	})
	if err != nil {
		return err
	}
	var received int64
	for _, a := range answers {
		received += a.Received
		r.record.OwnSpeeds += a.Speed
		r.record.Stall += a.Stall / float64(r.workers)
	}
	if err := r.mark(ctx, r.Marks, received); err != nil {
		return err
	}
	end := r.record.Curve[r.Marks-1]
	if r.record.Throughput = end.Steps * float64(r.workers*r.batch) / end.Seconds; r.pooled {
		r.record.Throughput *= float64(r.Workers)
	}
	after, err := r.counters()
	if r.lab != nil {
		r.record.Kernel = &netlab.Counters{Bytes: after.Bytes - before.Bytes, Packets: after.Packets - before.Packets, Dropped: after.Dropped - before.Dropped}
	}
	return err
}

func (r *runner) counters() (netlab.Counters, error) {
	if r.lab == nil {
		return netlab.Counters{}, nil
	}
	return r.lab.Counters()
}

// mark records the run so far. peerBytes stands for a method without servers.
func (r *runner) mark(ctx context.Context, mark int, peerBytes int64) error {
	point := &r.record.Curve[mark-1]
	*point = Point{Steps: float64((mark*r.Steps + r.Marks - 1) / r.Marks), Bytes: float64(peerBytes), Seconds: time.Since(r.start).Seconds()}
	if r.pooled { // in a ring all-reduce, all workers together send the gradient twice for each of them but one
		point.Bytes = point.Steps * 2 * float64(r.Workers-1) * 4 * float64(r.layout.Weights())
	}
	if r.job == nil {
		return nil
	}
	if err := r.job.Pull(ctx, r.layout, r.values, false); err != nil {
		return err
	}
	if err := r.job.WriteTables(trainer.TablePaths(r.dir, mark, len(r.keyed)), r.job.Rows(ctx, 0)); err != nil {
		return err
	}
	// Read after the pull, so that the model is never credited with less than it cost.
	status, err := r.job.Status(ctx, mark == r.Marks)
	if err != nil {
		return err
	}
	*point = Point{Steps: float64(status.Samples) / float64(r.workers*r.batch), Bytes: float64(status.Total()), Seconds: time.Since(r.start).Seconds()}
	r.record.Traffic, r.record.Tensors = &status.Traffic, status.Tensors
	if len(r.Speeds) > 0 {
		r.record.Speeds = status.Speeds
	}
	return trainer.WriteMark(r.dir, mark, r.values)
}

func (r *runner) evaluate() error {
	return r.pool.each(r.workers, func(rank int, worker *process) error {
		for i := rank; i < r.Marks; i += r.workers {
			answer, err := worker.ask(trainer.Order{Op: trainer.Evaluate, Mark: i + 1}, nil)
			if err != nil {
				return err
			}
			point := &r.record.Curve[i]
			point.Loss, point.Accuracy, point.AUC = answer.Loss, answer.Accuracy, answer.AUC
		}
		return nil
	})
}
