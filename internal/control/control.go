// Package control is the agent process: it lets a program in another language own
// a job or be a worker.
//
// The owner of the process writes commands to its standard input, one JSON object
// a line, and reads their answers from its standard output. Values never
// pass through the pipes. They lie in a staging file, as float32, that both have
// mapped. messages.go defines the commands.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/internal/spool"
)

// settingError marks an error as the caller's own.
type settingError struct{ error }

type process struct {
	mapping  *spool.Spool
	staging  []float32
	commands chan any // each of a type in messages, or an error
	owner
	prepared *agent.Worker // until it has joined
	worker   atomic.Pointer[agent.Worker]
	rank     int
	orders   <-chan agent.Order // the worker's
	ended    <-chan struct{}
}

// Run serves commands until in ends or ctx does, and then ends whatever it started.
// staging is nil if no command needs values.
func Run(ctx context.Context, in io.Reader, out io.Writer, staging *os.File) error {
	mapping, err := spool.Map(staging)
	if err != nil {
		return fmt.Errorf("cannot map the staging file: %w", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p := &process{mapping: mapping, staging: mapping.Values, commands: make(chan any, 1)}
	defer p.close(ctx)
	go func() { cancel(p.read(ctx, in)) }()

	answers := json.NewEncoder(out)
	for {
		var result any
		select {
		case order := <-p.orders:
			result, err = order, nil
		case <-p.ended:
			err = p.failure()
		case c := <-p.commands:
			run := func() { result, err = p.do(ctx, c) }
			switch c.(type) {
			case Create, Checkpoint, Conclude, Salvage, Pull:
				whileWorking(p.transferred(), func() { _ = answers.Encode(answer{Working: true}) }, func() { p.mapping.Streaming(run) })
			default:
				run()
			}
		case <-ctx.Done():
			if err := context.Cause(ctx); !errors.Is(err, io.EOF) && !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		}
		if err := answers.Encode(answerOf(result, p.explain(err))); err != nil {
			return nil // the owner has gone, which is how an agent ends
		}
	}
}

// read reads ahead, so that a beat, or the end of in, need not wait for a command that does.
func (p *process) read(ctx context.Context, in io.Reader) error {
	for decoder := json.NewDecoder(in); ; {
		var l line
		if err := decoder.Decode(&l); err != nil {
			return err
		}
		c := l.command()
		if p.tell(c) {
			continue
		}
		select {
		case p.commands <- c:
		case <-ctx.Done():
			return nil
		}
	}
}

// command returns what the line says, or an error.
func (l line) command() any {
	for _, m := range messages {
		if kind := reflect.TypeOf(m.command); kind.Name() == l.Op {
			c, decoder := reflect.New(kind), json.NewDecoder(bytes.NewReader(l.Arguments))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(c.Interface()); err != nil {
				return fmt.Errorf("bad command %s: %w", l.Op, err)
			}
			return c.Elem().Interface()
		}
	}
	return fmt.Errorf("the agent has no command %q", l.Op)
}

func (p *process) do(ctx context.Context, command any) (any, error) {
	switch c := command.(type) {
	case error:
		return nil, c
	case Check:
		return check(c)
	case Abort:
		return nil, c.Ticket.Abort(ctx, c.Reason)
	case Post:
		return nil, c.Ticket.Post(ctx, c.Note)
	case Notes:
		return c.Ticket.Notes(ctx, c.Epoch)
	case Host:
		return nil, c.Invitation.Host(ctx, c.Shard)
	}
	w := p.worker.Load()
	switch {
	case p.job != nil:
		switch c := command.(type) {
		case Status:
			return p.status(ctx, c.Detail)
		case Checkpoint:
			return nil, p.checkpointer.save(ctx, c.Dir, result{})
		case Conclude:
			return nil, p.checkpointer.save(ctx, "", result{p.staging, c.Best})
		case Salvage:
			return p.salvage(ctx, c.Dir)
		case Stop:
			return nil, p.job.Stop(ctx)
		case Pull:
			return p.pull(ctx, c, p.staging)
		}
	case w != nil:
		if c, ok := command.(Stage); ok {
			w.Stage(c.Fragment)
			return nil, nil
		}
	case p.prepared != nil:
		switch c := command.(type) {
		case Prime:
			p.prepared.Prime(c.Fragment)
			return nil, nil
		case Join:
			return p.join(ctx)
		}
	default:
		switch c := command.(type) {
		case Invite:
			return p.invite(c.Job)
		case Create:
			return p.create(ctx, c, p.staging)
		case Prepare:
			return p.prepare(ctx, c)
		}
	}
	return nil, fmt.Errorf("the agent cannot %s now", reflect.TypeOf(command).Name())
}

func answerOf(result any, err error) answer {
	if err == nil {
		return answer{Result: result}
	}
	a := answer{Error: err.Error()}
	switch _, setting := errors.AsType[settingError](err); {
	case setting:
		a.Kind = "setting"
	case errors.Is(err, private.ErrHostLost):
		a.Kind = "host"
	case agent.Transient(err):
		a.Kind = "transient"
	}
	return a
}

func (p *process) close(ctx context.Context) {
	if w := p.worker.Load(); w != nil {
		w.Close()
	}
	p.owner.close(ctx)
}
