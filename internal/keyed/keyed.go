// Package keyed holds the rows of embedding tables on a job's shards, where they are found by 64-bit keys.
//
// A worker trains on copies of some rows. In one [Request] it hands over how far
// those have moved, and asks for the rows of its coming batches. It names the version of each that it holds, and
// hears only of those that differ:
//
//	worker  m = x - base    reach = base·m / m·m            EncodeRequests
//	shard   row += clip(reach + farthest - row·m / m·m) * m Shard.Apply
//	worker  x += row - base    base = row                   DecodeReplies
//
// So a row that one worker has trained gets all of its move, moves at right angles add up, and the same move counts twice at most.
//
// A table of raw ids lives here alone. One with a size is in each worker's model too; sized.go has what that adds.
//
// A [Shard] is pure state. A [Store] adds a lock, a log on disk, each table's [Base] and a bound on memory, and is safe for concurrent
// use. Rows are stored and handed over in one format; see [Writer].
package keyed

import (
	"math/bits"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// golden is 2^64 by the golden ratio.
const golden = 0x9e3779b97f4a7c15

// Hash orders the keys, and spreads them evenly. No two have the same. It is SplitMix64's finaliser.
func Hash(key int64) uint64 {
	x := uint64(key)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// ShardOf gives each shard one range of hashes, so that their rows are in order one after another.
func ShardOf(key int64, shards int) int { return shardOfHash(Hash(key), shards) }

func shardOfHash(hash uint64, shards int) int {
	shard, _ := bits.Mul64(hash, uint64(shards))
	return int(shard)
}

// Start writes the values that a row has before it is trained. Python's core/keyed/keys.py computes the same.
func Start(row []float32, t sparkjob.KeyedTable, key int64) {
	state, unit := Hash(key)+Hash(int64(t.Seed)), t.Bound/(1<<23)
	for j := range row {
		state += golden
		row[j] = float32(int32(Hash(int64(state))>>40)-1<<23) * unit
	}
}

// versionOf is 0 for a row that does not exist, and otherwise counts its pushes from 1 to 255 and over again.
func versionOf(pushes uint32) uint8 {
	if pushes == 0 {
		return 0
	}
	return uint8(1 + (pushes-1)%255)
}
