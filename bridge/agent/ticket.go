// Package agent is the client side of the bridge. A [Job] creates a job on its
// servers and reads the result, and a [Worker] exchanges one worker's weights.
//
// A worker has one stream to each shard. It prunes, sends and receives in the
// background, so that an exchange overlaps the next steps of training. When a
// connection is lost it reconnects, and resends the push that was not acknowledged.
// A server that has restarted takes the published centre back from a worker's replica.
//
// A Job is safe for concurrent use. A Worker or a Loop belongs to one goroutine.
package agent

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Cluster is a set of servers and the means to use them.
type Cluster struct {
	// Servers are host:port addresses, one a shard.
	Servers []string `json:"servers"`
	Token   string   `json:"token"`
	// Certificate is the one that private servers show, and Authority signs those of
	// standing ones. Both are PEM. With neither, the servers speak clear text.
	Certificate string `json:"certificate,omitempty"`
	Authority   string `json:"authority,omitempty"`
}

// The environment variables that open standing servers.
const (
	TokenVariable = "SPARSEWIRE_TOKEN"
	// AuthorityVariable names a file of certificates to trust, and so turns on TLS.
	AuthorityVariable = "SPARSEWIRE_TLS_CA"
	// These name a client's own certificate and key. They are read on each host, and
	// never enter a ticket.
	certificateVariable, keyVariable = "SPARSEWIRE_TLS_CERT", "SPARSEWIRE_TLS_KEY"
)

// TokenFromEnvironment returns that of standing servers, without the line end that a secret's file may have left.
func TokenFromEnvironment() string { return strings.TrimRight(os.Getenv(TokenVariable), "\r\n") }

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
	token := TokenFromEnvironment()
	if token == "" {
		return Cluster{}, fmt.Errorf("servers is set, so set %s to the token that they were started with", TokenVariable)
	}
	cluster := Cluster{Servers: servers, Token: token}
	if path := os.Getenv(AuthorityVariable); path != "" {
		pem, err := os.ReadFile(path)
		if cluster.Authority = string(pem); err == nil {
			_, err = arrowio.ClientTLS(cluster.Authority)
		}
		if err != nil {
			return Cluster{}, fmt.Errorf("%s: %w", AuthorityVariable, err)
		}
	}
	return cluster, nil
}

// Jobs returns the status of every job that the token opens, with its shards merged.
func (c Cluster) Jobs(ctx context.Context) ([]sparkjob.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	listed := make([][]json.RawMessage, len(c.Servers))
	err := c.eachServer(ctx, func(ctx context.Context, server int) error {
		client, err := c.dial(server)
		if err != nil {
			return err
		}
		defer client.Close()
		listed[server], err = client.List(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	jobs := []sparkjob.Status{}
	for _, data := range slices.Concat(listed...) {
		var shard sparkjob.Status
		if err := arrowio.Unmarshal(data, &shard); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(jobs, func(s sparkjob.Status) bool { return s.Job == shard.Job }); i >= 0 {
			jobs[i].Merge(shard)
		} else {
			jobs = append(jobs, shard)
		}
	}
	return jobs, nil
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
	reason = reason[:min(len(reason), sparkjob.MaxReasonLen)]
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
	switch {
	case c.Certificate != "":
		config, err = arrowio.PinnedTLS(c.Certificate)
	case c.Authority != "":
		config, err = arrowio.ClientTLS(c.Authority)
		if path := os.Getenv(certificateVariable); err == nil && path != "" {
			config.Certificates = make([]tls.Certificate, 1)
			config.Certificates[0], err = tls.LoadX509KeyPair(path, os.Getenv(keyVariable))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up TLS: %w", err)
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
