package pruning_test

import (
	"fmt"

	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

func Example() {
	weights := []float32{1, 5, 1.5, 1, -2, 1, 0.5, 1}
	replica := []float32{1, 1, 1, 1, 1, 1, 1, 1}

	var sampler pruning.Sampler
	sampler.Reset(len(weights), 0.25)
	sampler.Add(weights, replica)

	var v sparse.Vector
	sampler.Threshold().Select(&v, weights, replica, false)
	fmt.Println(v.Indices, v.Values)
	// Output: [1 4] [4 -3]
}
