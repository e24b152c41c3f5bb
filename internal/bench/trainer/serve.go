package trainer

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/bench/dataset"
	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	learningRate = 0.02
	momentum     = 0.9
)

var hidden = []int{256, 192}

// Save writes a data set for trainers to load.
func Save(path string, set *dataset.Set) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(set), file.Close())
}

type trainer struct {
	answers *json.Encoder
	place   Order // the order to load
	run     Order // the order to prepare
	set     dataset.Set
	model   *mlp
}

// Serve carries out orders with the Go model until they end.
func Serve(ctx context.Context, orders io.Reader, answers io.Writer) error {
	t := &trainer{answers: json.NewEncoder(answers)}
	for decoder := json.NewDecoder(orders); ; {
		var order Order
		if err := decoder.Decode(&order); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		answer, err := t.do(ctx, order)
		if err != nil {
			answer = Answer{Error: err.Error(), Diverged: errors.Is(err, sparse.ErrNotFinite)}
		}
		if err := t.answers.Encode(answer); err != nil {
			return err
		}
	}
}

func (t *trainer) do(ctx context.Context, order Order) (Answer, error) {
	switch order.Op {
	case Load:
		t.place = order
		file, err := os.Open(order.Data)
		if err != nil {
			return Answer{}, err
		}
		defer file.Close()
		return Answer{}, gob.NewDecoder(file).Decode(&t.set)
	case Prepare:
		t.run, t.model = order, newMLP(t.set.Width, hidden, t.set.Classes, order.Seed)
		if t.place.Rank > 0 {
			return Answer{}, nil
		}
		return Answer{Layout: t.model.layout}, WriteMark(t.place.Dir, 0, t.model.weights)
	case Train:
		return t.train(ctx, order)
	default:
		return t.evaluate(order.Mark)
	}
}

// heldOut is the number of rows, at the end, that are only scored.
func (t *trainer) heldOut() int { return min(t.set.Rows()/5, 4000) }

func (t *trainer) train(ctx context.Context, order Order) (_ Answer, err error) {
	m, rank := t.model, t.place.Rank
	var link *exchanger
	if order.Ticket != nil {
		if link, err = join(ctx, *order.Ticket, m, rank); err != nil {
			return Answer{}, err
		}
		defer link.Close()
	}
	rows := t.set.Rows() - t.heldOut()
	first, count := rows*rank/t.place.Workers, max(1, rows/t.place.Workers)
	rng := rand.New(rand.NewPCG(t.run.Seed, uint64(1+rank)))
	labels, velocity := make([]float32, batchSize), make([]float32, len(m.weights))
	start, stalled := time.Now(), time.Duration(0)
	for step := range order.Steps {
		for r := range labels {
			i := first + rng.IntN(count)
			labels[r] = t.set.Labels[i]
			copy(row(m.input, r), t.set.Row(i))
		}
		m.forward(labels)
		m.backward()
		rate := float32(learningRate * t.run.Rate * min(1, 2*(1-float64(step)/float64(order.Steps))))
		for i, g := range m.gradients {
			// The addend keeps the velocity of a dead unit from decaying into slow subnormal numbers.
			velocity[i] = momentum*velocity[i] + g + 1e-30
			m.weights[i] -= rate * velocity[i]
		}
		if link != nil {
			before := time.Now()
			if err := link.step(step == order.Steps-1); err != nil {
				return Answer{}, err
			}
			stalled += time.Since(before)
		}
		if mark := (step + 1) * order.Marks / order.Steps; rank == 0 && mark > step*order.Marks/order.Steps {
			if link == nil {
				err = WriteMark(t.place.Dir, mark, m.weights)
			}
			if err := errors.Join(err, t.answers.Encode(Answer{Mark: mark})); err != nil {
				return Answer{}, err
			}
		}
	}
	return Answer{Stall: stalled.Seconds() / time.Since(start).Seconds()}, nil
}

func (t *trainer) evaluate(mark int) (Answer, error) {
	m := t.model
	if err := ReadMark(t.place.Dir, mark, m.weights); err != nil {
		return Answer{}, err
	}
	var loss, right float64
	for first := t.set.Rows() - t.heldOut(); first < t.set.Rows(); first += batchSize {
		copy(m.input.Data, t.set.Features[first*t.set.Width:])
		l, n := m.forward(t.set.Labels[first:min(first+batchSize, t.set.Rows())])
		loss, right = loss+l, right+float64(n)
	}
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return Answer{}, sparse.ErrNotFinite
	}
	answer := Answer{Loss: loss / float64(t.heldOut())}
	if m.classifies {
		answer.Accuracy = new(right / float64(t.heldOut()))
	}
	return answer, nil
}

// exchanger does for the Go model what Python's Worker does for a module.
type exchanger struct {
	*agent.Worker
	settings         sparkjob.Settings
	weights, staging []float32
	steps            int // since the last push
}

func join(ctx context.Context, ticket agent.Ticket, m *mlp, rank int) (_ *exchanger, err error) {
	e := &exchanger{settings: ticket.Settings, weights: m.weights, staging: append([]float32(nil), m.weights...)}
	options := agent.Options{Rank: rank, Quorum: ticket.Settings.Workers, QuorumWait: 60}
	if e.Worker, err = agent.Join(ctx, ticket, m.layout, e.staging, options); err != nil {
		return nil, err
	}
	copy(e.weights, e.staging)
	return e, nil
}

func (e *exchanger) step(last bool) error {
	if e.steps++; e.steps < e.settings.Steps() && !last {
		select {
		case <-e.Settled():
			return e.collect()
		default:
			return nil
		}
	}
	if err := e.collect(); err != nil {
		return err
	}
	copy(e.staging, e.weights)
	e.Push(sparkjob.Report{Steps: int64(e.steps), Samples: int64(e.steps * batchSize)}, last)
	if e.steps = 0; last || e.settings.Lockstep() {
		return e.collect()
	}
	return nil
}

func (e *exchanger) collect() error {
	if e.Settled() == nil {
		return nil
	}
	err := e.Collect()
	for i, correction := range e.staging {
		e.weights[i] += correction
	}
	return err
}
