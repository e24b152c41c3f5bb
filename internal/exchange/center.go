package exchange

import (
	"cmp"
	"iter"
	"math"
	"strings"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparkjob/balance"
)

// State is all that is stored of a shard beside its values.
type State struct {
	sparkjob.Description
	Progress sparkjob.Record `json:"progress"`
	// ExtraState holds the part of the model that is not in its values.
	ExtraState []sparkjob.Note `json:"notes,omitempty"`
	// The rest is set only by a server, for its own restart.
	Serial   int64     `json:"serial,omitempty"` // orders its checkpoints and its journal
	Version  uint64    `json:"version,omitempty"`
	Restarts int       `json:"restarts,omitempty"`
	Failure  string    `json:"failure,omitempty"`
	Receipts []Receipt `json:"receipts,omitempty"`
}

// Options are what a Center must know of its server.
type Options struct {
	// Stores is set if there is a place for checkpoints.
	Stores bool
	// Budget is nil if memory has no bound.
	Budget Budget
	// RowSquares, unless it is nil, sums the squares of the moves of the tables' rows.
	RowSquares func() float64
}

// Center is the server's end of one shard of a job.
type Center struct {
	machine
	sparkjob.Description
	Shard sparkjob.Shard
	// LayoutDigest is what a worker's hello must match.
	LayoutDigest string

	values     *easgd.Center
	rowSquares func() float64
	members    *sparkjob.Members
	progress   *sparkjob.Progress
	balancer   *balance.Balancer // only shard 0 feeds and heeds it
	pacer      *sparkjob.Pacer
	damping    float64 // as of the latest publication
	notes      sparkjob.Notes
	failure    string

	sessions map[Conn]*session
	ranks    []rank
	// broadcast has every session look for news at the end of the event. It is set about
	// once a round, so the work for each push does not grow with the workers.
	broadcast bool
	slowest   int     // the members' clock at the last broadcast
	applied   int     // pushes, in this process
	pushed    float64 // when the latest push was applied
	rewriting bool    // a publication, a snapshot or a rebase is under way

	leavers  leavers
	best     best
	memory   memory
	storage  storage
	recovery recovery
}

// NewCenter starts a job from values, the shard's blocks one after another, and keeps
// the slice. The driver's first event must be a Tick.
func NewCenter(state State, values []float32, options Options) (*Center, error) {
	shard := state.Settings.Split(state.Layout)[state.Shard]
	center, err := easgd.NewCenter(state.Settings.ExchangeRule(), shard.Blocks(), values)
	if err != nil {
		return nil, errorf(Invalid, "%v", shard.Explain(err))
	}
	pacer := sparkjob.NewPacer(state.Settings, state.Layout)
	c := &Center{
		machine: newMachine(), Description: state.Description, Shard: shard, LayoutDigest: state.Layout.Digest(),
		values:     center,
		rowSquares: options.RowSquares,
		members:    sparkjob.NewMembers(state.Settings, pacer),
		progress:   sparkjob.RestoreProgress(state.Settings, state.Progress),
		balancer:   balance.New(state.Settings, pacer),
		pacer:      pacer,
		damping:    1,
		failure:    state.Failure,
		sessions:   map[Conn]*session{},
		ranks:      make([]rank, state.Settings.Workers),
		memory:     memory{budget: options.Budget},
		storage:    storage{enabled: options.Stores, serial: state.Serial},
	}
	c.progress.Measure(center.Size())
	for _, note := range state.ExtraState {
		if err := c.addNote(sparkjob.NotePart{Note: note}); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// event runs f, and then starts whatever has become due.
func (c *Center) event(now float64, f func()) []Action {
	c.now = now
	f()
	c.recover()
	if slowest := c.members.Slowest(); c.Settings.Staleness != nil && slowest != c.slowest {
		c.slowest, c.broadcast = slowest, true
	}
	for c.broadcast {
		c.broadcast = false
		for _, r := range c.ranks {
			c.tell(r.holder)
		}
	}
	c.applyLast()
	c.takeSnapshot()
	c.publish()
	c.store()
	return c.take()
}

// Tick does what is due by the clock.
func (c *Center) Tick(now float64) []Action {
	return c.event(now, func() {
		c.wakeAt, c.broadcast = math.Inf(1), true
		c.wake(now + max(0.01, min(1, c.Settings.Lease/8, c.Settings.CheckpointSeconds/4)))
		if c.recovery.active {
			c.checkDonor()
			return
		}
		for _, member := range c.members.Expire(now) {
			c.do(Log{true, "worker lost its lease; the others go on without it", []any{"rank", member.Rank, "host", member.Host}})
			c.close(c.ranks[member.Rank].holder, errorf(Unavailable, "the worker's lease has run out"))
		}
		// After a fault, this shard's rounds may pair other pushes than shard 0's do. It then
		// waits for a worker that shard 0 holds back until this round ends.
		if c.Settings.Lockstep() && c.Description.Shard != 0 && now-c.pushed > min(c.Settings.Lease, c.Settings.Timeout/2) {
			c.members.Align()
		}
		c.boundReaders()
	})
}

// Finish follows the Run of a Work.
func (c *Center) Finish(now float64, work Work) []Action { return c.event(now, work.done) }

// Abort ends every session and admits no more. The first reason is the one kept.
func (c *Center) Abort(now float64, reason string) []Action {
	return c.event(now, func() { c.abort(reason) })
}

func (c *Center) abort(reason string) {
	c.failure = cmp.Or(c.failure, strings.ToValidUTF8(reason[:min(len(reason), sparkjob.MaxReasonLen)], ""), "aborted")
	c.storage.changed = true
	for _, r := range c.ranks {
		for _, s := range append(r.waiting, r.holder) {
			c.close(s, c.Ended())
		}
	}
}

// Done returns the share of the run that is over, or 0 if its length is unknown.
func (c *Center) Done() float64 { return c.progress.Course().Done }

// Ended returns why the job has been aborted, or nil.
func (c *Center) Ended() error {
	if c.failure == "" {
		return nil
	}
	cause, _, _ := strings.Cut(c.failure, "\n")
	return errorf(Aborted, "job %q has ended: %.500s", c.Job, cause)
}

// Stop has each worker hear, with its next reply, that training is over.
func (c *Center) Stop() { c.progress.Stop() }

// Blocks yields the centre's values. Each block is valid until the next. Like a Work's
// Run, it may be used beside other events.
func (c *Center) Blocks() iter.Seq[[]float32] {
	return func(yield func([]float32) bool) {
		var block []float32
		for id := range c.Shard {
			if block = c.values.AppendBlock(block[:0], id); !yield(block) {
				return
			}
		}
	}
}

// Progress returns what a checkpoint needs beside the values.
func (c *Center) Progress() sparkjob.Record { return c.progress.Save() }

// Status returns the job's state, but for its traffic and its server's host.
func (c *Center) Status(now float64, detail bool) sparkjob.Status {
	status := sparkjob.Status{
		Job: c.Job, Shard: c.Description.Shard, Version: c.values.Version(), Seconds: now,
		Live: c.members.Live(), Joined: c.members.Joined(), Workers: c.members.Describe(now),
		Pacing: c.pacer.Pacing(), Failure: c.failure, Restarts: c.recovery.restarts,
		Totals: c.progress.Totals(), Speeds: c.balancer.Speeds(detail), Epochs: len(c.progress.History()),
	}
	for i, w := range status.Workers {
		status.Workers[i].Steps, status.Workers[i].Loss = c.progress.Position(w.Rank).Steps, c.progress.Loss(w.Rank)
	}
	status.Began, status.Latest = c.progress.Span()
	status.DenseBytes = c.Settings.DenseBytes(c.Shard.Weights(), max(0, status.Steps-status.Inherited))
	if detail {
		status.History = c.progress.History()
	}
	return status
}
