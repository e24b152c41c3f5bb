package bench

import (
	"fmt"
	"time"

	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

// Replacement is what became of the worker that --kill ended.
type Replacement struct {
	// KilledAt is the steps that it had taken, and ResumedAt those that the job had heard of.
	KilledAt  float64 `json:"killed_at"`
	ResumedAt float64 `json:"resumed_at"`
	// Seconds are those of the run at the kill.
	Seconds float64 `json:"seconds"`
}

// trainThroughKill has the victim train until halfway, kills it, and gives its order to the spare.
func (r *runner) trainThroughKill(victim *process, order trainer.Order, mark func(trainer.Answer) error) (trainer.Answer, error) {
	order.Doomed = true
	last, err := victim.ask(order, mark)
	if err != nil {
		return last, err
	}
	if err := victim.kill(); err != nil {
		return last, fmt.Errorf("--kill: %w", err)
	}
	record := &Replacement{KilledAt: float64(last.Samples) / float64(r.batch), Seconds: time.Since(r.start).Seconds()}
	r.record.Replacement, order.Doomed = record, false
	answer, err := r.pool.processes[r.Workers].ask(order, mark)
	record.ResumedAt = float64(answer.Samples) / float64(r.batch)
	return answer, err
}
