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
// Of n tables of raw ids, number n+i holds the keys of table i that are still too rare for a row. It has no values, and
// counts how often each was seen in the place of its pushes. The tables with a size follow, from number 2n.
type Shard struct {
	specs    []sparkjob.KeyedTable
	raw      int // n
	tables   []table
	cut      uint16 // the next
	position uint64 // of the latest change to a table with a size
}

// NewShard returns one of so many, without rows. It takes those of [sparkjob.Settings.RowTables].
func NewShard(specs []sparkjob.KeyedTable, shards int) *Shard {
	s := &Shard{specs: specs, cut: 1}
	for s.raw < len(specs) && !specs[s.raw].Sized() {
		s.raw++
	}
	s.tables = make([]table, len(specs)+s.raw)
	for i := range s.tables {
		s.tables[i].shards = uint64(shards)
	}
	for i, spec := range specs {
		s.table(i).width = spec.Width
	}
	return s
}

// table takes a place among the specs.
func (s *Shard) table(i int) *table {
	if i >= s.raw {
		i += s.raw
	}
	return &s.tables[i]
}

func (s *Shard) rare(i int) *table { return &s.tables[s.raw+i] }

// Size returns the rows, and the values in those of raw ids.
func (s *Shard) Size() (rows, values int) {
	for i, spec := range s.specs {
		if rows += s.table(i).rows; !spec.Sized() {
			values += s.table(i).rows * spec.Width
		}
	}
	return rows, values
}

// Growth returns about the bytes that Apply would add for raw ids. A job has claimed those of its other tables.
func (s *Shard) Growth(requests []Request) (size int64) {
	for i, r := range requests[:s.raw] {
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
		t, spec := s.table(i), s.specs[i]
		t.decay(r.Decay)
		for j, key := range r.Moved {
			row := t.find(key)
			if row < 0 {
				row = t.add(key, r.Names[j])
				Start(t.values(row), spec, key)
			}
			st, values, move := t.state(row), t.values(row), r.Moves[j*t.width:][:t.width]
			if spec.Sized() {
				t.squares -= sumOfSquares(values)
			}
			if spec.Absolute {
				copy(values, move)
			} else {
				missed := missed(st.pushes, r.Versions[j])
				share := shareOf(values, move, r.reaches[j]+farthest(spec, missed), missed, st.squares, r.Squares[j])
				for k, x := range move {
					values[k] += share * x
				}
			}
			if spec.Sized() {
				s.changed(t, row)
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

// changed follows a change to a row of a table with a size.
func (s *Shard) changed(t *table, row int) {
	s.position++
	t.changes.add(row, s.position)
	t.squares += sumOfSquares(t.values(row))
}

// missed counts the pushes that a row has had since a version, up to a multiple of 255.
func missed(pushes uint32, version uint8) float32 {
	if version == 0 {
		return float32(pushes)
	}
	return float32((255 + int(versionOf(pushes)) - int(version)) % 255)
}

// farthest returns how many of its lengths a row may go along a move. A worker's steps on raw ids are twice as long as
// the move that it pushes, so it has been that far itself. Any other move may be overshot a little: the
// workers' overshoots may lie at right angles, and together they must stay shorter than one move. Versions wrap
// around, so among many workers several miss the same count, and those share its overshoot.
func farthest(t sparkjob.KeyedTable, missed float32) float32 {
	if t.Sized() {
		return 1 + 0.8/float32(math.Sqrt(float64(missed+1)*float64(1+t.Workers/64)))
	}
	return 2
}

// shareOf returns how much of a move a row takes. If it has missed other workers' pushes, two things lessen that.
// The row stops at a limit along the move. And the worker's steps were longer than Adagrad's
// would have been with those pushes' squares, which are taken to be like its own.
func shareOf(row, move []float32, limit, missed, squares, added float32) float32 {
	share := min(1, max(0, limit-along(row, move)))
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
		t, reply := s.table(i), &replies[i]
		*reply = Reply{Versions: make([]uint8, len(r.Wanted)), Decayed: t.decayed, Changed: r.changed, Position: r.Position, More: r.more}
		if r.Follow && !r.more {
			reply.Position = s.position
		}
		rows := make([]int, 0, len(r.Wanted))
		for j, key := range r.Wanted {
			if row := t.find(key); row < 0 {
				reply.Counts = append(reply.Counts, s.timesSeen(i, key))
			} else if reply.Versions[j] = versionOf(t.state(row).pushes); reply.Versions[j] != r.Held[j] {
				rows = append(rows, row)
			}
		}
		reply.Squares, reply.strides, reply.Values = make([]float32, len(rows)), make([]uint8, len(rows)), make([]float32, len(rows)*t.width)
		for j, row := range rows {
			reply.Squares[j], reply.strides[j] = t.state(row).squares, t.state(row).stride
			copy(reply.Values[j*t.width:], t.values(row))
		}
	}
	return replies
}

func (s *Shard) timesSeen(table int, key int64) uint32 {
	if table < s.raw {
		if row := s.rare(table).find(key); row >= 0 {
			return s.rare(table).state(row).pushes
		}
	}
	return 0
}

// check reads a file of rows of raw ids, and returns about the bytes that Load would add.
func (s *Shard) check(file []byte) (size int64, _ error) {
	err := Read(bytes.NewReader(file), func(r Row) error {
		if err := fits(r, s.tables[:2*s.raw]); err != nil {
			return err
		}
		if t := &s.tables[r.Table]; t.find(r.Key) < 0 {
			size += t.cost(r.Name)
		}
		return nil
	})
	return size, err
}

func fits(r Row, tables []table) error {
	if r.Table >= len(tables) || len(r.Values) != tables[r.Table].width {
		return fmt.Errorf("the job has no table %d of width %d", r.Table, len(r.Values))
	}
	return nil
}

// Load takes the rows of a file, in place of any with the same keys.
func (s *Shard) Load(file io.Reader) error {
	return Read(file, func(r Row) error {
		if err := fits(r, s.tables); err != nil {
			return err
		}
		t, sized := &s.tables[r.Table], r.Table >= 2*s.raw
		if sized && r.Key == decayKey {
			t.decayed = r.Squares
			return nil
		}
		row := t.find(r.Key)
		if row < 0 {
			row = t.add(r.Key, r.Name)
		}
		if t.set(row, r, s.cut); sized {
			s.changed(t, row)
		}
		return nil
	})
}

// kinds says which tables a file has.
type kinds struct{ raw, sized bool }

// write writes a file of the rows that have changed since a cut. Since cut 0, that is all.
func (s *Shard) write(out io.Writer, which kinds, since uint16) error {
	w := NewWriter(out)
	for i := range s.tables {
		t := &s.tables[i]
		if sized := i >= 2*s.raw; sized && !which.sized || !sized && !which.raw {
			continue
		} else if sized {
			_ = w.Add(Row{Table: i, Key: decayKey, Squares: t.decayed, Values: make([]float32, t.width)}) // an error stays
		}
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

// bytes returns about the memory that its rows of raw ids take.
func (s *Shard) bytes() (size int64) {
	for i := range 2 * s.raw {
		size += int64(s.tables[i].rows) * s.tables[i].cost(nil)
		for _, c := range s.tables[i].chunks {
			size += int64(len(c.text) + 4*len(c.ends))
		}
	}
	return size
}
