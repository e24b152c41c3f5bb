package keyed_test

import (
	"fmt"

	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// One worker trains the row of key 7, and another asks for that and for a key that nobody has trained.
func Example() {
	tables := []sparkjob.KeyedTable{{Name: "users", Width: 2}}
	shard := keyed.NewShard(tables, 1)
	push := keyed.Request{Moved: []int64{7}, Versions: []uint8{0}, Bases: []float32{0, 0}, Moves: []float32{1, -2}, Squares: []float32{4}, Names: [][]byte{nil}}
	message, _ := keyed.EncodeRequests(tables, []keyed.Request{push}, true)
	requests, _ := keyed.DecodeRequests(tables, message, true)
	shard.Apply(requests)

	reply := shard.Answer([]keyed.Request{{Wanted: []int64{7, 8}, Held: []uint8{0, 0}}})[0]
	fmt.Printf("%d %g\n", reply.Versions, reply.Values)
	// Output: [1 0] [1 -2]
}
