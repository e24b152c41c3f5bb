package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// heartbeat is how often the servers hear that a job still has its owner.
const heartbeat = 10 * time.Second

var errDiverged = errors.New("training has diverged, and that is not worth displacing an earlier checkpoint")

// checkpointer looks after a job in the background: it keeps it from expiring, and
// checkpoints the whole model, so that a later job can go on with any servers.
type checkpointer struct {
	order Create
	moved *atomic.Int64 // counts the bytes to and from the folder
	job   *agent.Job
	stop  func()

	mu     sync.Mutex
	folder checkpoint.Folder // nil for no checkpoints
	lock   io.Closer
	last   checkpoint.State // of the newest checkpoint, if that is of this run
}

// inheritance is what a job takes from a checkpoint, beside the values.
type inheritance struct {
	progress            sparkjob.Record
	notes               []sparkjob.Note
	otherRows, restored bool
}

func warnOfDamage(err error) { slog.Warn("damaged checkpoint", "error", err) }

func (k *checkpointer) claim(dir string) error {
	folder, err := storage.Open(dir, k.order.Job.Hadoop)
	if err == nil {
		k.lock, err = folder.Claim()
	}
	if err == nil {
		k.folder = countedFolder{folder, k.moved}
	}
	return err
}

// open claims the job's folder. If that has a checkpoint to start from, open writes it to values.
func (k *checkpointer) open(values []float32) (start inheritance, err error) {
	dir := k.order.Job.CheckpointDir
	if dir == "" {
		return start, nil
	}
	if err := k.claim(dir); err != nil {
		return start, err
	}
	c, err := checkpoint.Load(k.folder, warnOfDamage)
	if errors.Is(err, checkpoint.ErrNone) {
		return start, nil
	}
	if err != nil {
		return start, err
	}
	if err := c.Layout.Match(k.order.Layout); err != nil {
		return start, fmt.Errorf("%s belongs to a job with another model: %w", dir, err)
	}
	if len(c.Values) != len(values) {
		return start, fmt.Errorf("%s holds only one shard of a job", dir)
	}
	start.otherRows = c.Rows != "" && k.order.Rows != "" && c.Rows != k.order.Rows
	if start.restored = !start.otherRows || !k.order.OwnStart; start.restored {
		start.notes = c.Notes
		copy(values, c.Values)
	}
	if !start.otherRows {
		k.last = c.State
		k.last.LoadBest(k.folder, warnOfDamage) // only to learn whether it is whole
		start.progress = k.last.Progress
	}
	return start, nil
}

func (k *checkpointer) start(ctx context.Context, job *agent.Job) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	k.job, k.stop = job, func() { cancel(); running.Wait() }
	every := func(interval time.Duration, f func()) {
		for {
			select {
			case <-time.After(interval):
				f()
			case <-ctx.Done():
				return
			}
		}
	}
	running.Go(func() { every(heartbeat, func() { _, _ = job.Status(ctx, false) }) })
	running.Go(func() {
		every(time.Duration(job.Ticket().Settings.CheckpointSeconds*float64(time.Second)), func() {
			if err := k.save(ctx, ""); err != nil && ctx.Err() == nil {
				slog.Warn("checkpoint failed; earlier ones are intact", "error", err)
			}
		})
	})
}

// save writes a checkpoint, unless nothing has happened since the last. A job without a folder takes dir.
func (k *checkpointer) save(ctx context.Context, dir string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.folder == nil && dir == "" {
		return nil
	}
	if k.folder == nil {
		if err := k.claim(dir); err != nil {
			return err
		}
	}
	// The progress is read first, so that it never claims more than the values hold.
	progress, err := k.sound(ctx)
	if err != nil || progress.Totals.Exchanges == k.last.Progress.Totals.Exchanges {
		return err
	}
	ticket, state := k.job.Ticket(), k.last
	state.Description = sparkjob.Description{Job: ticket.Job, Settings: ticket.Settings, Layout: k.order.Layout}
	state.Settings.Shards, state.Settings.Packed, state.Settings.Lone, state.Settings.Tables = 1, false, false, ""
	state.Rows, state.Progress = k.order.Rows, progress
	best := k.pullBest(ctx, &state.Progress)
	values := make([]float32, state.Layout.Len())
	if err := k.job.Pull(ctx, state.Layout, values, false); err != nil {
		return err
	}
	if state.Notes, err = ticket.Notes(ctx, 0); err != nil {
		return err
	}
	if _, err := k.sound(ctx); err != nil { // the values may have blown up meanwhile
		return err
	}
	if err := checkpoint.SaveWithBest(k.folder, &state, slices.Values([][]float32{values}), best); err != nil {
		return err
	}
	k.last = state
	return nil
}

// sound returns the job's progress, unless it has diverged.
func (k *checkpointer) sound(ctx context.Context) (sparkjob.Record, error) {
	progress, err := k.job.Progress(ctx)
	if err == nil && progress.Totals.Diverged {
		err = errDiverged
	}
	return progress, err
}

// keptEpoch returns the epoch whose values the folder holds as the best, or 0.
func (k *checkpointer) keptEpoch() int {
	if k.last.Progress.BestKept {
		return k.last.Progress.Totals.BestEpoch
	}
	return 0
}

// pullBest returns the best epoch's values if the folder lacks them, and has the
// progress name the best that the folder will then hold.
func (k *checkpointer) pullBest(ctx context.Context, progress *sparkjob.Record) (best []float32) {
	epoch := progress.Totals.BestEpoch
	if k.job.Ticket().Settings.Patience != nil && epoch != 0 && epoch != k.keptEpoch() {
		best = make([]float32, k.order.Layout.Len())
		if k.job.PullBest(ctx, best, epoch) != nil { // a better one has just come, and the next checkpoint will have it
			best, epoch = nil, k.keptEpoch()
		}
	}
	progress.Totals.BestEpoch, progress.BestKept = epoch, epoch != 0 && (best != nil || epoch == k.keptEpoch())
	return best
}

// readBest fills values from the folder, if that holds the best epoch. The servers lack
// one from before the job went on from a checkpoint.
func (k *checkpointer) readBest(epoch int, values []float32) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return epoch != 0 && epoch == k.keptEpoch() && copy(values, k.last.LoadBest(k.folder, warnOfDamage)) == len(values)
}

func (k *checkpointer) close() {
	if k.stop != nil {
		k.stop()
	}
	if k.lock != nil {
		_ = k.lock.Close()
	}
}
