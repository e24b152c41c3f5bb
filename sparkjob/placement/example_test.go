package placement_test

import (
	"fmt"

	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

func Example() {
	// Two heavy jobs halve each other's speed. A light one harms nobody.
	var history []placement.Observation
	for _, seen := range []struct {
		model, neighbor string
		speed           float64
	}{{"heavy", "", 100}, {"heavy", "heavy", 50}, {"heavy", "light", 98}, {"light", "", 10}, {"light", "heavy", 10}} {
		site := placement.Site{Type: "cpu"}
		if seen.neighbor != "" {
			site.Neighbors = []placement.Neighbor{{Signature: placement.Signature{Model: seen.neighbor}, Load: 1}}
		}
		situation := placement.Situation{Signature: placement.Signature{Model: seen.model}, Workers: 1, Sites: []placement.Site{site}}
		history = append(history, placement.Observation{Situation: situation, Speed: seen.speed})
	}
	job := func(model string) *placement.Job {
		return &placement.Job{Signature: placement.Signature{Model: model}, Workers: 1, Slots: 1}
	}

	cluster := placement.NewCluster([]placement.Host{{Name: "a", Type: "cpu", Devices: 1, Slots: 2}, {Name: "b", Type: "cpu", Devices: 1, Slots: 2}})
	_, _ = cluster.Adopt(job("heavy"), []string{"a"}), cluster.Adopt(job("light"), []string{"b"})
	policy, _ := placement.NewPolicy(placement.Default, placement.Learn(history), cluster, 1)
	next := job("heavy")
	policy.Place(cluster, []*placement.Job{next})
	fmt.Println(cluster.HostsOf(next))
	// Output: [b]
}
