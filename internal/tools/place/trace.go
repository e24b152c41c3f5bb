package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// parseTrace reads job arrivals, in any order.
func parseTrace(data []byte) (arrivals []placement.Arrival, err error) {
	type entry struct {
		Type    string   `yaml:"job_type"`
		Steps   *float64 `yaml:"steps"`
		Arrival *float64 `yaml:"arrival_s"`
		Workers *whole   `yaml:"workers"`
	}
	err = entries(data, "jobs", ignoreOthers, func(e *entry) error {
		if e.Type == "" || e.Steps == nil || e.Arrival == nil || e.Workers == nil {
			return errors.New("each job needs job_type, steps, arrival_s and workers")
		}
		job := placement.Job{Signature: signatureOf(strings.Join(strings.Fields(e.Type), " ")), AllReduce: true, Workers: int(*e.Workers), Slots: 1, Work: *e.Steps}
		arrivals = append(arrivals, placement.Arrival{Job: job, Seconds: *e.Arrival})
		return cmp.Or(within("steps", *e.Steps, 1, 1e15), within("arrival_s", *e.Arrival, 0, 1e12), within("workers", float64(*e.Workers), 1, 9999))
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(arrivals, func(a, b placement.Arrival) int { return cmp.Compare(a.Seconds, b.Seconds) })
	for i := range arrivals {
		arrivals[i].Name = fmt.Sprint("arrival ", i+1)
	}
	return arrivals, nil
}

func within(name string, x, lowest, highest float64) error {
	if x >= lowest && x <= highest {
		return nil
	}
	return fmt.Errorf("%s must be from %g to %g, got %g", name, lowest, highest, x)
}
