// Package private runs the servers that belong to one job. Each is a child process
// with the job's own certificate, and it exits when its standard input ends, which
// is at the latest when its parent dies. One that dies first is started again, and
// takes up its job from a temporary state folder.
//
// The parent is the job's owner or, on another host, a process that has taken up the
// owner's [Invitation].
package private

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/agent"
)

// Command is the hidden subcommand of this program that calls [Serve].
const Command = "private-server"

const (
	startTimeout = 30 * time.Second
	stopTimeout  = 5 * time.Second
	maxRestarts  = 10
)

// Address says where private servers listen.
type Address struct {
	// Host is how workers reach them.
	Host string `json:"host"`
	// Bind is the local address to listen on, if that is not Host.
	Bind string `json:"bind"`
	// Ports are the first and the last to try. Zeros take any that is free.
	Ports [2]int `json:"ports"`
}

// order goes to a child's standard input, which keeps the secrets out of argv.
type order struct {
	Address
	Token, Certificate, Key string
	StateDir                string
	Together                int // servers on this host
}

// answer comes back on its standard output.
type answer struct {
	Port  int
	Error string
}

// Servers are running private servers.
type Servers struct {
	agent.Cluster
	key      string
	pids     []int
	life     context.Context //nolint:containedctx // Bounds the servers, which outlive each call.
	stop     context.CancelFunc
	watchers sync.WaitGroup
	hosts
}

func newServers(address Address) (*Servers, error) {
	if first, last := address.Ports[0], address.Ports[1]; first < 0 || first > last || last > 65535 {
		return nil, fmt.Errorf("port must be from 0 to 65535, or a range of such, got %d to %d", first, last)
	}
	certificate, key, err := arrowio.NewCertificate()
	if err != nil {
		return nil, err
	}
	s := &Servers{Cluster: agent.Cluster{Token: rand.Text(), Certificate: certificate}, key: key}
	s.life, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Launch starts n servers on this host and waits until they listen.
func Launch(n int, address Address) (*Servers, error) {
	s, err := newServers(address)
	if err != nil {
		return nil, err
	}
	for range n {
		o := s.order(address)
		o.Together = n
		pid, port, err := keep(s.life, o, &s.watchers)
		if err != nil {
			s.Stop()
			return nil, err
		}
		s.Servers, s.pids = append(s.Servers, net.JoinHostPort(address.Host, strconv.Itoa(port))), append(s.pids, pid)
	}
	return s, nil
}

func (s *Servers) order(address Address) order {
	return order{Address: address, Token: s.Token, Certificate: s.Certificate, Key: s.key}
}

// keep starts a server, and keeps one on its port until ctx ends.
func keep(ctx context.Context, o order, watchers *sync.WaitGroup) (pid, port int, err error) {
	o.StateDir = filepath.Join(os.TempDir(), "sparsewire-"+rand.Text()[:12])
	cmd, port, err := start(ctx, o)
	if err != nil {
		return 0, 0, fmt.Errorf("cannot start a private server: %w", err)
	}
	o.Ports = [2]int{port, port}
	watchers.Go(func() { watch(ctx, cmd, o) })
	return cmd.Process.Pid, port, nil
}

// PID returns the process that first served a shard.
func (s *Servers) PID(shard int) int { return s.pids[shard] }

// watch restarts a server whenever it dies, until ctx ends.
func watch(ctx context.Context, cmd *exec.Cmd, o order) {
	defer os.RemoveAll(o.StateDir)
	for restarts := 0; ; restarts++ {
		cause := cmd.Wait()
		if ctx.Err() != nil {
			return
		}
		slog.Warn("a private server has died", "port", o.Ports[0], "cause", cause)
		err := errors.New("it has died too often")
		if restarts < maxRestarts {
			cmd, _, err = start(ctx, o)
		}
		if err != nil {
			slog.Error("cannot restart a private server", "port", o.Ports[0], "error", err)
			return
		}
	}
}

// start returns a server that ends with ctx.
func start(ctx context.Context, o order) (_ *exec.Cmd, port int, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, 0, err
	}
	cmd := exec.CommandContext(ctx, self, Command)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, 0, err
	}
	cmd.Stderr, cmd.Cancel, cmd.WaitDelay = os.Stderr, stdin.Close, stopTimeout
	if err := cmd.Start(); err != nil {
		return nil, 0, err
	}
	defer time.AfterFunc(startTimeout, func() { _ = cmd.Process.Kill() }).Stop()

	var a answer
	if err := errors.Join(json.NewEncoder(stdin).Encode(o), json.NewDecoder(stdout).Decode(&a)); err != nil {
		a.Error = fmt.Sprint("it gave no answer: ", err)
	}
	if a.Error != "" {
		_, _ = stdin.Close(), cmd.Wait()
		return nil, 0, errors.New(a.Error)
	}
	return cmd, a.Port, nil
}

// Stop ends the servers and waits for them.
func (s *Servers) Stop() {
	s.stop()
	s.watchers.Wait()
}
