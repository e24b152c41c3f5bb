package easgd_test

import (
	"fmt"
	"log"

	"github.com/sparsewire/sparsewire/easgd"
)

// One elastic exchange, in a job of two workers.
func Example() {
	rule, blocks := easgd.Elastic, []easgd.Block{{Len: 2}}
	center, err := easgd.NewCenter(rule, blocks, []float32{0, 0})
	if err != nil {
		log.Fatal(err)
	}
	staging := []float32{0, 0}
	replica := easgd.NewReplica(rule, blocks, [][]float32{staging})

	copy(staging, []float32{10, -20}) // the worker's weights, after some training
	q, err := replica.Push(easgd.PushOptions{Workers: 2, Density: 1})
	if err != nil {
		log.Fatal(err)
	}
	push, err := center.Check(q)
	if err != nil {
		log.Fatal(err)
	}
	center.Apply(push, easgd.Origin{Workers: 2})

	fmt.Println("the worker adds", staging)
	fmt.Println("the centre is", center.AppendBlock(nil, 0))
	// Output:
	// the worker adds [-4.5 9]
	// the centre is [4.5 -9]
}
