package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// maxReasonLen bounds the reason for an abort, which may hold a traceback.
const maxReasonLen = 32 << 10

// job is one shard of a job.
type job struct {
	sparkjob.Description
	token        tokenHash
	layoutDigest string
	shard        sparkjob.Shard
	packetLimit  int
	started      time.Time
	log          *slog.Logger

	center  *easgd.Center
	best    atomic.Pointer[[]float32] // the centre at the best epoch
	meter   arrowio.Meter
	tallies tallies

	mu       sync.Mutex
	members  *sparkjob.Members
	progress *sparkjob.Progress
	sessions map[int]*session // by rank
	failure  string
}

func newJob(spec sparkjob.Spec, shard sparkjob.Shard, values []float32, log *slog.Logger) (*job, error) {
	center, err := easgd.NewCenter(spec.Settings.ExchangeRule(), shard.Blocks(), values)
	if err != nil {
		return nil, err
	}
	return &job{
		Description:  spec.Description,
		token:        hashToken(spec.Token),
		layoutDigest: spec.Layout.Digest(),
		shard:        shard,
		packetLimit:  easgd.MaxUpdateSize(shard.Blocks()),
		started:      time.Now(),
		log:          log.With("job", spec.Job, "shard", spec.Shard),
		center:       center,
		tallies:      newTallies(shard),
		members:      sparkjob.NewMembers(spec.Settings),
		progress:     sparkjob.NewProgress(spec.Settings),
		sessions:     map[int]*session{},
	}, nil
}

// join makes s the session of its rank, and ends the one before it.
func (j *job) join(s *session, hello sparkjob.Hello) (err error) {
	switch {
	case hello.Shard != j.Shard:
		return arrowio.Errorf(arrowio.Mismatch, "this server holds shard %d of job %q, not shard %d", j.Shard, j.Job, hello.Shard)
	case hello.LayoutDigest != j.layoutDigest:
		return arrowio.Errorf(arrowio.Mismatch, "the worker's tensor layout is not that of job %q", j.Job)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure != "" {
		return j.ended()
	}
	if s.member, err = j.members.Join(hello.Identity, hello.Resume != nil); err != nil {
		return memberError(err)
	}
	if old := j.sessions[hello.Rank]; old != nil {
		old.end(memberError(sparkjob.ErrFenced))
	}
	j.sessions[hello.Rank] = s
	return nil
}

func (j *job) leave(s *session) {
	j.mu.Lock()
	if j.sessions[s.member.Rank] == s {
		delete(j.sessions, s.member.Rank)
		j.members.Leave(s.member)
	}
	j.mu.Unlock()
	j.advance()
}

// push applies a worker's update exactly once, or not at all.
func (j *job) push(member *sparkjob.Member, header sparkjob.Push, update easgd.Update) error {
	if err := header.Validate(); err != nil {
		return invalid(err)
	}
	push, err := j.center.Decode(update)
	if err != nil {
		return invalid(fmt.Errorf("push %d of worker %d: %w", header.Seq, member.Rank, j.shard.Explain(err)))
	}
	j.mu.Lock()
	workers, err := j.members.Admit(member, header)
	j.mu.Unlock()
	if err != nil || workers == 0 {
		return memberError(err)
	}
	version := j.center.Version()
	lag := version - min(version, header.Version)
	j.center.Apply(push, easgd.Origin{Rank: member.Rank, Workers: workers, Lag: lag, Last: header.Last})
	j.tallies.up.add(update)

	j.mu.Lock()
	keep := j.progress.Record(member.Rank, header.Report, header.Last, time.Since(j.started).Seconds())
	j.mu.Unlock()
	if keep { // before the ack, so that the owner of a finished job finds it
		j.keepBest()
	}
	j.mu.Lock()
	j.members.Applied(member)
	j.mu.Unlock()
	j.advance()
	return nil
}

func (j *job) keepBest() {
	values := make([]float32, 0, j.shard.Len())
	for id := range j.shard {
		values = j.center.AppendBlock(values, id)
	}
	j.best.Store(&values)
}

// advance follows any change of state: it publishes if that is due, and has every
// session look for news.
func (j *job) advance() {
	j.mu.Lock()
	due := j.members.TakePublication()
	j.mu.Unlock()
	if due {
		if err := j.center.Publish(); err != nil {
			j.abort(fmt.Sprintf("the centre has diverged, so lower the learning rate: %v", j.shard.Explain(err)))
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.sessions {
		s.wake()
	}
}

// abort ends every session and admits no more. The first reason is the one kept.
func (j *job) abort(reason string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failure = cmp.Or(j.failure, strings.ToValidUTF8(reason[:min(len(reason), maxReasonLen)], ""), "aborted")
	for _, s := range j.sessions {
		s.end(j.ended())
	}
}

func (j *job) ended() error {
	cause, _, _ := strings.Cut(j.failure, "\n")
	return arrowio.Errorf(arrowio.Aborted, "job %q has ended: %.500s", j.Job, cause)
}

func (j *job) status(detail bool) sparkjob.Status {
	status := sparkjob.Status{Job: j.Job, Version: j.center.Version(), Seconds: time.Since(j.started).Seconds()}
	status.Up, status.Down = j.meter.Bytes()
	if detail {
		status.Tensors = j.tallies.byTensor(j.shard)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	status.Live, status.Joined, status.Failure = j.members.Live(), j.members.Joined(), j.failure
	status.Totals = j.progress.Totals()
	status.DenseBytes = j.Settings.DenseBytes(j.shard.Weights(), status.Steps)
	if detail {
		status.History = j.progress.History()
	}
	return status
}

func memberError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sparkjob.ErrFenced):
		return arrowio.Errorf(arrowio.Exists, "%v", err)
	default:
		return invalid(err)
	}
}
