// Package agent is the client side of the bridge. A [Job] creates a job on its
// servers and reads the result, and a [Worker] exchanges one worker's weights.
//
// A worker has one stream to each shard. It prunes, sends and receives in the
// background, so that an exchange overlaps the next steps of training. When a
// connection is lost it reconnects, and resends the push that was not acknowledged.
//
// A Job is safe for concurrent use. A Worker belongs to one goroutine.
package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Cluster is a set of servers and the means to use them.
type Cluster struct {
	// Servers are host:port addresses, one a shard.
	Servers []string `json:"servers"`
	Token   string   `json:"token"`
	// Certificate, in PEM, is the only one trusted. Without it the servers speak clear text.
	Certificate string `json:"certificate,omitempty"`
}

// TokenVariable is the environment variable that holds a standing server's token.
const TokenVariable = "SPARSEWIRE_TOKEN"

// Standing returns the cluster of standing servers at the given host:port addresses.
func Standing(servers []string) (Cluster, error) {
	for i, address := range servers {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" {
			return Cluster{}, fmt.Errorf("servers must be host:port addresses, got %q", address)
		}
		if slices.Contains(servers[:i], address) {
			return Cluster{}, fmt.Errorf("servers lists %q twice", address)
		}
	}
	token := os.Getenv(TokenVariable)
	if token == "" {
		return Cluster{}, fmt.Errorf("servers is set, so set %s to the token that they were started with", TokenVariable)
	}
	return Cluster{Servers: servers, Token: token}, nil
}

// String leaves out the token.
func (c Cluster) String() string { return fmt.Sprint(c.Servers) }

// Ticket admits workers to one job. Its token opens no other.
type Ticket struct {
	Cluster
	Job      string            `json:"job"`
	Settings sparkjob.Settings `json:"settings"`
}

// Abort fails the job, so that its owner and its other workers learn the reason at once.
func (t Ticket) Abort(ctx context.Context, reason string) error {
	return t.eachServer(ctx, func(ctx context.Context, shard int) error {
		return t.act(ctx, shard, sparkjob.ActionAbort, sparkjob.Request{Job: t.Job, Reason: reason}, nil)
	})
}

// act performs one action on a connection of its own.
func (t Ticket) act(ctx context.Context, shard int, action string, request sparkjob.Request, result any) error {
	client, err := t.dial(shard)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return client.Act(ctx, action, request, result)
}

func (c Cluster) dial(shard int) (_ *arrowio.Client, err error) {
	var config *tls.Config
	if c.Certificate != "" {
		if config, err = arrowio.PinnedTLS(c.Certificate); err != nil {
			return nil, err
		}
	}
	return arrowio.Dial(c.Servers[shard], c.Token, config)
}

// eachServer calls f for all shards at once, and returns the first error.
func (c Cluster) eachServer(ctx context.Context, f func(ctx context.Context, shard int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for shard := range c.Servers {
		group.Go(func() error { return describeFailure(c.Servers[shard], f(ctx, shard)) })
	}
	return group.Wait()
}
