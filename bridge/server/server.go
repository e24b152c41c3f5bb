// Package server is the parameter server: it holds one shard of each of its jobs
// and serves their workers over Arrow Flight.
//
// Each job has a mutex for its members and progress, which is never held while
// values are decoded, applied, published or sent. Each worker's stream has a
// goroutine that applies its pushes and another that sends what it lacks, so a
// worker that reads slowly delays nobody else.
package server

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Config sets up a server.
type Config struct {
	// Token lets its holder create, read and delete every job.
	Token string
	// TLS is nil for clear text.
	TLS *tls.Config
	// Log defaults to [slog.Default].
	Log *slog.Logger
}

// Serve serves jobs on l until ctx ends, and closes l.
func Serve(ctx context.Context, l net.Listener, config Config) error {
	if config.Token == "" {
		return errors.Join(errors.New("a server needs a token"), l.Close())
	}
	if config.Log == nil {
		config.Log = slog.Default()
	}
	s := &service{log: config.Log, token: hashToken(config.Token), jobs: map[string]*job{}}
	flight := arrowio.NewServer(s, config.TLS, config.Log)
	defer context.AfterFunc(ctx, flight.Stop)()
	if err := flight.Serve(l); ctx.Err() == nil {
		return err
	}
	return nil
}

// tokenHash stands in for a token, so that comparing two tells a timer nothing.
type tokenHash [sha256.Size]byte

func hashToken(token string) tokenHash { return sha256.Sum256([]byte(token)) }

// service keeps the jobs and decides who may reach them.
type service struct {
	log   *slog.Logger
	token tokenHash

	mu   sync.Mutex
	jobs map[string]*job
}

// visible returns the jobs that a token opens, by name.
func (s *service) visible(token string) []*job {
	hash := hashToken(token)
	s.mu.Lock()
	defer s.mu.Unlock()
	jobs := slices.SortedFunc(maps.Values(s.jobs), func(a, b *job) int { return strings.Compare(a.Job, b.Job) })
	return slices.DeleteFunc(jobs, func(j *job) bool { return hash != s.token && hash != j.token })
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

func (s *service) add(j *job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[j.Job] != nil {
		return arrowio.Errorf(arrowio.Exists, "job %q exists already on this server", j.Job)
	}
	s.jobs[j.Job] = j
	j.log.Info("job created", "values", j.shard.Len(), "workers", j.Settings.Workers, "rule", j.Settings.Rule)
	return nil
}

func (s *service) remove(j *job) {
	s.mu.Lock()
	if s.jobs[j.Job] == j {
		delete(s.jobs, j.Job)
	}
	s.mu.Unlock()
	j.abort("its owner has closed it")
	j.log.Info("job deleted")
}
