package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// closeTimeout is short, because a server that has gone has no job left to delete.
const closeTimeout = 5 * time.Second

// Job is the owner's handle on a job.
type Job struct {
	ticket  Ticket
	layout  sparkjob.Layout
	shards  []sparkjob.Shard
	clients []*arrowio.Client
}

// Create starts a job from the flat vector values. It has one shard on each of
// the cluster's servers, whose own token it needs.
func Create(ctx context.Context, cluster Cluster, settings sparkjob.Settings, layout sparkjob.Layout, values []float32) (*Job, error) {
	settings.Shards = len(cluster.Servers)
	spec := sparkjob.Spec{Token: rand.Text()}
	spec.Job, spec.Settings, spec.Layout = "job-"+strings.ToLower(rand.Text()[:10]), settings, layout
	if err := errors.Join(spec.Validate(), checkLen(values, layout)); err != nil {
		return nil, err
	}
	j := &Job{ticket: Ticket{cluster, spec.Job, settings}, layout: layout, shards: layout.Split(settings.Shards)}
	j.ticket.Token = spec.Token
	for shard := range cluster.Servers {
		client, err := cluster.dial(shard)
		if err != nil {
			return nil, errors.Join(err, j.Close(ctx))
		}
		j.clients = append(j.clients, client)
	}
	err := j.eachShard(ctx, func(ctx context.Context, shard int) error {
		spec := spec
		spec.Shard = shard
		return j.clients[shard].Put(ctx, spec, j.shards[shard].View(values))
	})
	if err != nil {
		_ = j.Close(ctx) // some shards may exist; err says why the others do not
		return nil, err
	}
	return j, nil
}

func checkLen(values []float32, layout sparkjob.Layout) error {
	if len(values) != layout.Len() {
		return fmt.Errorf("the layout has %d values, but the vector %d", layout.Len(), len(values))
	}
	return nil
}

func (j *Job) eachShard(ctx context.Context, f func(ctx context.Context, shard int) error) error {
	ctx, cancel := context.WithTimeout(ctx, j.ticket.Settings.Deadline())
	defer cancel()
	return j.ticket.eachServer(ctx, f)
}

// Ticket returns what a worker needs to join.
func (j *Job) Ticket() Ticket { return j.ticket }

// Status returns the job's state, with the traffic of all shards.
func (j *Job) Status(ctx context.Context, detail bool) (sparkjob.Status, error) {
	shards := make([]sparkjob.Status, len(j.clients))
	err := j.eachShard(ctx, func(ctx context.Context, shard int) error {
		return j.clients[shard].Act(ctx, sparkjob.ActionStatus, sparkjob.Request{Job: j.ticket.Job, Detail: detail}, &shards[shard])
	})
	for _, shard := range shards[1:] {
		shards[0].Merge(shard)
	}
	return shards[0], err
}

// Traffic returns the bytes of the owner's own connections: the initial values,
// each Pull and each Status.
func (j *Job) Traffic() (t sparkjob.Traffic) {
	for _, client := range j.clients {
		down, up := client.Meter().Bytes()
		t.Add(sparkjob.Traffic{Up: up, Down: down})
	}
	return t
}

// Pull reads the centre into values, the flat vector of a model with the given
// layout: as it is now, or as it was at the best epoch.
func (j *Job) Pull(ctx context.Context, layout sparkjob.Layout, values []float32, best bool) error {
	if err := j.layout.Match(layout); err != nil {
		return err
	}
	if err := checkLen(values, layout); err != nil {
		return err
	}
	return j.eachShard(ctx, func(ctx context.Context, shard int) error {
		return j.clients[shard].Get(ctx, sparkjob.Request{Job: j.ticket.Job, Best: best}, j.shards[shard].View(values))
	})
}

// Close deletes the job from its servers, even if ctx has ended. Workers that are
// still there get an error.
func (j *Job) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	var errs []error
	for shard, client := range j.clients {
		err := client.Act(ctx, sparkjob.ActionDelete, sparkjob.Request{Job: j.ticket.Job}, nil)
		errs = append(errs, describeFailure(j.ticket.Servers[shard], err))
		client.Close()
	}
	return errors.Join(errs...)
}
