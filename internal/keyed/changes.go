package keyed

import (
	"slices"
	"sort"
)

// lifeBits are those of a position that count within one life of a shard.
const lifeBits = 40

// changes orders a table's rows by their latest change, so a worker that holds them all can hear of just the news.
type changes struct {
	list   []change // in order; one that is not its row's latest is void
	latest []uint64 // by row
}

type change struct {
	position uint64
	row      int
}

func (c *changes) void(old change) bool { return c.latest[old.row] != old.position }

func (c *changes) add(row int, position uint64) {
	if row == len(c.latest) {
		c.latest = append(c.latest, 0)
	}
	c.latest[row], c.list = position, append(c.list, change{position, row})
	if 2*len(c.list) > 3*len(c.latest) {
		c.list = slices.DeleteFunc(c.list, c.void)
	}
}

// since returns up to so many rows that have changed after a position. If there are more, they come after `through`.
func (c *changes) since(position uint64, most int) (rows []int, through uint64, more bool) {
	for _, next := range c.list[sort.Search(len(c.list), func(i int) bool { return c.list[i].position > position }):] {
		if c.void(next) {
			continue
		} else if len(rows) == most {
			return rows, through, true
		}
		rows, through = append(rows, next.row), next.position
	}
	return rows, through, false
}
