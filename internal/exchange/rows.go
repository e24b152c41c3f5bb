package exchange

import (
	"sort"

	"github.com/sparsewire/sparsewire/easgd"
)

// Only may precede a Begin; see [easgd.Replica.Only]. It names each row by where it starts in the
// flat vector, and ignores those that are not in one of this shard's tables.
func (l *Link) Only(starts []int64) {
	var rows []easgd.Row
	for _, start := range starts {
		at := int(start)
		id := sort.Search(len(l.shard), func(id int) bool { return at < l.shard[id].Offset+l.shard[id].Len })
		if id < len(l.shard) && l.shard[id].Width > 0 && at >= l.shard[id].Offset {
			rows = append(rows, easgd.Row{Block: id, Index: (at - l.shard[id].Offset) / l.shard[id].Width})
		}
	}
	l.only = easgd.PushOptions{Partial: true, Rows: rows}
}

// Corrected follows the Settle of all of a worker's links, if Only preceded their Begin; see
// [easgd.Replica.Corrected].
func Corrected(links []*Link) (starts []int64, taken bool) {
	taken = true
	for _, l := range links {
		rows, took := l.replica.Corrected(), l.taken
		for _, row := range rows {
			starts = append(starts, int64(l.shard[row.Block].Offset+row.Index*l.shard[row.Block].Width))
		}
		taken = taken && took
	}
	return starts, taken
}
