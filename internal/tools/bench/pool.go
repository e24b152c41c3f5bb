package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

const (
	// answerTimeout bounds the wait for a trainer to end an order, a whole run included.
	answerTimeout = 6 * time.Hour
	exitTimeout   = 10 * time.Second
)

// pool is the trainer processes. They serve all runs, because PyTorch is slow to import.
type pool struct {
	processes []*process // by rank; under --kill spares for the last rank may follow
}

type process struct {
	cmd     *exec.Cmd
	orders  io.WriteCloser
	pipe    *os.File
	answers *json.Decoder
	host    *netlab.Host // nil without --link
}

// divergedError is a run's result: its model went to NaN.
type divergedError struct{ error }

func startPool(ctx context.Context, s *session, size int) (*pool, error) {
	p := new(pool)
	for range size {
		if err := p.start(ctx, s); err != nil {
			p.stop()
			return nil, err
		}
	}
	err := p.each(size, func(rank int, worker *process) error {
		return worker.load(s, rank)
	})
	if err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

func (p *process) load(s *session, rank int) error {
	_, err := p.ask(trainer.Order{Op: trainer.Load, Workload: s.Workload, Data: s.Data, Dir: s.dir, Rank: rank, Workers: s.Workers, BatchSize: s.BatchSize}, nil)
	return err
}

// spare returns the process for an attempt of the last rank. It starts one, unless one is left from an earlier run.
func (p *pool) spare(ctx context.Context, s *session, attempt int) (*process, error) {
	place := s.Workers - 1 + attempt
	if place < len(p.processes) {
		return p.processes[place], nil
	}
	if err := p.start(ctx, s); err != nil {
		return nil, err
	}
	return p.processes[place], p.processes[place].load(s, s.Workers-1)
}

// promoteSpare gives the first spare the place of the killed process before it.
func (p *pool) promoteSpare(s *session) error {
	killed := p.processes[s.Workers-1]
	p.processes = slices.Delete(p.processes, s.Workers-1, s.Workers)
	_, _ = killed.cmd.Wait(), killed.pipe.Close() // it has ended: kill saw its pipe close
	if killed.host != nil {
		return s.lab.Detach(killed.host)
	}
	return nil
}

func (p *pool) start(ctx context.Context, s *session) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, trainer.Command)
	if s.torch() {
		cmd = exec.CommandContext(ctx, s.Python, "-m", "sparsewire.bench")
	}
	pipe, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childEnd.Close()
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stderr, os.Stderr, []*os.File{childEnd}
	if s.lab != nil {
		s.lab.Isolate(cmd)
		cmd.Env = append(os.Environ(), "GLOO_SOCKET_IFNAME="+netlab.Interface)
	}
	orders, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot start a trainer: %w", err), pipe.Close())
	}
	started := &process{cmd: cmd, orders: orders, pipe: pipe, answers: json.NewDecoder(pipe)}
	p.processes = append(p.processes, started)
	if s.lab != nil {
		started.host, err = s.lab.Attach(cmd.Process.Pid)
	}
	return err
}

// each calls f for the first n processes at once. One that fails ends them all,
// because the others may be waiting for it. A divergence does not.
func (p *pool) each(n int, f func(rank int, worker *process) error) error {
	var group sync.WaitGroup
	diverged := make([]error, n)
	fatal := make(chan error, n)
	for rank, worker := range p.processes[:n] {
		group.Go(func() {
			err := f(rank, worker)
			if _, ok := errors.AsType[divergedError](err); ok {
				diverged[rank] = err
			} else if err != nil {
				fatal <- err
				p.kill()
			}
		})
	}
	group.Wait()
	if len(fatal) > 0 {
		return <-fatal
	}
	return errors.Join(diverged...)
}

// ask gives an order, passes on the marks that it announces, and returns its answer.
func (p *process) ask(order trainer.Order, mark func(trainer.Answer) error) (trainer.Answer, error) {
	err := errors.Join(p.pipe.SetReadDeadline(time.Now().Add(answerTimeout)), json.NewEncoder(p.orders).Encode(order))
	for err == nil {
		var answer trainer.Answer
		switch err = p.answers.Decode(&answer); {
		case err != nil:
		case answer.Diverged:
			return answer, divergedError{errors.New(answer.Error)}
		case answer.Error != "":
			return answer, errors.New(answer.Error)
		case answer.Mark == 0:
			return answer, nil
		default:
			if err := mark(answer); err != nil {
				return answer, err
			}
		}
	}
	return trainer.Answer{}, fmt.Errorf("a trainer (%v) stopped during %q, and any output of it is above: %w", p.cmd, order.Op, err)
}

// kill sends SIGKILL, and waits until the process has gone.
func (p *process) kill() error {
	if err := errors.Join(p.cmd.Process.Kill(), p.pipe.SetReadDeadline(time.Now().Add(exitTimeout))); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, p.pipe); err != nil {
		return fmt.Errorf("trainer %d, or a child that it forked, is still there: %w", p.cmd.Process.Pid, err)
	}
	return nil
}

func (p *pool) kill() {
	for _, worker := range p.processes {
		_ = worker.cmd.Process.Kill()
	}
}

func (p *pool) stop() {
	defer time.AfterFunc(exitTimeout, p.kill).Stop()
	for _, worker := range p.processes {
		_ = worker.orders.Close()
	}
	for _, worker := range p.processes {
		_, _ = worker.cmd.Wait(), worker.pipe.Close()
	}
}
