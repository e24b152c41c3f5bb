package sparse_test

import (
	"fmt"
	"log"

	"github.com/sparsewire/sparsewire/sparse"
)

func Example() {
	sent := sparse.Vector{Indices: []uint16{3, 500, 998}, Values: []float32{0.5, -1, 1.5}}
	run, err := new(sparse.Encoder).Append(nil, 0, 1000, &sent, sparse.Sign)
	if err != nil {
		log.Fatal(err)
	}

	_, body, _, err := sparse.Next(run, 1)
	if err != nil {
		log.Fatal(err)
	}
	var received sparse.Vector
	if err := sparse.Decode(&received, body, 1000); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(run), "bytes:", received.Indices, received.Values)
	// Output: 16 bytes: [3 500 998] [1 -1 1]
}
