package sparkjob_test

import (
	"fmt"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func ExampleLayout_Split() {
	layout := sparkjob.Layout{
		{Name: "embedding", Shape: []int{50_000, 64}, Kind: sparkjob.Frozen},
		{Name: "weight", Shape: []int{100, 64}, Kind: sparkjob.Weight},
		{Name: "bias", Shape: []int{100}, Kind: sparkjob.Weight},
	}
	for _, shard := range layout.Split(2) {
		fmt.Println(shard)
	}
	// Output:
	// [{weight 0 3200 false} {bias 6400 100 false}]
	// [{weight 3200 3200 false}]
}
