package exchange

import (
	"slices"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// maxSnapshots bounds those that are being downloaded at once, however much memory there is.
const maxSnapshots = 4

// rowBytes is about what a row of a table takes beside its values, once it has moved.
const rowBytes = 64

// Budget lends a job memory beyond its claim, while the server has some to spare.
type Budget interface {
	Borrow(bytes int64) bool
	Return(bytes int64)
}

// Claim returns the memory that a shard needs for certain, if its server takes in so many
// pushes at a time. Anything more is borrowed, or waited for.
func Claim(s sparkjob.Settings, shard sparkjob.Shard, intake int) int64 {
	values, workers := int64(shard.Len()), int64(s.Workers)
	// c and p; a snapshot; the log, a publication and pushes that are pruned; each worker's connection.
	bytes := (8+4+4)*values + workers<<20
	bytes += 2 * 4 * (values - int64(shard.Weights())) * workers // each worker's buffers, held and on their way
	bytes += s.ExchangeRule().StateBytes(shard.Blocks())
	for _, span := range shard {
		if span.Width > 0 { // its moves take the place of p
			bytes += rowBytes * int64(span.Len/span.Width)
		}
	}
	if s.Patience != nil {
		bytes += 2 * 4 * values // the best centre, and the next
	}
	if s.Unpruned() {
		bytes += PushSize(s, shard) * (3 + min(workers, int64(intake)))
	}
	return bytes
}

// PushSize returns about the most bytes that a worker's push has.
func PushSize(s sparkjob.Settings, shard sparkjob.Shard) int64 {
	if s.Unpruned() {
		return 4 * int64(shard.Len())
	}
	return int64(shard.Weights()/2 + 4*(shard.Len()-shard.Weights()))
}

// memory accounts for what slow readers keep alive.
type memory struct {
	budget    Budget
	snapshots []*snapshot // the first is in the claim, and the others are borrowed
	wanted    bool        // some session waits for one
	notes     int64       // borrowed
}

type snapshot struct {
	easgd.CatchUp
	applied int // the pushes before it
	readers int
}

// reading is a reply on its way.
type reading struct {
	easgd.CatchUp
	snapshot *snapshot
	since    float64
	borrowed int64 // once the log has let go of its publications
}

func (m *memory) borrow(bytes int64) bool { return m.budget == nil || m.budget.Borrow(bytes) }

func (m *memory) giveBack(bytes int64) {
	if m.budget != nil && bytes > 0 {
		m.budget.Return(bytes)
	}
}

// catchUp returns what a replica lacks, or nil if it must wait for a snapshot.
// known says that it holds the values of version.
func (c *Center) catchUp(s *session, version uint64, known bool) *reading {
	// A lone worker's pushes are in no publication. It lacks nothing, but one that takes its place lacks them all.
	lone := c.Settings.Lone
	if lone && (s.welcomed || s.hello.Resume != nil) {
		return &reading{CatchUp: easgd.CatchUp{Version: c.values.Version()}}
	}
	if logged, ok := c.values.Logged(version); ok && known && (!lone || c.applied == 0) {
		return &reading{CatchUp: logged}
	}
	if s.welcomed && !s.lagging {
		s.lagging = true
		c.do(Log{true, "worker reads more slowly than the others publish, so its model lags", []any{"rank", s.member.Rank, "host", s.member.Host}})
	}
	for _, shared := range slices.Backward(c.memory.snapshots) {
		if _, ok := c.values.Logged(shared.Version); ok && (!lone || shared.applied == c.applied) {
			return &reading{CatchUp: shared.CatchUp, snapshot: shared}
		}
	}
	c.memory.wanted = true
	return nil
}

func (c *Center) snapshotSize() int64 { return 4 * int64(c.Shard.Weights()) }

// takeSnapshot starts one, if a session waits and there is room.
func (c *Center) takeSnapshot() {
	m := &c.memory
	if !m.wanted || c.rewriting || len(m.snapshots) >= maxSnapshots || len(m.snapshots) > 0 && !m.borrow(c.snapshotSize()) {
		return
	}
	taken := &snapshot{CatchUp: easgd.CatchUp{Version: 1 << 63}, readers: 1, applied: c.applied} // which no session takes yet
	m.snapshots, c.rewriting = append(m.snapshots, taken), true
	var whole easgd.CatchUp
	var err error
	c.do(Work{Task: Snapshot, Run: func() { whole, err = c.values.Snapshot() }, done: func() {
		if taken.CatchUp, m.wanted, c.rewriting = whole, false, false; err != nil {
			c.abort(c.Shard.Explain(err).Error())
		}
		for _, r := range c.ranks {
			c.tell(r.holder)
		}
		c.release(taken)
	}})
}

func (c *Center) release(s *snapshot) {
	m := &c.memory
	if s.readers--; s.readers > 0 {
		return
	}
	if m.snapshots = slices.DeleteFunc(m.snapshots, func(other *snapshot) bool { return other == s }); len(m.snapshots) > 0 {
		m.giveBack(c.snapshotSize())
	}
}

func (c *Center) beginReading(s *session, from *reading) {
	if s.sending, from.since = from, c.now; from.snapshot != nil {
		from.snapshot.readers++
	}
}

func (c *Center) endReading(s *session) {
	if s.sending == nil {
		return
	}
	if c.memory.giveBack(s.sending.borrowed); s.sending.snapshot != nil {
		c.release(s.sending.snapshot)
	}
	s.sending = nil
}

// boundReaders ends the streams of slow readers whose replies there is no room for. They reconnect.
func (c *Center) boundReaders() {
	for _, r := range c.ranks {
		if r.holder == nil || r.holder.sending == nil {
			continue
		}
		reply, fits := r.holder.sending, true
		if reply.snapshot != nil {
			fits = !c.memory.wanted || c.now-reply.since < c.Settings.Timeout
		} else if _, logged := c.values.Logged(reply.Version); !logged && reply.borrowed == 0 {
			if fits = c.memory.borrow(int64(reply.Update.Size())); fits {
				reply.borrowed = int64(reply.Update.Size())
			}
		}
		if !fits {
			c.close(r.holder, errorf(Unavailable, "the worker reads too slowly for the server's memory"))
		}
	}
}
