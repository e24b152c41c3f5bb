package exchange

import "github.com/sparsewire/sparsewire/sparkjob"

// The journal is written at most every journalPause seconds, and for at most 1/journalShare of the time.
const journalPause, journalShare = 0.05, 10

// storage decides what is written, and when.
//
// A checkpoint has the values and the state, and is rare. The journal has the state
// alone, and is written all the time. After a restart the values come back from a worker's
// replica, and the journal says how far each rank had come, even one that died too.
type storage struct {
	enabled              bool
	serial               int64
	checkpoints, journal writer
	changed              bool // since the last journal
	unsaved              bool // since the last checkpoint
	failed               bool // that one did, and is tried again when the next is due
}

// writer runs one write at a time. All that wait meanwhile share the next.
type writer struct {
	running bool
	next    float64 // when the next is due, if nobody waits
	waiting []func()
}

// best is the centre at the best epoch.
type best struct {
	values  []float32
	notes   sparkjob.Notes
	epoch   int
	copying int // copies under way
	stored  bool
}

// Best returns the centre as it was at the best epoch, which must be epoch unless that is 0.
// The values must not be changed.
func (c *Center) Best(epoch int) ([]float32, error) {
	switch {
	case c.best.copying > 0:
		return nil, errorf(Unavailable, "the best epoch is being copied")
	case c.best.values == nil:
		return nil, errorf(NotFound, "job %q has no best epoch: that needs patience and a validation loss", c.Job)
	case epoch != 0 && epoch != c.best.epoch:
		return nil, errorf(NotFound, "shard %d of job %q has the weights of epoch %d, not of epoch %d", c.Description.Shard, c.Job, c.best.epoch, epoch)
	}
	return c.best.values, nil
}

func (c *Center) keepBest(then func()) {
	var values []float32
	epoch, notes := c.progress.Totals().BestEpoch, c.notes.Model()
	c.best.copying++
	c.do(Work{Task: CopyBest, Epoch: epoch,
		Run: func() {
			values = make([]float32, 0, c.Shard.Len())
			for id := range c.Shard {
				values = c.values.AppendBlock(values, id)
			}
		},
		done: func() {
			if c.best.copying--; epoch > c.best.epoch {
				c.best.values, c.best.notes, c.best.epoch, c.best.stored = values, notes, epoch, false
			}
			c.afterWrite(&c.storage.checkpoints, then)
		},
	})
}

// afterWrite calls f once a write that begins after now has ended, well or not.
func (c *Center) afterWrite(w *writer, f func()) {
	if c.storage.enabled {
		w.waiting = append(w.waiting, f)
	} else {
		f()
	}
}

// store starts the writes that are due.
func (c *Center) store() {
	s := &c.storage
	// Nothing that is stored may name a best epoch whose values are not.
	if !s.enabled || c.recovery.active || c.best.copying > 0 {
		return
	}
	abandoned := c.members.Live() == 0 && c.members.Joined() > 0 // no replica holds the centre
	if w := &s.checkpoints; !w.running && c.leavers.applying == 0 && (len(w.waiting) > 0 || s.unsaved && abandoned || (s.unsaved || s.failed) && c.now >= w.next) {
		c.write(w, c.Checkpoint())
	}
	storingBest := c.best.values != nil && !c.best.stored && s.checkpoints.running
	switch w := &s.journal; {
	case w.running || storingBest:
	case len(w.waiting) > 0 || s.changed && c.now >= w.next:
		c.write(w, c.Journal())
	case s.changed:
		c.wake(w.next)
	}
}

func (c *Center) write(w *writer, store Store) {
	waiting, began, epoch := w.waiting, c.now, c.best.epoch
	w.running, w.waiting = true, nil
	values, best := store.Values, store.Best != nil
	store.done = func(err error) {
		w.running, w.next = false, c.now+max(journalPause, journalShare*(c.now-began))
		if values {
			w.next = c.now + c.Settings.CheckpointSeconds
		}
		if err != nil && values {
			c.do(Log{true, "checkpoint failed; earlier ones are intact", []any{"error", err}})
			c.storage.failed = true
		}
		if err == nil && best {
			c.best.stored = c.best.epoch == epoch
			c.progress.KeepBest(epoch)
		}
		for _, f := range waiting {
			f()
		}
	}
	c.do(store)
}

// Stored says that a Store has ended.
func (c *Center) Stored(now float64, store Store, err error) []Action {
	return c.event(now, func() { store.done(err) })
}

// Journal returns a write of the state as it is now. The driver may carry it out of its own
// accord, and need not answer.
func (c *Center) Journal() Store {
	c.storage.serial, c.storage.changed = c.storage.serial+1, false
	state := State{
		Description: c.Description, Progress: c.progress.Save(), ExtraState: c.notes.Of(0),
		Serial: c.storage.serial, Version: c.values.Version(), Restarts: c.recovery.restarts, Failure: c.failure, Receipts: c.receipts(),
	}
	return Store{State: state}
}

// Checkpoint is Journal for a write with the values. Those are read later than the state,
// so that it never claims more than they hold.
func (c *Center) Checkpoint() Store {
	store := c.Journal()
	store.Values, c.storage.unsaved, c.storage.failed = true, false, false
	c.storage.checkpoints.next = c.now + c.Settings.CheckpointSeconds
	if c.best.values != nil && !c.best.stored && c.best.epoch == store.State.Progress.Totals.BestEpoch {
		store.Best, store.BestExtraState, store.State.Progress.BestKept = c.best.values, c.best.notes.Of(0), true
	}
	return store
}
