package bench

import (
	"fmt"
	"time"

	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

// mostKills bounds the spare processes, which all wait from the start of a run.
const mostKills = 32

// Replacement is what became of the latest worker that --kill ended.
type Replacement struct {
	// KilledAt is the steps that it had taken, and ResumedAt those that the job had heard of.
	KilledAt  float64 `json:"killed_at"`
	ResumedAt float64 `json:"resumed_at"`
	// Seconds are those of the run at the kill.
	Seconds float64 `json:"seconds"`
}

// trainThroughKills has the last rank's processes train one after another, and kills each but the last.
func (r *runner) trainThroughKills(order trainer.Order, mark func(trainer.Answer) error) (trainer.Answer, error) {
	processes := r.pool.processes[r.Workers-1:]
	for attempt := 0; ; attempt++ {
		if order.Doomed = 0; attempt < r.kills {
			order.Doomed = float64(attempt+1) / float64(r.kills+1)
		}
		answer, err := processes[attempt].ask(order, mark)
		if err != nil {
			return answer, err
		}
		step := float64(answer.Samples) / float64(r.batch)
		if attempt == r.kills {
			r.record.Replacement.ResumedAt = step
			return answer, nil
		}
		if err := processes[attempt].kill(); err != nil {
			return answer, fmt.Errorf("--kill: %w", err)
		}
		r.killed, r.record.Replacement = r.killed+1, &Replacement{KilledAt: step, Seconds: time.Since(r.start).Seconds()}
	}
}
