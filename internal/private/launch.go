// Package private runs the servers that belong to one job. Each is a child process
// with the job's own certificate, and it exits when its standard input ends, which
// is at the latest when its parent dies.
package private

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/agent"
)

// Command is the hidden subcommand of this program that calls [Serve].
const Command = "private-server"

const (
	startTimeout = 30 * time.Second
	stopTimeout  = 5 * time.Second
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
}

// answer comes back on its standard output.
type answer struct {
	Port  int
	Error string
}

// Servers are running private servers.
type Servers struct {
	agent.Cluster
	children []child
}

type child struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser
}

// Launch starts n servers and waits until they listen.
func Launch(n int, address Address) (*Servers, error) {
	if first, last := address.Ports[0], address.Ports[1]; first < 0 || first > last || last > 65535 {
		return nil, fmt.Errorf("port must be from 0 to 65535, or a range of such, got %d to %d", first, last)
	}
	certificate, key, err := arrowio.NewCertificate()
	if err != nil {
		return nil, err
	}
	s := &Servers{Cluster: agent.Cluster{Token: rand.Text(), Certificate: certificate}}
	for range n {
		port, err := s.start(order{address, s.Token, certificate, key})
		if err != nil {
			s.Stop()
			return nil, fmt.Errorf("cannot start a private server: %w", err)
		}
		s.Servers = append(s.Servers, net.JoinHostPort(address.Host, strconv.Itoa(port)))
	}
	return s, nil
}

func (s *Servers) start(o order) (port int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(context.Background(), self, Command)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	c := child{cmd, stdin}
	s.children = append(s.children, c)
	defer c.killAfter(startTimeout).Stop()

	var a answer
	if err := errors.Join(json.NewEncoder(stdin).Encode(o), json.NewDecoder(stdout).Decode(&a)); err != nil {
		return 0, fmt.Errorf("it gave no answer: %w", err)
	}
	if a.Error != "" {
		return 0, errors.New(a.Error)
	}
	return a.Port, nil
}

func (c child) killAfter(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { _ = c.cmd.Process.Kill() })
}

// Stop ends the servers and waits for them.
func (s *Servers) Stop() {
	for _, c := range s.children {
		timer := c.killAfter(stopTimeout)
		_ = c.stdin.Close()
		_ = c.cmd.Wait() // however it ended, it is gone
		timer.Stop()
	}
	s.children = nil
}
