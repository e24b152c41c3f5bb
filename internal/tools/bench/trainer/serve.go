package trainer

import (
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/tools/bench/dataset"
	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

const (
	learningRate = 0.02
	momentum     = 0.9
	// killWait is how long a doomed trainer waits for its end.
	killWait = time.Minute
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
	answers  *json.Encoder
	place    Order // the order to load
	run      Order // the order to prepare
	set      dataset.Set
	model    *mlp
	velocity []float32
	rng      *rand.Rand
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
		t.place.BatchSize = cmp.Or(order.BatchSize, batchSize)
		file, err := os.Open(order.Data)
		if err != nil {
			return Answer{}, err
		}
		defer file.Close()
		return Answer{}, gob.NewDecoder(file).Decode(&t.set)
	case Prepare:
		t.run, t.model = order, newMLP(t.set.Width, hidden, t.set.Classes, order.Seed)
		t.velocity, t.rng = make([]float32, len(t.model.weights)), rand.New(rand.NewPCG(order.Seed, uint64(1+t.place.Rank+order.Attempt*t.place.Workers)))
		if t.place.Rank > 0 {
			return Answer{}, nil
		}
		return Answer{Layout: t.model.layout, BatchSize: t.place.BatchSize}, WriteMark(t.place.Dir, 0, t.model.weights)
	case Time:
		seconds := make([]float64, 41)
		for i := range seconds {
			began := time.Now()
			t.step(order.BatchSize, 1)
			seconds[i] = time.Since(began).Seconds()
		}
		slices.Sort(seconds)
		return Answer{StepSeconds: seconds[len(seconds)/2]}, nil
	case Train:
		return t.train(ctx, order)
	default:
		return t.evaluate(order.Mark)
	}
}

// heldOut is the number of rows, at the end, that are only scored.
func (t *trainer) heldOut() int { return min(t.set.Rows()/5, 4000) }

// share is the number of rows that each worker draws from.
func (t *trainer) share() int { return max(1, (t.set.Rows()-t.heldOut())/t.place.Workers) }

// step trains on one batch, at so many times the run's learning rate.
func (t *trainer) step(size int, factor float64) {
	m, first := t.model, (t.set.Rows()-t.heldOut())*t.place.Rank/t.place.Workers
	m.resize(size)
	labels := make([]float32, size)
	for r := range labels {
		i := first + t.rng.IntN(t.share())
		labels[r] = t.set.Labels[i]
		copy(row(m.input, r), t.set.Row(i))
	}
	m.forward(labels)
	m.backward()
	rate, velocity := float32(learningRate*t.run.Rate*factor), t.velocity
	for i, g := range m.gradients {
		// The addend keeps the velocity of a dead unit from decaying into slow subnormal numbers.
		velocity[i] = momentum*velocity[i] + g + 1e-30
		m.weights[i] -= rate * velocity[i]
	}
}

func (t *trainer) train(ctx context.Context, order Order) (_ Answer, err error) {
	m, rank := t.model, t.place.Rank
	part := sparkjob.Assignment{Batch: t.place.BatchSize, Quota: int64(order.Steps * t.place.BatchSize)}
	var loop *agent.Loop
	var first int64 // the samples of earlier attempts
	heed := func() {
		part.Batch, part.Quota = cmp.Or(loop.Order.Batch, part.Batch), cmp.Or(loop.Order.Quota, part.Quota)
	}
	if order.Ticket != nil {
		options := agent.Options{Rank: rank, Attempt: int64(t.run.Attempt)}
		options.Quorum, options.QuorumWait = order.Ticket.Settings.Workers, 60
		if loop, err = agent.NewLoop(ctx, *order.Ticket, m.layout, m.weights, options); err != nil {
			return Answer{}, err
		}
		defer loop.Close()
		if err := loop.Step(sparkjob.Report{Planned: part.Quota, Rows: int64(t.share())}); err != nil {
			return Answer{}, err
		}
		first = loop.Position().Samples
		heed()
	}
	done, marked := first, int64(0)
	share := float64(first) / float64(part.Quota) // of the work that is done; a new quota does not make it jump
	var stalled, owed time.Duration
	start := time.Now()
	for done < part.Quota {
		began, size := time.Now(), int(min(int64(part.Batch), part.Quota-done))
		t.step(size, min(1, 2*(1-share))*math.Pow(float64(part.Batch)/float64(t.place.BatchSize), order.Scaling))
		if brake := order.Brakes[min(1, int(2*share))]; brake != (Cost{}) { // a sleep that runs over shortens the next
			owed += time.Duration((brake.Fixed + brake.PerSample*float64(size)) * float64(time.Second))
			time.Sleep(owed - time.Since(began))
			owed -= time.Since(began)
		}
		share += (1 - share) * float64(size) / float64(part.Quota-done)
		if done += int64(size); order.Doomed > 0 && float64(done) >= order.Doomed*float64(part.Quota) {
			return Answer{}, t.awaitKill(ctx, done)
		}
		if loop != nil {
			before, report := time.Now(), sparkjob.Report{Steps: 1, Samples: int64(size)}
			if size == part.Batch {
				report.Batch, report.StepSeconds = size, before.Sub(began).Seconds()
			}
			if err := loop.Step(report); err != nil {
				return Answer{}, err
			}
			if heed(); done >= part.Quota {
				if err := loop.Do(agent.Leave, sparkjob.Report{}); err != nil {
					return Answer{}, err
				}
			}
			stalled += time.Since(before)
		}
		for ; rank == 0 && marked < min(done, part.Quota)*int64(order.Marks)/part.Quota; marked++ {
			if loop == nil {
				err = WriteMark(t.place.Dir, int(marked)+1, m.weights)
			}
			if err := errors.Join(err, t.answers.Encode(Answer{Mark: int(marked) + 1})); err != nil {
				return Answer{}, err
			}
		}
	}
	took := time.Since(start)
	return Answer{Stall: stalled.Seconds() / took.Seconds(), Speed: float64(done-first) / (took - stalled).Seconds(), Samples: first}, nil
}

func (t *trainer) awaitKill(ctx context.Context, samples int64) error {
	if err := t.answers.Encode(Answer{Samples: samples}); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(killWait):
		return errors.New("the trainer was to be killed, and was not")
	}
}

func (t *trainer) evaluate(mark int) (Answer, error) {
	m := t.model
	if err := ReadMark(t.place.Dir, mark, m.weights); err != nil {
		return Answer{}, err
	}
	m.resize(batchSize)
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
