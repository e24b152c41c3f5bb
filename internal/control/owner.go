package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// owner is the agent's state when it owns a job.
type owner struct {
	job     *agent.Job
	private *private.Servers
	keeper  *keeper
}

func settingsOf(c command) (sparkjob.Settings, error) {
	var settings sparkjob.Settings
	err := json.Unmarshal(c.Settings, &settings)
	if err == nil {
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
	return settings, nil
}

func (o *owner) create(ctx context.Context, c command, values []float32) (_ any, err error) {
	settings, err := settingsOf(c)
	if err != nil {
		return nil, err
	}
	if err := c.Layout.Validate(); err != nil {
		return nil, settingError{err}
	}
	o.keeper = &keeper{layout: c.Layout}
	progress, err := o.keeper.open(c.CheckpointDir, values)
	if err != nil {
		return nil, settingError{fmt.Errorf("checkpoint_dir: %w", err)}
	}
	var cluster agent.Cluster
	if len(c.Servers) > 0 {
		cluster, err = agent.Standing(c.Servers)
	} else if o.private, err = private.Launch(settings.Shards, c.Address); err == nil {
		cluster = o.private.Cluster
	}
	if err != nil {
		return nil, err
	}
	if o.job, err = agent.Resume(ctx, cluster, settings, c.Layout, values, progress); err != nil {
		return nil, err
	}
	o.keeper.start(ctx, o.job)
	return map[string]any{"ticket": o.job.Ticket(), "steps": progress.Totals.Steps}, nil
}

func (o *owner) status(ctx context.Context, detail bool) (any, error) {
	status, err := o.job.Status(ctx, detail)
	return struct {
		sparkjob.Status
		DriverBytes int64 `json:"driver_bytes"`
	}{status, o.job.Traffic().Total()}, err
}

func (o *owner) close(ctx context.Context) {
	if o.keeper != nil {
		o.keeper.close()
	}
	if o.job != nil {
		_ = o.job.Close(ctx) // nobody is left to tell
	}
	if o.private != nil {
		o.private.Stop()
	}
}
