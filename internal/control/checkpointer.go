package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/spool"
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

	mu sync.Mutex
	// Its Folder is nil for no checkpoints.
	checkpoint.Place
	chains []chain // by shard
}

func warnOfDamage(err error) { slog.Warn("damaged checkpoint", "error", err) }

// claim finds a job without a folder its own within dir, unless that is empty.
func (k *checkpointer) claim(dir string, room checkpoint.Room) error {
	if k.Folder != nil || dir == "" {
		return nil
	}
	tree := storage.Tree(dir, k.order.Job.Hadoop)
	counted := func(name string) (checkpoint.Folder, error) {
		folder, err := tree(name)
		return countedFolder{folder, k.moved}, err
	}
	run := checkpoint.Run{Rows: k.order.Run.Rows, ID: k.order.Run.ID, Length: k.order.Run.Length, Layout: k.order.Layout}
	place, err := checkpoint.Claim(counted, run, room, warnOfDamage)
	if err == nil {
		k.Place = place
	}
	return err
}

// open claims the job's folder. If that has a checkpoint to start from, open writes it to values and Last.
func (k *checkpointer) open(values []float32, room checkpoint.Room) (restored bool, _ error) {
	dir := k.order.Job.CheckpointDir
	defer func() { k.Start = nil }()
	if err := k.claim(dir, room); err != nil || k.Start == nil {
		return false, err
	}
	if err := cmp.Or(k.Start.Layout.Match(k.order.Layout), matchKeyed(k.Start.Settings.Keyed, k.order.Job.Keyed)); err != nil {
		return false, fmt.Errorf("%s belongs to a job with another model: %w", dir, err)
	}
	if len(k.Start.Values) != len(values) || k.Start.LacksRows {
		return false, fmt.Errorf("%s holds only one shard of a job", dir)
	}
	copy(values, k.Start.Values)
	k.Last.ExtraState = k.Start.ExtraState
	_, err := k.Last.LoadBest(k.Folder, nil, warnOfDamage) // only to learn whether it is whole
	return true, err
}

// location returns that of the run's own folder, or "".
func (k *checkpointer) location() string {
	if k.Folder == nil {
		return ""
	}
	return k.Folder.String()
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
			if err := k.save(ctx, "", result{}); err != nil && ctx.Err() == nil {
				slog.Warn("checkpoint failed; earlier ones are intact", "error", err)
			}
		})
	})
}

// result is the model that a fit returns, in place of the centre or of the best epoch.
type result struct {
	values []float32
	best   bool
}

// save writes a checkpoint, unless nothing has happened since the last. A job without a folder takes dir.
func (k *checkpointer) save(ctx context.Context, dir string, returned result) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.claimLate(dir); err != nil || k.Folder == nil {
		return err
	}
	// The progress is read first, so that it never claims more than the values hold.
	progress, err := k.sound(ctx)
	if err != nil || returned.values == nil && progress.Totals.Exchanges == k.Last.Progress.Totals.Exchanges {
		return err
	}
	return spool.Lend(func(room checkpoint.Room) error { return k.write(ctx, k.describe(progress), returned, room) })
}

// claimLate is for a job that is under way, and so starts from nothing that the folder holds.
func (k *checkpointer) claimLate(dir string) error {
	defer func() { k.Start = nil }()
	return spool.Lend(func(room checkpoint.Room) error { return k.claim(dir, room) })
}

// write pulls the centre, and writes it.
func (k *checkpointer) write(ctx context.Context, state checkpoint.State, returned result, room checkpoint.Room) error {
	values, err := room(state.Layout.Len())
	if err != nil {
		return err
	}
	best := k.pullBest(ctx, &state.Progress, room)
	if err := k.job.Pull(ctx, state.Layout, values, false); err != nil {
		return err
	}
	if !returned.best {
		copy(values, returned.values)
	} else if state.Progress.BestKept {
		if best.Values == nil { // the folder has that epoch, and its notes
			if best, err = k.Last.LoadBest(k.Folder, nil, warnOfDamage); err != nil {
				return err
			}
		}
		best.Values = returned.values
	}
	if state.ExtraState, err = k.job.Ticket().Notes(ctx, 0); err != nil {
		return err
	}
	chains, err := k.writeParts(ctx, k.chains, 0)
	if err != nil {
		return err
	}
	if _, err := k.sound(ctx); err != nil { // the values may have blown up meanwhile
		return err
	}
	state.Parts = partsOf(chains)
	if _, err = k.Write(state, checkpoint.InOnePart(values), best); err == nil {
		k.chains = chains
	}
	return err
}

// describe returns the state of the next checkpoint, which holds the model in one piece.
func (k *checkpointer) describe(progress sparkjob.Record) checkpoint.State {
	ticket, state := k.job.Ticket(), k.Last
	state.Description, state.Progress = sparkjob.Description{Job: ticket.Job, Settings: ticket.Settings, Layout: k.order.Layout}, progress
	state.Settings.Shards, state.Settings.Packed, state.Settings.Lone, state.Settings.Staggered = 1, false, false, false
	state.Settings.Tables, state.Settings.Shared = "", ""
	if run := k.order.Run; run.ID != "" {
		state.Rows, state.Run, state.Length = run.Rows, run.ID, run.Length
	}
	return state
}

// salvage returns the file with the last sound model of a job that has diverged, or "". That is the
// best epoch, if the job has kept one from before its loss rose. A job without a folder takes dir for it.
func (k *checkpointer) salvage(ctx context.Context, dir string, room checkpoint.Room) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if progress, err := k.job.Progress(ctx); err == nil && !progress.Totals.BestRising && k.hasBest(progress) {
		if err := k.claimLate(dir); err != nil || k.Folder == nil {
			return "", err
		}
		if best := k.pullBest(ctx, &progress, room); best.Values != nil {
			return k.Write(k.describe(progress), nil, best)
		}
	}
	return k.SoundFile(), nil
}

// sound returns the job's progress, unless it has diverged.
func (k *checkpointer) sound(ctx context.Context) (sparkjob.Record, error) {
	progress, err := k.job.Progress(ctx)
	if err == nil && progress.Totals.Diverged {
		err = errDiverged
	}
	return progress, err
}

func (k *checkpointer) hasBest(progress sparkjob.Record) bool {
	return k.job.Ticket().Settings.Patience != nil && progress.Totals.BestEpoch != 0
}

// keptEpoch returns the epoch whose values the folder holds as the best, or 0.
func (k *checkpointer) keptEpoch() int {
	if k.Last.Progress.BestKept {
		return k.Last.Progress.Totals.BestEpoch
	}
	return 0
}

// pullBest returns the best epoch's values if the folder lacks them, and has the
// progress name the best that the folder will then hold.
func (k *checkpointer) pullBest(ctx context.Context, progress *sparkjob.Record, room checkpoint.Room) (best checkpoint.Model) {
	epoch := progress.Totals.BestEpoch
	if k.hasBest(*progress) && epoch != k.keptEpoch() {
		var err error
		if best.Values, err = room(k.order.Layout.Len()); err == nil {
			err = k.job.PullBest(ctx, best.Values, epoch)
		}
		if err == nil {
			best.ExtraState, err = k.job.Ticket().BestExtraState(ctx, epoch)
		}
		if err == nil {
			var chains []chain
			chains, err = k.writeParts(ctx, nil, epoch)
			best.Parts = partsOf(chains)
		}
		if err != nil { // a better one has just come, and the next checkpoint will have it
			best, epoch = checkpoint.Model{}, k.keptEpoch()
		}
	}
	progress.Totals.BestEpoch, progress.BestKept = epoch, epoch != 0 && (best.Values != nil || epoch == k.keptEpoch())
	return best
}

// readBest returns the best epoch, without values if the folder does not hold it. The servers lack
// one from before the job went on from a checkpoint.
func (k *checkpointer) readBest(epoch int, room checkpoint.Room) (checkpoint.Model, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if epoch == 0 || epoch != k.keptEpoch() {
		return checkpoint.Model{}, nil
	}
	best, err := k.Last.LoadBest(k.Folder, room, warnOfDamage)
	if k.keptEpoch() != epoch {
		best.Values = nil
	}
	return best, err
}

func (k *checkpointer) close() {
	if k.stop != nil {
		k.stop()
	}
	if k.Lock != nil {
		_ = k.Lock.Close()
	}
}
