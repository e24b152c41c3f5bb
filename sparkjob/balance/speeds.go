package balance

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// A trace has at most maxPoints, and all of a job's together maxJobPoints.
	maxPoints, maxJobPoints = 256, 20_000
	// slowSpeed is the share of the mean speed below which a worker is called slow.
	slowSpeed = 0.75
)

// trace is a worker's timings over the whole job. It keeps every other one when it is full.
type trace struct {
	points        []sparkjob.Timing
	latest        sparkjob.Timing
	count, halved int
}

func (t *trace) add(point sparkjob.Timing, workers int) {
	if t.count%(1<<t.halved) == 0 {
		t.points = append(t.points, point)
	}
	t.latest, t.count = point, t.count+1
	if len(t.points) > min(maxPoints, maxJobPoints/workers) {
		for i := 0; i < len(t.points); i += 2 {
			t.points[i/2] = t.points[i]
		}
		t.points, t.halved = t.points[:(len(t.points)+1)/2], t.halved+1
	}
}

// speed is in steps of the nominal batch a second or, in a job without one, in samples or steps.
func (w *worker) speed() float64 {
	at := level{w.latest.Batch, w.latest.StepSeconds}
	switch {
	case w.measured > 0:
		at = level{w.batch, w.step()}
	case w.count == 0:
		return 0
	case w.nominal == 0 || at.batch == 0:
		return float64(max(1, at.batch)) / at.seconds
	}
	return 1 / w.cost(at, w.fixedShare()).seconds(int64(w.nominal))
}

// Speeds describes every rank that has been held. detail adds their timings.
func (b *Balancer) Speeds(detail bool) (speeds []sparkjob.WorkerSpeed) {
	var sum, timed float64
	for rank := range b.workers {
		w := &b.workers[rank]
		if !w.joined {
			continue
		}
		p := sparkjob.WorkerSpeed{Rank: rank, Batch: w.batch, StepSeconds: w.latest.StepSeconds, Speed: w.speed(), Rows: w.rows, Samples: w.done}
		if detail {
			p.Timings = slices.Clone(w.points)
		}
		if speeds = append(speeds, p); p.Speed > 0 {
			sum, timed = sum+p.Speed, timed+1
		}
	}
	for i := range speeds {
		if p := &speeds[i]; p.Speed > 0 {
			p.Speed *= timed / sum
			p.Slow = p.Speed < slowSpeed
		}
	}
	return speeds
}
