package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/keyed"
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
	bases   []*keyed.Base // by table of raw ids, if it has started from any
}

// Create starts a job from the flat vector values. It has one shard on each of
// the cluster's servers, whose own token it needs. If the settings name no rule, the
// job takes the best for its model; its ticket says which.
func Create(ctx context.Context, cluster Cluster, settings sparkjob.Settings, layout sparkjob.Layout, values []float32) (*Job, error) {
	return Resume(ctx, cluster, settings, layout, values, sparkjob.Record{})
}

// Resume is Create for a job that goes on from the progress of an earlier one.
func Resume(ctx context.Context, cluster Cluster, settings sparkjob.Settings, layout sparkjob.Layout, values []float32, progress sparkjob.Record) (*Job, error) {
	if err := layout.Validate(); err != nil {
		return nil, err
	}
	settings.Lone = settings.Workers == 1
	settings = settings.ChooseRule(layout)
	settings.Shards, settings.Packed = len(cluster.Servers), layout.WorthPacking()
	if !settings.Rowwise() {
		settings.Tables = ""
	}
	settings.Staggered = settings.WorthStaggering(layout)
	spec := sparkjob.Spec{Token: rand.Text()}
	spec.Job, spec.Settings, spec.Layout = "job-"+strings.ToLower(rand.Text()[:10]), settings, layout
	if err := errors.Join(spec.Validate(), checkLen(values, layout)); err != nil {
		return nil, err
	}
	if len(progress.Ranks) > 0 {
		spec.Progress = progress.Reopened(settings.Workers)
	}
	j, err := connect(Ticket{cluster, spec.Job, settings}, layout)
	if err != nil {
		return nil, err
	}
	j.ticket.Token = spec.Token
	err = j.eachShard(ctx, func(ctx context.Context, shard int) error {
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

func connect(ticket Ticket, layout sparkjob.Layout) (*Job, error) {
	j := &Job{ticket: ticket, layout: layout, shards: ticket.Settings.Split(layout)}
	for shard := range ticket.Servers {
		client, err := ticket.dial(shard)
		if err != nil {
			j.Disconnect()
			return nil, err
		}
		j.clients = append(j.clients, client)
	}
	return j, nil
}

// Disconnect leaves the job on its servers.
func (j *Job) Disconnect() {
	for _, base := range j.bases {
		base.Close()
	}
	for _, client := range j.clients {
		client.Close()
	}
}

// Layout returns that of the job's model.
func (j *Job) Layout() sparkjob.Layout { return j.layout }

// Open is for reading a job that another process owns. The cluster's servers may be in any order. Disconnect must follow.
func Open(ctx context.Context, cluster Cluster, name string) (*Job, error) {
	given := Ticket{Cluster: cluster, Job: name}
	manifests := make([]sparkjob.Manifest, len(cluster.Servers))
	err := cluster.eachServer(ctx, func(ctx context.Context, i int) error {
		return given.act(ctx, i, sparkjob.ActionDescribe, sparkjob.Request{Job: name}, &manifests[i])
	})
	if err != nil {
		return nil, err
	}
	ticket, layout := Ticket{cluster, name, manifests[0].Settings}, manifests[0].Layout
	ticket.Servers = make([]string, len(manifests))
	for i, m := range manifests {
		if m.Validate() != nil || m.Settings.Shards != len(manifests) || ticket.Servers[m.Shard] != "" {
			return nil, fmt.Errorf("job %q has %d shards: name the server of each, once", name, m.Settings.Shards)
		}
		ticket.Servers[m.Shard] = cluster.Servers[i]
	}
	return connect(ticket, layout)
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
	shards, err := j.Shards(ctx, detail)
	for _, shard := range shards[1:] {
		shards[0].Merge(shard)
	}
	return shards[0], err
}

// Shards returns the job's state on each shard.
func (j *Job) Shards(ctx context.Context, detail bool) ([]sparkjob.Status, error) {
	return askAll[sparkjob.Status](ctx, j, sparkjob.ActionStatus, detail)
}

// Progress returns what a checkpoint needs beside the values.
func (j *Job) Progress(ctx context.Context) (sparkjob.Record, error) {
	records, err := askAll[sparkjob.Record](ctx, j, sparkjob.ActionProgress, false)
	// A shard that restarted has lost some reports.
	record := slices.MaxFunc(records, func(a, b sparkjob.Record) int { return cmp.Compare(a.Totals.Exchanges, b.Totals.Exchanges) })
	record.Totals.Diverged = slices.ContainsFunc(records, func(r sparkjob.Record) bool { return r.Totals.Diverged })
	return record, err
}

// Stop ends training as if patience had run out. Workers hear of it at their next exchange.
func (j *Job) Stop(ctx context.Context) error {
	_, err := askAll[struct{}](ctx, j, sparkjob.ActionStop, false)
	return err
}

// restartWait is enough for a private server to come back, and short enough for a
// caller that polls.
const restartWait = 5 * time.Second

func askAll[T any](ctx context.Context, j *Job, action string, detail bool) ([]T, error) {
	results := make([]T, len(j.clients))
	return results, j.eachShard(ctx, func(ctx context.Context, shard int) error {
		return retry(ctx, restartWait, func() error {
			return j.clients[shard].Act(ctx, action, sparkjob.Request{Job: j.ticket.Job, Detail: detail}, &results[shard])
		})
	})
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
	if !best {
		return j.read(ctx, sparkjob.Request{}, values)
	}
	for asked := -1; ; { // training may go on, and find a better epoch meanwhile
		status, err := j.Status(ctx, false)
		if err != nil {
			return err
		}
		if err = j.PullBest(ctx, values, status.BestEpoch); !arrowio.Is(err, arrowio.NotFound) || status.BestEpoch == asked {
			return err
		}
		asked = status.BestEpoch
	}
}

// PullBest reads the centre as it was at an epoch, which every shard must hold as its best.
func (j *Job) PullBest(ctx context.Context, values []float32, epoch int) error {
	if err := checkLen(values, j.layout); err != nil {
		return err
	}
	return j.read(ctx, sparkjob.Request{Best: true, Epoch: epoch}, values)
}

// read is get, with the moves of the tables' rows.
func (j *Job) read(ctx context.Context, request sparkjob.Request, values []float32) error {
	s := j.ticket.Settings
	if err := j.get(ctx, request, values); err != nil || len(s.TablePlaces(j.layout)) == 0 {
		return err
	}
	return j.parts(ctx, keyed.Header{Best: request.Epoch, Sized: true})(keyed.Overlay(s.RowTables(j.layout), values))
}

// leastProgress is the bytes that a transfer must move in each of the job's timeouts. Polls and pings move fewer.
const leastProgress = 16 << 10

// get reads values for as long as they keep coming, up to an hour beyond the job's timeout.
func (j *Job) get(ctx context.Context, request sparkjob.Request, values []float32) error {
	patience := j.ticket.Settings.Deadline()
	ctx, cancel := context.WithTimeout(ctx, time.Hour+patience)
	defer cancel()
	ctx, stall := context.WithCancelCause(ctx)
	defer stall(nil)
	go func() {
		for moved := j.Traffic().Down; ; {
			select {
			case <-time.After(patience):
			case <-ctx.Done():
				return
			}
			before := moved
			if moved = j.Traffic().Down; moved-before < leastProgress {
				stall(fmt.Errorf("%w: %v sent next to nothing for %v", ErrUnreachable, j.ticket.Servers, patience))
			}
		}
	}()
	request.Job = j.ticket.Job
	err := j.ticket.eachServer(ctx, func(ctx context.Context, shard int) error {
		return retry(ctx, patience, func() error { return j.clients[shard].Get(ctx, request, j.shards[shard].View(values)) })
	})
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrUnreachable) {
		return cause
	}
	return err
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
	}
	j.Disconnect()
	return errors.Join(errs...)
}
