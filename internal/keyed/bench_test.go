package keyed

import (
	"math/rand/v2"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// BenchmarkExchange has two workers take turns to push a third of a table's rows, and to hear of the other's.
func BenchmarkExchange(b *testing.B) {
	const rows = 60_000
	rng, large := rand.New(rand.NewPCG(1, 1)), sparkjob.Layout{layout[0], {Name: "table", Shape: []int{rows, width}, Kind: sparkjob.Weight}}
	store, tables := must(Open(withSize(false), large, optionsIn(b.TempDir()))), withSize(false).RowTables(large)
	defer store.Close()
	var pushes [2]Request
	for i := range pushes {
		var keys []int64
		for key := range int64(rows) {
			if rng.IntN(3) == 0 {
				keys = append(keys, key)
			}
		}
		pushes[i] = following(pushOf(0, keys...))
		for j := range pushes[i].Moves {
			pushes[i].Moves[j] = float32(rng.NormFloat64())
		}
	}
	var positions [2]uint64
	for turn := 0; b.Loop(); turn++ {
		requests := []Request{{}, pushes[turn%2]}
		parts := Split(tables, requests, 1)
		parts[0][1].Position = positions[turn%2]
		h := Header{Worker: &sparkjob.Identity{Rank: turn % 2}, Seq: uint64(turn + 1)}
		replies := must(DecodeReplies(tables, parts[0], must(store.Exchange(h, must(EncodeRequests(tables, parts[0], false)))), false))
		positions[turn%2] = replies[1].Position
		Join(tables, requests, parts, [][]Reply{replies})
	}
}
