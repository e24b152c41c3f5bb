package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/internal/spool"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// owner is the agent's state when it owns a job.
type owner struct {
	job          *agent.Job
	private      *private.Servers
	checkpointer *checkpointer
	moved        atomic.Int64
	recorder     *recorder
}

// settingsOf leaves the rule empty if the user has named none.
func settingsOf(c JobRequest) (sparkjob.Settings, error) {
	var settings sparkjob.Settings
	var given struct{ Rule *string }
	err := cmp.Or(json.Unmarshal(c.Settings, &settings), json.Unmarshal(c.Settings, &given))
	if err == nil && given.Rule == nil {
		settings.Rule = ""
		err = settings.ChooseRule(nil).Validate()
	} else if err == nil {
		err = settings.Validate()
	}
	if err == nil && len(c.Servers) > 0 && settings.Shards != 1 && settings.Shards != len(c.Servers) {
		err = fmt.Errorf("shards is %d, but servers lists %d: each holds one shard", settings.Shards, len(c.Servers))
	}
	if err == nil && len(c.Servers) > 0 {
		_, err = agent.Standing(c.Servers)
	}
	if err != nil {
		return settings, settingError{err}
	}
	settings.Tables, settings.Shared, settings.Keyed = c.Tables, c.Shared, c.Keyed
	return settings, nil
}

// check returns what the owner needs to know of settings that are valid.
func check(c Check) (any, error) {
	settings, err := settingsOf(c.Job)
	if c.Layout.Validate() != nil {
		c.Layout = nil // creating the job will say why
	}
	settings = settings.ChooseRule(c.Layout)
	return Checked{settings.Timeout, settings.Pacing().Period, settings.Pacing().Density}, err
}

func (o *owner) create(ctx context.Context, c Create, values []float32) (_ any, err error) {
	settings, err := settingsOf(c.Job)
	if err != nil {
		return nil, err
	}
	if err := c.Layout.Validate(); err != nil {
		return nil, settingError{err}
	}
	if c.Job.Hadoop.JVM, err = o.jvm(c.Job.Hadoop.Socket); err != nil {
		return nil, err
	}
	o.checkpointer = &checkpointer{order: c, moved: &o.moved}
	var restored bool
	err = spool.Lend(func(room checkpoint.Room) (err error) { restored, err = o.checkpointer.open(values, room); return err })
	start := o.checkpointer.Last
	if err != nil {
		return nil, settingError{fmt.Errorf("checkpoint_dir: %w", err)}
	}
	cluster, err := o.cluster(ctx, c.Job, settings)
	if err != nil {
		return nil, err
	}
	if o.job, err = agent.Resume(ctx, cluster, settings, c.Layout, values, start.Progress); err != nil {
		return nil, err
	}
	if restored {
		err = o.job.LoadRows(ctx, o.checkpointer.rowsOf(start.Parts))
	} else {
		err = o.job.StartFrom(ctx, c.Tables)
	}
	if err != nil {
		return nil, err
	}
	for _, note := range start.ExtraState {
		if err := o.job.Ticket().Post(ctx, note); err != nil {
			return nil, err
		}
	}
	folder := o.checkpointer.location()
	o.checkpointer.start(ctx, o.job)
	o.recorder = startRecorder(ctx, o.job, c, start.Progress.Totals)
	return Created{o.job.Ticket(), start.Progress.Totals.Steps, folder, restored}, nil
}

// jvm counts the time that a call takes as progress, since calls have deadlines of their own.
func (o *owner) jvm(descriptor int) (*storage.JVM, error) {
	if descriptor == 0 {
		return nil, nil
	}
	file := os.NewFile(uintptr(descriptor), "jvm")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return storage.NewJVM(conn, func() { o.moved.Add(leastProgress) }), nil
}

// invite has the job's shards run on the hosts that take up the invitation.
func (o *owner) invite(c JobRequest) (invitation private.Invitation, err error) {
	settings, err := settingsOf(c)
	if err == nil {
		o.private, invitation, err = private.Invite(settings.Shards, c.Address)
	}
	return invitation, err
}

func (o *owner) cluster(ctx context.Context, c JobRequest, settings sparkjob.Settings) (_ agent.Cluster, err error) {
	switch {
	case len(c.Servers) > 0:
		return agent.Standing(c.Servers)
	case o.private != nil:
		err = o.private.AwaitHosts(ctx, settings.Deadline())
	default:
		o.private, err = private.Launch(settings.Shards, c.Address)
	}
	if err != nil {
		return agent.Cluster{}, err
	}
	return o.private.Cluster, nil
}

// explain puts the loss of a shard's host in place of the errors that follow from it.
func (o *owner) explain(err error) error {
	if err != nil && o.private != nil {
		return cmp.Or(o.private.Lost(), err)
	}
	return err
}

func (o *owner) status(ctx context.Context, detail bool) (any, error) {
	status, err := o.job.Status(ctx, detail)
	return Figures{status, o.job.Traffic().Total()}, err
}

// pull returns the notes that go with the values.
func (o *owner) pull(ctx context.Context, c Pull, values []float32) ([]sparkjob.Note, error) {
	switch err := o.job.Pull(ctx, c.Layout, values, c.Best); {
	case err == nil && c.Best:
		status, err := o.job.Status(ctx, false)
		if err = cmp.Or(err, o.job.WriteTables(c.Tables, o.job.Rows(ctx, status.BestEpoch))); err != nil {
			return nil, err
		}
		return o.job.Ticket().BestExtraState(ctx, 0)
	case err == nil:
		if err := o.job.WriteTables(c.Tables, o.job.Rows(ctx, 0)); err != nil {
			return nil, err
		}
		return o.job.Ticket().Notes(ctx, 0)
	case c.Best && arrowio.Is(err, arrowio.NotFound):
		status, _ := o.job.Status(ctx, false)
		best, readErr := o.checkpointer.readBest(status.BestEpoch, func(n int) ([]float32, error) {
			if n != len(values) {
				return nil, fmt.Errorf("it has %d values, and the model %d", n, len(values))
			}
			return values, nil
		})
		if best.Values != nil {
			return best.ExtraState, o.job.WriteTables(c.Tables, o.checkpointer.rowsOf(best.Parts))
		}
		return nil, cmp.Or(readErr, err)
	default:
		return nil, err
	}
}

func (o *owner) salvage(ctx context.Context, dir string) (file string, err error) {
	err = spool.Lend(func(room checkpoint.Room) error { file, err = o.checkpointer.salvage(ctx, dir, room); return err })
	return file, err
}

// transferred returns a count of the bytes that the owner has moved, for any goroutine to read.
func (o *owner) transferred() func() int64 {
	job := o.job
	return func() int64 {
		if job == nil {
			return o.moved.Load()
		}
		return o.moved.Load() + job.Traffic().Total()
	}
}

func (o *owner) close(ctx context.Context) {
	if o.checkpointer != nil {
		o.checkpointer.close()
	}
	if o.job != nil {
		o.recorder.close()
		_ = o.job.Close(ctx) // nobody is left to tell
	}
	if o.private != nil {
		o.private.Stop()
	}
}
