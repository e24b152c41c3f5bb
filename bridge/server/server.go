// Package server is the parameter server: it holds one shard of each of its jobs
// and serves their workers over Arrow Flight.
//
// Every decision about a job is made by its state machine in internal/exchange. This
// package gives it sockets, goroutines, a clock and a disk. Each worker's stream has a
// goroutine that applies its pushes and another that sends what it lacks, so a
// worker that reads slowly delays nobody else.
package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Config sets up a server.
type Config struct {
	// Token lets its holder create, read and delete every job.
	Token string
	// TLS is nil for clear text.
	TLS *tls.Config
	// StateDir keeps a checkpoint of each job, from which a restarted server takes
	// it up again. Without it, jobs end with the server.
	StateDir string
	// Scratch says that StateDir need only outlive the process, not the machine. Such a server belongs to one
	// job, whose owner may name files on its disk.
	Scratch bool
	// Memory bounds the bytes that jobs may claim; see [Claim]. 0 is no bound.
	Memory int64
	// RowMemory bounds the bytes of each job's keyed tables, beside Memory. 0 is no bound.
	RowMemory int64
	// Expiry is how long a job is kept while nobody calls about it. 0 is for ever.
	Expiry time.Duration
	// Metrics, if set, is given a collector of the jobs' figures.
	Metrics prometheus.Registerer
	// Log defaults to [slog.Default].
	Log *slog.Logger
}

// Serve serves jobs on l until ctx ends. It then closes l and checkpoints every job.
func Serve(ctx context.Context, l net.Listener, config Config) error {
	defer l.Close()
	if config.Token == "" {
		return errors.New("a server needs a token")
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &service{Config: config, token: hashToken(config.Token), jobs: map[string]*job{}, claims: map[string]int64{}}
	s.intake = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	if s.StateDir != "" {
		lock, err := checkpoint.Dir{Path: s.StateDir}.Claim()
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := s.restoreJobs(); err != nil {
			return err
		}
	}
	if s.Metrics != nil {
		if err := s.Metrics.Register(collector{s}); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	flight := arrowio.NewServer(s, s.TLS, s.Log)
	var background sync.WaitGroup
	background.Go(func() { s.expire(ctx) })
	background.Go(func() { <-ctx.Done(); flight.Stop() })
	err := flight.Serve(l)
	if ctx.Err() != nil {
		err = nil
	}
	cancel()
	background.Wait()
	for _, j := range s.all() {
		err = errors.Join(err, j.shutDown())
	}
	return err
}

// expireInterval is how often idle jobs are looked for.
const expireInterval = 200 * time.Millisecond

func (s *service) expire(ctx context.Context) {
	for tick := time.Tick(expireInterval); s.Expiry > 0; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		for _, j := range s.all() {
			if idle := j.idle(); idle > s.Expiry {
				j.log.Warn("job expired", "idle", idle.Round(time.Second).String())
				s.remove(j, "it was abandoned")
			}
		}
	}
}

// tokenHash stands in for a token, so that comparing two tells a timer nothing.
type tokenHash [sha256.Size]byte

func hashToken(token string) tokenHash { return sha256.Sum256([]byte(token)) }

// service keeps the jobs and decides who may reach them.
type service struct {
	Config
	token  tokenHash
	intake chan struct{} // see stream.receive

	mu     sync.Mutex
	jobs   map[string]*job
	claims map[string]int64 // bytes, of the jobs and of those that are being created
}

// all returns the jobs by name.
func (s *service) all() []*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.jobs), func(a, b *job) int { return strings.Compare(a.Job, b.Job) })
}

// visible returns the jobs that a token opens.
func (s *service) visible(token string) []*job {
	hash := hashToken(token)
	return slices.DeleteFunc(s.all(), func(j *job) bool { return hash != s.token && hash != j.token })
}

func (s *service) Authenticate(token string) error {
	if hashToken(token) != s.token && len(s.visible(token)) == 0 {
		return arrowio.Errorf(arrowio.Unauthenticated, "the server does not know this token: it is wrong, or its job has ended")
	}
	return nil
}

func (s *service) requireServerToken(call arrowio.Call, verb string) error {
	if hashToken(call.Token) != s.token {
		return arrowio.Errorf(arrowio.Denied, "only the server's own token may %s a job", verb)
	}
	return nil
}

// find does not tell a job that is missing from one that the caller may not see.
func (s *service) find(call arrowio.Call, name string) (*job, error) {
	for _, j := range s.visible(call.Token) {
		if j.Job == name {
			j.touch()
			return j, nil
		}
	}
	return nil, arrowio.Errorf(arrowio.NotFound, "there is no job %.64q for this token", name)
}

func (s *service) open(call arrowio.Call, body []byte) (*job, sparkjob.Request, error) {
	var request sparkjob.Request
	if err := arrowio.Unmarshal(body, &request); err != nil {
		return nil, request, err
	}
	j, err := s.find(call, request.Job)
	return j, request, err
}

func (s *service) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, name)
	delete(s.claims, name)
}

func (s *service) add(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs[j.Job] = j
}

func (s *service) remove(j *job, reason string) {
	j.removal.Do(func() {
		j.abort(reason)
		j.discard()
		s.release(j.Job)
		j.log.Info("job deleted")
	})
}
