package private

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
)

// A host dials the owner over TLS and sends an offer. It gets an order, starts the
// server and answers with its port. From then on the connection is silent, and its
// end tells either side that the other has gone. TCP's keep-alive finds a dead machine.

const maxOfferLen = 4 << 10

// ErrHostLost reports that a shard's host has gone, and the shard's state with it.
var ErrHostLost = errors.New("the host of a shard was lost")

// Invitation lets other hosts run a job's servers. Its token is good for one offer a shard.
type Invitation struct {
	Address     string `json:"address"`
	Certificate string `json:"certificate"`
	Token       string `json:"token"`
}

type offer struct {
	Token string
	Shard int
}

// hosts is the owner's knowledge of servers that run elsewhere.
type hosts struct {
	ready chan error // one for each shard

	mu        sync.Mutex
	taken     []bool
	addresses []string
	lost      error
}

// Invite listens at address for n hosts. Their servers take ports from the same range.
func Invite(n int, address Address) (*Servers, Invitation, error) {
	s, err := newServers(address)
	if err != nil {
		return nil, Invitation{}, err
	}
	config, err := arrowio.ServerTLS(s.Certificate, s.key)
	if err != nil {
		return nil, Invitation{}, err
	}
	listener, err := listen(s.life, address)
	if err != nil {
		return nil, Invitation{}, err
	}
	context.AfterFunc(s.life, func() { _ = listener.Close() })
	s.ready, s.taken, s.addresses = make(chan error, n), make([]bool, n), make([]string, n)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	invitation := Invitation{net.JoinHostPort(address.Host, port), s.Certificate, rand.Text()}
	s.watchers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.watchers.Go(func() { s.attend(tls.Server(conn, config), invitation.Token, address.Ports) })
		}
	})
	return s, invitation, nil
}

// attend serves one host for as long as it lasts. Strangers and second offers are hung up on.
func (s *Servers) attend(conn net.Conn, token string, ports [2]int) {
	defer conn.Close()
	defer context.AfterFunc(s.life, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(2 * startTimeout))
	in := json.NewDecoder(io.LimitReader(conn, maxOfferLen))
	var o offer
	if in.Decode(&o) != nil || subtle.ConstantTimeCompare([]byte(o.Token), []byte(token)) != 1 || !s.take(o.Shard) {
		return
	}
	var a struct {
		answer
		Host string
	}
	err := errors.Join(json.NewEncoder(conn).Encode(s.order(Address{Ports: ports})), in.Decode(&a))
	if err != nil || a.Error != "" {
		s.ready <- fmt.Errorf("shard %d on %v: %w", o.Shard, conn.RemoteAddr(), cmp.Or(err, errors.New(a.Error)))
		return
	}
	s.mu.Lock()
	s.addresses[o.Shard] = net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
	s.mu.Unlock()
	s.ready <- nil

	_ = conn.SetDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lost = cmp.Or(s.lost, fmt.Errorf("%w: shard %d, on %s", ErrHostLost, o.Shard, a.Host))
}

func (h *hosts) take(shard int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if shard < 0 || shard >= len(h.taken) || h.taken[shard] {
		return false
	}
	h.taken[shard] = true
	return true
}

// AwaitHosts returns once every shard of an invitation has its server.
func (s *Servers) AwaitHosts(ctx context.Context, limit time.Duration) error {
	expired := time.After(limit)
	for n := range cap(s.ready) {
		select {
		case err := <-s.ready:
			if err != nil {
				return err
			}
		case <-expired:
			return fmt.Errorf("only %d of %d shards got a task slot and reached the driver in %v", n, cap(s.ready), limit)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Servers = slices.Clone(s.addresses)
	return nil
}

// Lost returns an [ErrHostLost] once a host has gone.
func (h *hosts) Lost() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lost
}

// Host runs one shard's server until the owner or ctx ends. It returns at once if the
// shard has had a host, as when Spark runs a task again.
func (i Invitation) Host(ctx context.Context, shard int) error {
	config, err := arrowio.PinnedTLS(i.Certificate)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: startTimeout}, Config: config}
	conn, err := dialer.DialContext(ctx, "tcp", i.Address)
	if err != nil {
		return fmt.Errorf("cannot reach the driver: %w", err)
	}
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	_ = conn.SetDeadline(time.Now().Add(2 * startTimeout))
	var o order
	if err := errors.Join(json.NewEncoder(conn).Encode(offer{i.Token, shard}), json.NewDecoder(conn).Decode(&o)); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	// The address that reaches the driver is on the cluster's network.
	o.Host = conn.LocalAddr().(*net.TCPAddr).IP.String()
	_, port, err := keep(ctx, o, &watchers)
	reply := map[string]any{"Host": o.Host, "Port": port}
	if err != nil {
		reply["Error"] = err.Error()
	}
	if err := json.NewEncoder(conn).Encode(reply); err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, conn)
	return nil
}
