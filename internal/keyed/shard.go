package keyed

import (
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// Shard is one server's rows of a job's keyed tables.
//
// Of n tables, number n+i holds the keys of table i that are still too rare for a row. It has no values, and
// counts how often each was seen in the place of its pushes.
type Shard struct {
	specs  []sparkjob.KeyedTable
	tables []table
	cut    uint16 // the next
}

// NewShard returns one without rows.
func NewShard(s sparkjob.Settings) *Shard {
	shard := &Shard{specs: s.Keyed, tables: make([]table, 2*len(s.Keyed)), cut: 1}
	for i := range shard.tables {
		shard.tables[i].shards = uint64(s.Shards)
	}
	for i, spec := range s.Keyed {
		shard.tables[i].width = spec.Width
	}
	return shard
}

func (s *Shard) rare(table int) *table { return &s.tables[len(s.specs)+table] }

// Size returns the rows, and the values in them.
func (s *Shard) Size() (rows, values int) {
	for i, spec := range s.specs {
		rows, values = rows+s.tables[i].rows, values+s.tables[i].rows*spec.Width
	}
	return rows, values
}

// Growth returns about the bytes that Apply would add.
func (s *Shard) Growth(requests []Request) (size int64) {
	for i, r := range requests {
		for j, key := range r.Moved {
			if t := &s.tables[i]; r.Versions[j] == 0 && t.find(key) < 0 {
				size += t.cost(r.Names[j])
			}
		}
		for _, key := range r.Seen {
			if s.rare(i).find(key) < 0 {
				size += rowOverhead
			}
		}
	}
	return size
}

// Apply takes in a worker's moves and counts. It has one request for each table.
func (s *Shard) Apply(requests []Request) {
	for i, r := range requests {
		t := &s.tables[i]
		for j, key := range r.Moved {
			row := t.find(key)
			if row < 0 {
				row = t.add(key, r.Names[j])
				Start(t.values(row), s.specs[i], key)
			}
			st, move := t.state(row), r.Moves[j*t.width:][:t.width]
			share := shareOf(t.values(row), move, r.reaches[j], missed(st.pushes, r.Versions[j]), st.squares, r.Squares[j])
			for k, x := range move {
				t.values(row)[k] += share * x
			}
			*st = state{st.squares + r.Squares[j], max(1, st.pushes+1), s.cut, 0, max(1, codeOf(rootMeanSquare(move)), st.stride-min(st.stride, 2))}
		}
		for j, key := range r.Seen {
			row := s.rare(i).find(key)
			if row < 0 {
				row = s.rare(i).add(key, nil)
			}
			st := s.rare(i).state(row)
			st.pushes, st.cut = uint32(min(math.MaxUint32, uint64(st.pushes)+uint64(r.Counts[j]))), s.cut
		}
	}
}

// missed counts the pushes that a row has had since a version.
func missed(pushes uint32, version uint8) float32 {
	if version == 0 {
		return float32(pushes)
	}
	return float32((255 + int(versionOf(pushes)) - int(version)) % 255)
}

// shareOf returns how much of a move a row takes. If it has missed other workers' pushes, two things lessen that.
// The row goes no further along the move than the worker did. And the worker's steps were longer than Adagrad's
// would have been with those pushes' squares, which are taken to be like its own.
func shareOf(row, move []float32, reach, missed, squares, added float32) float32 {
	if missed == 0 {
		return 1
	}
	share := min(1, max(0, 1-(along(row, move)-reach)))
	if added > 0 {
		share *= float32(math.Sqrt(float64((max(0, squares-missed*added) + added) / (squares + added))))
	}
	return share
}

// along returns how far a row lies in the direction of a move, in lengths of that move.
func along(row, move []float32) float32 {
	var both, own float64
	for j, x := range move {
		both, own = both+float64(x)*float64(row[j]), own+float64(x)*float64(x)
	}
	return float32(max(-1e6, min(1e6, both/max(own, 1e-60))))
}

// Answer returns what the worker lacks of the rows that it wants.
func (s *Shard) Answer(requests []Request) []Reply {
	replies := make([]Reply, len(requests))
	for i, r := range requests {
		t, reply := &s.tables[i], &replies[i]
		reply.Versions = make([]uint8, len(r.Wanted))
		for j, key := range r.Wanted {
			row := t.find(key)
			if row < 0 {
				reply.Counts = append(reply.Counts, s.timesSeen(i, key))
				continue
			}
			st := t.state(row)
			if reply.Versions[j] = versionOf(st.pushes); reply.Versions[j] != r.Held[j] {
				reply.Squares, reply.Values, reply.strides = append(reply.Squares, st.squares), append(reply.Values, t.values(row)...), append(reply.strides, st.stride)
			}
		}
	}
	return replies
}

func (s *Shard) timesSeen(table int, key int64) uint32 {
	if row := s.rare(table).find(key); row >= 0 {
		return s.rare(table).state(row).pushes
	}
	return 0
}

// check reads a file of rows, and returns about the bytes that Load would add.
func (s *Shard) check(file []byte) (size int64, _ error) {
	err := Read(bytes.NewReader(file), func(r Row) error {
		if err := s.fits(r); err != nil {
			return err
		}
		if t := &s.tables[r.Table]; t.find(r.Key) < 0 {
			size += t.cost(r.Name)
		}
		return nil
	})
	return size, err
}

func (s *Shard) fits(r Row) error {
	if r.Table >= len(s.tables) || len(r.Values) != s.tables[r.Table].width {
		return fmt.Errorf("the job has no table %d of width %d", r.Table, len(r.Values))
	}
	return nil
}

// Load takes the rows of a file, in place of any with the same keys.
func (s *Shard) Load(file io.Reader) error {
	return Read(file, func(r Row) error {
		if err := s.fits(r); err != nil {
			return err
		}
		t := &s.tables[r.Table]
		row := t.find(r.Key)
		if row < 0 {
			row = t.add(r.Key, r.Name)
		}
		copy(t.values(row), r.Values)
		*t.state(row) = state{r.Squares, max(1, r.Pushes), s.cut, uint8(min(r.Idle, math.MaxUint8)), 0}
		return nil
	})
}

// write writes a file of the rows that have changed since a cut. Since cut 0, that is all.
func (s *Shard) write(out io.Writer, since uint16) error {
	w := NewWriter(out)
	for i := range s.tables {
		t := &s.tables[i]
		err := t.each(since, func(row int) error {
			st := t.state(row)
			return w.Add(Row{i, t.key(row), st.squares, st.pushes, uint16(st.idle), t.values(row), t.name(row)})
		})
		if err != nil {
			return err
		}
	}
	return w.Close()
}

// bytes returns about the memory that its rows take.
func (s *Shard) bytes() (size int64) {
	for i := range s.tables {
		size += int64(s.tables[i].rows) * s.tables[i].cost(nil)
		for _, c := range s.tables[i].chunks {
			size += int64(len(c.text) + 4*len(c.ends))
		}
	}
	return size
}
