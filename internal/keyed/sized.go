package keyed

import (
	"fmt"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// A table with a size is in the job's layout, and each worker has its first values. So a row on a shard starts as
// zeros, and holds how far it has moved from them:
//
//	weights = exp(-decayed) * first + row
//
// Weight decay moves all rows. It travels as one number, and the workers' add up, as their moves do.

// decayKey is that of the row whose Squares, in a file, say how far such a table has decayed. It comes first.
const decayKey = -1

// followLen bounds the values in the rows of one reply that were not asked for by key.
var followLen = 1 << 23

func kept(decay float32) float32 { return float32(math.Exp(-float64(decay))) }

func scale(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

func (t *table) decay(by float32) {
	if by > 0 {
		t.decayed, t.squares = t.decayed+by, t.squares*math.Exp(-2*float64(by))
		for _, c := range t.chunks {
			scale(c.values, kept(by))
		}
	}
}

// Follow adds to what each request wants the rows that have changed since it last followed. It comes before
// [Shard.Apply], so that a worker does not hear of its own push.
func (s *Shard) Follow(requests []Request) {
	for i := range requests {
		r, t := &requests[i], s.table(i)
		if !r.Follow {
			continue
		}
		if r.Position>>lifeBits != s.position>>lifeBits {
			r.Position = 0
		}
		var rows []int
		rows, r.Position, r.more = t.changes.since(r.Position, max(1, followLen/len(requests)/(t.width+8)))
		for _, row := range rows {
			if _, wanted := slices.BinarySearch(r.Wanted, t.key(row)); !wanted {
				r.changed = append(r.changed, t.key(row))
			}
		}
		slices.Sort(r.changed)
		r.Wanted, r.Held = slices.Concat(r.Wanted, r.changed), slices.Concat(r.Held, make([]uint8, len(r.changed)))
	}
}

// Overlay returns a function that turns the first values in a model's flat vector into its weights, given the
// rows of all shards in turn. It takes those of [sparkjob.Settings.RowTables].
func Overlay(tables []sparkjob.KeyedTable, values []float32) func(Row) error {
	first := slices.IndexFunc(tables, sparkjob.KeyedTable.Sized)
	decayed := make([]bool, len(tables))
	return func(r Row) error {
		i := r.Table - first
		if i < first || i >= len(tables) || len(r.Values) != tables[i].Width || r.Key < decayKey || r.Key >= int64(tables[i].Rows) {
			return fmt.Errorf("the model has no row %d of width %d in a table %d", r.Key, len(r.Values), r.Table)
		}
		t := tables[i]
		switch all := values[t.Offset:][:t.Rows*t.Width]; {
		case r.Key == decayKey && !decayed[i] && r.Squares > 0:
			scale(all, kept(r.Squares))
		case r.Key == decayKey:
		case t.Absolute:
			copy(all[int(r.Key)*t.Width:], r.Values)
		default:
			for j, x := range r.Values {
				all[int(r.Key)*t.Width+j] += x
			}
		}
		decayed[i] = true
		return nil
	}
}
