package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// job drives one shard of a job: it feeds events to its [exchange.Center], and carries out what that returns.
type job struct {
	sparkjob.Description
	token       tokenHash
	packetLimit int
	started     time.Time
	log         *slog.Logger
	intake      chan struct{}
	budget      exchange.Budget

	rows     *keyed.Store // nil without tables
	rowBytes atomic.Int64

	meter     arrowio.Meter
	counts    trafficCounts
	earlier   sparkjob.Traffic // before the last restart
	store     *store           // nil without a state folder
	called    atomic.Int64     // when anybody last called about it, as a time.Duration since started
	recovered chan struct{}    // closed once the centre can be read
	running   sync.WaitGroup   // its Work and Stores
	removal   sync.Once

	mu      sync.Mutex // held for an event, and never for arithmetic or I/O
	center  *exchange.Center
	streams map[exchange.Conn]*stream
	conns   exchange.Conn
	alarm   *time.Timer
	halted  bool
}

func (s *service) newJob(d sparkjob.Description, token tokenHash) *job {
	return &job{
		Description: d, token: token, started: time.Now(), log: s.Log.With("job", d.Job, "shard", d.Shard),
		intake: s.intake, budget: lender{s, d.Job}, store: s.newStore(d.Job),
		recovered: make(chan struct{}), streams: map[exchange.Conn]*stream{},
	}
}

func (j *job) options() exchange.Options {
	return exchange.Options{Stores: j.store != nil, Budget: j.budget, RowSquares: j.rowSquares}
}

// start writes what must be stored before anybody is served, and sets the job's clock going.
func (j *job) start(center *exchange.Center, first exchange.Store) {
	j.center, j.counts, j.packetLimit = center, newTrafficCounts(center.Shard), easgd.MaxUpdateSize(center.Shard.Blocks())
	if err := j.write(first); err != nil {
		j.log.Warn("checkpoint failed; the job trains without", "error", err)
	}
	if !center.Recovering() {
		close(j.recovered)
	}
	j.alarm = time.AfterFunc(time.Hour, func() { j.do(center.Tick) })
	j.do(center.Tick)
}

// halt takes no more events, and returns once no write is under way.
func (j *job) halt() {
	j.mu.Lock()
	j.halted = true
	j.alarm.Stop()
	j.mu.Unlock()
	j.running.Wait()
	j.closeRows()
}

// now is the job's clock, in seconds.
func (j *job) now() float64 { return time.Since(j.started).Seconds() }

func (j *job) touch() { j.called.Store(int64(time.Since(j.started))) }

func (j *job) idle() time.Duration { return time.Since(j.started) - time.Duration(j.called.Load()) }

// do runs an event. If that admits a push, do applies it before it returns, so that the
// caller knows when the push's bytes are free. All other work runs in the background.
func (j *job) do(event func(now float64) []exchange.Action) {
	for _, apply := range j.dispatch(event) {
		j.work(apply)
	}
}

func (j *job) dispatch(event func(now float64) []exchange.Action) (applies []exchange.Work) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.halted {
		return nil
	}
	for _, action := range event(j.now()) {
		switch a := action.(type) {
		case exchange.Send:
			j.streams[a.Conn].replies <- a
		case exchange.Listen:
			j.streams[a.Conn].listen <- struct{}{}
		case exchange.Close:
			j.streams[a.Conn].closed <- wireError(a.Err)
			delete(j.streams, a.Conn)
		case exchange.Work:
			if a.Task == exchange.Apply {
				applies = append(applies, a)
			} else {
				j.running.Go(func() { j.work(a) })
			}
		case exchange.Store:
			j.running.Go(func() {
				err := j.write(a)
				j.do(func(now float64) []exchange.Action { return j.center.Stored(now, a, err) })
			})
		case exchange.Recovered:
			close(j.recovered)
		case exchange.Wake:
			j.alarm.Reset(time.Duration((a.At - j.now()) * float64(time.Second)))
		case exchange.Log:
			if a.Warn {
				j.log.Warn(a.Message, a.Attrs...)
			} else {
				j.log.Info(a.Message, a.Attrs...)
			}
		}
	}
	return applies
}

// work turns a panic into the end of this job, and not of all on the server.
func (j *job) work(w exchange.Work) {
	var err error
	defer func() {
		if err != nil {
			j.abort(err.Error())
		}
	}()
	defer arrowio.Recover(j.log, &err)
	if w.Run(); w.Task == exchange.CopyBest && j.rows != nil {
		err = j.rows.KeepBest(w.Epoch)
	}
	j.do(func(now float64) []exchange.Action { return j.center.Finish(now, w) })
}

func (j *job) abort(reason string) {
	j.do(func(now float64) []exchange.Action { return j.center.Abort(now, reason) })
}

// ask calls one of the center's methods that are no events.
func ask[T any](j *job, question func(*exchange.Center) (T, error)) (T, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	answer, err := question(j.center)
	return answer, wireError(err)
}

func (j *job) status(detail bool) sparkjob.Status {
	status, _ := ask(j, func(c *exchange.Center) (sparkjob.Status, error) { return c.Status(j.now(), detail), nil })
	if j.rows != nil {
		status.DenseBytes += j.Settings.DenseBytes(j.rows.Values(), max(0, status.Steps-status.Inherited))
	}
	if status.Traffic, status.Hosts = j.traffic(), []string{arrowio.Hostname()}; detail {
		if status.Tensors = j.counts.byTensor(j.Layout, j.center.Shard); j.rows != nil {
			j.rows.AddTraffic(status.Tensors)
		}
	}
	return status
}

func (j *job) traffic() sparkjob.Traffic {
	up, down := j.meter.Bytes()
	return sparkjob.Traffic{Up: j.earlier.Up + up, Down: j.earlier.Down + down}
}

var wireKinds = map[exchange.Kind]arrowio.Kind{
	exchange.Invalid: arrowio.Invalid, exchange.Mismatch: arrowio.Mismatch, exchange.Fenced: arrowio.Exists,
	exchange.Aborted: arrowio.Aborted, exchange.NotFound: arrowio.NotFound, exchange.TooLarge: arrowio.TooLarge,
	exchange.Unavailable: arrowio.Unavailable,
}

func wireError(err error) error {
	if refusal, ok := errors.AsType[*exchange.Error](err); ok {
		return arrowio.Errorf(wireKinds[refusal.Kind], "%s", refusal.Message)
	}
	return err
}

func (j *job) postNote(ctx context.Context, part sparkjob.NotePart) error {
	answer := make(chan error, 1)
	j.do(func(now float64) []exchange.Action {
		return j.center.PostNote(now, part, func(err error) { answer <- err })
	})
	select {
	case err := <-answer:
		return wireError(err)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(j.Settings.Deadline()):
		return arrowio.Errorf(arrowio.Unavailable, "job %q could not store the note in time", j.Job)
	}
}
