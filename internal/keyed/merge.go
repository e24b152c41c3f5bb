package keyed

import (
	"errors"
	"iter"
	"math"
)

var errEnough = errors.New("no more rows are wanted")

// Merged gives the rows that have changed, and a shard's other rows of the bases, of which any may be nil. Each
// table's come in the order of their hashes, as those that have changed must.
func Merged(bases []*Base, shard, shards int, changed Source) Source {
	return func(f func(Row) error) error {
		cursors := make([]cursor, len(bases))
		for i, b := range bases {
			if b != nil {
				defer cursors[i].start(b, shard, shards)()
			}
		}
		err := changed(func(r Row) error {
			if r.Table < len(cursors) {
				if err := cursors[r.Table].upTo(Hash(r.Key), f); err != nil {
					return err
				}
				if c := &cursors[r.Table]; c.more && c.row.Key == r.Key {
					c.row, c.more = c.next()
				}
			}
			return f(r)
		})
		for i := 0; err == nil && i < len(cursors); i++ {
			c := &cursors[i]
			if err = c.upTo(math.MaxUint64, f); err == nil && c.more { // the one key that has the last hash
				err = f(c.row)
				c.next()
				err = errors.Join(err, c.err)
			}
		}
		return err
	}
}

// cursor stands at a row of a base.
type cursor struct {
	next func() (Row, bool)
	row  Row
	more bool
	err  error
}

func (c *cursor) start(b *Base, shard, shards int) (stop func()) {
	c.next, stop = iter.Pull(func(yield func(Row) bool) {
		c.err = b.Rows(shard, shards)(func(r Row) error {
			if !yield(b.aged(r)) {
				return errEnough
			}
			return nil
		})
	})
	c.row, c.more = c.next()
	return stop
}

// upTo passes on the rows before a hash.
func (c *cursor) upTo(hash uint64, f func(Row) error) error {
	for ; c.more && Hash(c.row.Key) < hash; c.row, c.more = c.next() {
		if err := f(c.row); err != nil {
			return err
		}
	}
	return c.err
}
