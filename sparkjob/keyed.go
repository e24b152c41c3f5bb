package sparkjob

import "fmt"

// Limits on a job's keyed tables.
const (
	MaxKeyedTables = 1024
	MaxKeyedWidth  = 1 << 12
)

// KeyedTable describes a table whose rows are found by 64-bit keys. One of raw ids has no size, and lives on the shards alone.
type KeyedTable struct {
	Name  string `json:"name"`
	Width int    `json:"width"`
	// A new row follows from Seed and its key. Its values are uniform between -Bound and Bound.
	Seed  uint32  `json:"seed"`
	Bound float32 `json:"bound"`
	// MinCount is how often a key must have been seen for a worker to make its row.
	MinCount int `json:"min_count"`
	// ForgetAfter, unless it is 0, is how many jobs in a row may start from a row without training it.
	ForgetAfter int `json:"forget_after"`

	// A table that is in the layout begins at Offset there, and has the keys from 0 to Rows - 1. A shard holds how far
	// each row has moved from its first values or, if it is Absolute, the values of those that have moved.
	Rows, Offset int  `json:"-"`
	Absolute     bool `json:"-"`
	// Workers are all that train such a table.
	Workers int `json:"-"`
}

// Sized reports whether the table is in the layout.
func (t KeyedTable) Sized() bool { return t.Rows > 0 }

func (s Settings) validateKeyed() error {
	if len(s.Keyed) > MaxKeyedTables {
		return fmt.Errorf("the model has %d tables for raw ids; the limit is %d", len(s.Keyed), MaxKeyedTables)
	}
	for _, t := range s.Keyed {
		if t.Width < 1 || t.Width > MaxKeyedWidth {
			return fmt.Errorf("table %q must have a width from 1 to %d, got %d", t.Name, MaxKeyedWidth, t.Width)
		}
	}
	return nil
}

// KeyedNames returns those of the keyed tables, in order.
func (s Settings) KeyedNames() (names []string) {
	for _, t := range s.Keyed {
		names = append(names, t.Name)
	}
	return names
}
