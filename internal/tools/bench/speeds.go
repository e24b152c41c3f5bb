package bench

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

func (c Config) validateSpeeds() error {
	if len(c.LaterSpeeds) > 0 && len(c.Speeds) == 0 {
		return errors.New("--later-speeds needs --speeds")
	}
	for _, speeds := range [][]float64{c.Speeds, c.LaterSpeeds} {
		if len(speeds) > 0 && (len(speeds) != c.Workers || slices.ContainsFunc(speeds, func(s float64) bool { return !(s >= 0.01 && s <= 100) })) {
			return fmt.Errorf("speeds must be a number from 0.01 to 100 for each of the %d workers, got %v", c.Workers, speeds)
		}
	}
	return nil
}

// calibrate times the workload's step at two batch sizes, while nothing else runs.
func (s *session) calibrate() (*trainer.Cost, error) {
	worker := s.pool.processes[0]
	prepared, err := worker.ask(trainer.Order{Op: trainer.Prepare, Rate: 1}, nil)
	if err != nil {
		return nil, err
	}
	sizes, seconds := [2]int{max(2, prepared.BatchSize/4), 2*prepared.BatchSize + 1}, [2]float64{}
	for i, size := range sizes {
		answer, err := worker.ask(trainer.Order{Op: trainer.Time, BatchSize: size}, nil)
		if err != nil {
			return nil, err
		}
		seconds[i] = answer.StepSeconds
	}
	perSample := max(0, min(seconds[0]/float64(sizes[0]), (seconds[1]-seconds[0])/float64(sizes[1]-sizes[0])))
	return &trainer.Cost{Fixed: seconds[0] - perSample*float64(sizes[0]), PerSample: perSample}, nil
}

// brakes returns how long a worker's steps are to last, in each half of a run. The
// workers share one core's worth of speed, whatever their ratio.
func (s *session) brakes(rank int) (costs [2]trainer.Cost) {
	for half, speeds := range [][]float64{s.Speeds, s.LaterSpeeds} {
		if len(speeds) == 0 {
			speeds = s.Speeds
		}
		for _, speed := range speeds {
			costs[half].Fixed += s.step.Fixed * speed / speeds[rank]
			costs[half].PerSample += s.step.PerSample * speed / speeds[rank]
		}
	}
	return costs
}
