package exchange

import (
	"math"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// recovery is a job's way back after its server has restarted.
//
// The checkpoint is old, but every worker's replica holds the published centre. So
// the job takes no push until the workers that were live are back, or a lease has
// passed. It then adopts the newest replica, if that is newer than the checkpoint.
type recovery struct {
	active   bool
	restarts int
	// restored is the checkpoint's version, and afterwards the last of the old versions
	// that the centre takes into account.
	restored uint64
	base     uint64 // the first version since the restart

	checkpointed *sparkjob.Progress // what the checkpoint's values have been trained on
	// The receipts of the checkpoint, and the newest that are stored.
	saved, stored []Receipt
	unfinished    int      // ranks
	donor         *session // has been asked for its replica
	asked         float64
}

// Stored is what a server finds of a job when it starts.
type Stored struct {
	Checkpoint State
	Values     []float32
	// Best is nil if the checkpoint has none, and Journal if there is none.
	Best    []float32
	Journal *State
	// BestExtraState go with Best.
	BestExtraState []sparkjob.Note
}

// Restore takes up a job after a restart, at time 0. base must be beyond every version that
// the job has had. The driver must write the Journal before the first Tick, so that the
// restart is counted even if another follows.
func Restore(stored Stored, base uint64, options Options) (*Center, error) {
	saved, state := stored.Checkpoint, stored.Checkpoint
	if j := stored.Journal; j != nil && j.Serial > saved.Serial {
		state.Progress, state.ExtraState, state.Serial, state.Failure = j.Progress, j.ExtraState, j.Serial, j.Failure
		state.Progress.BestKept = saved.Progress.BestKept && j.Progress.Totals.BestEpoch == saved.Progress.Totals.BestEpoch
		state.Restarts, state.Receipts = max(j.Restarts, saved.Restarts), j.Receipts
	}
	c, err := NewCenter(state, stored.Values, options)
	if err != nil {
		return nil, err
	}
	if stored.Best != nil && state.Progress.BestKept {
		c.best = best{values: stored.Best, epoch: state.Progress.Totals.BestEpoch, stored: true}
		for _, note := range stored.BestExtraState {
			if err := c.best.notes.Post(sparkjob.NotePart{Note: note}); err != nil {
				return nil, err
			}
		}
	}
	c.recovery = recovery{
		active: true, restarts: state.Restarts + 1, restored: saved.Version, base: base,
		saved: saved.Receipts, stored: state.Receipts,
		checkpointed: sparkjob.RestoreProgress(saved.Settings, saved.Progress),
	}
	for rank := range c.ranks {
		if !c.progress.Finished(rank) {
			c.recovery.unfinished++
		}
	}
	return c, nil
}

// Recovering reports whether Recovered is still to come. Until then the centre is that of
// the checkpoint, and must be neither read nor written to another.
func (c *Center) Recovering() bool { return c.recovery.active }

// predates reports whether a version is from before the restart.
func (r *recovery) predates(version uint64) bool { return version < r.base }

// recover asks for the newest replica, once it is known which that is.
func (c *Center) recover() {
	r := &c.recovery
	if !r.active || c.rewriting || r.donor != nil && c.sessions[r.donor.conn] == r.donor {
		return
	}
	var newest *session
	awaited, back := r.unfinished, 0
	for _, rank := range c.ranks {
		if s := rank.holder; s != nil {
			if !c.progress.Finished(s.member.Rank) { // one whose last ack was lost stands in for nobody
				back++
			}
			if s.hello.Resume != nil && (newest == nil || isBetter(s.hello.Resume, newest.hello.Resume)) {
				newest = s
			}
		}
	}
	if newest != nil {
		awaited = min(awaited, newest.hello.Resume.Live)
	}
	switch {
	case back < awaited && c.now < c.Settings.Lease:
	case newest == nil || newest.hello.Resume.Version <= r.restored:
		c.rebase(nil, nil)
	default:
		r.donor, r.asked = newest, c.now
		c.beginReading(newest, &reading{})
		c.do(Send{Conn: newest.conn, Reply: sparkjob.Reply{Upload: true}})
		c.do(Listen{newest.conn})
	}
}

// isBetter prefers the newer replica, and of two as new the exact one.
func isBetter(a, b *sparkjob.Resume) bool {
	return a.Version > b.Version || a.Version == b.Version && b.Rounded && !a.Rounded
}

// checkDonor lets the next best worker take the place of one that has frozen.
func (c *Center) checkDonor() {
	if r := &c.recovery; !c.rewriting && c.now-r.asked > c.Settings.Timeout/2 {
		c.close(r.donor, errorf(Unavailable, "the replica did not arrive in time"))
	}
}

// rebase goes on from a donor's replica or, without one, from the checkpoint.
func (c *Center) rebase(donor *session, replica easgd.Update) {
	r := &c.recovery
	version := r.restored + 1 // a checkpoint also holds what was not published yet
	if donor != nil {
		version = donor.hello.Resume.Version
	}
	base := max(r.base, version+1<<20)
	var err error
	c.rewriting = true
	c.do(Work{Task: Rebase, Run: func() { err = c.values.Rebase(base, replica, version) }, done: func() {
		if c.rewriting = false; err != nil {
			c.close(donor, errorf(Invalid, "%v", c.Shard.Explain(err)))
			return
		}
		if c.keepReceipts(r.saved, math.MaxUint64, base); donor == nil {
			c.rewind()
		} else {
			c.keepReceipts(r.stored, version, base)
		}
		c.members.Rebase(base, c.now)
		c.recovery = recovery{restarts: r.restarts, restored: version, base: base}
		c.broadcast, c.storage.changed = true, true
		c.storage.unsaved, c.storage.checkpoints.next = donor != nil, c.now // the replica must not depend on its worker
		c.do(Recovered{})
		c.do(Log{false, "job recovered", []any{"from_replica", donor != nil, "workers", c.members.Live()}})
	}})
}

// rewind has the ranks repeat the steps that the checkpoint lacks. A worker that
// reconnects still has those in its own weights, and says so.
func (c *Center) rewind() {
	for rank := range c.ranks {
		if !c.progress.Finished(rank) {
			c.progress.Move(rank, c.recovery.checkpointed.Position(rank).Trail())
		}
	}
}
