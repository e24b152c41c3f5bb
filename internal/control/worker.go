package control

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

func (p *process) prepare(ctx context.Context, c Prepare) (any, error) {
	if err := errors.Join(c.Ticket.Settings.Validate(), c.Layout.Validate()); err != nil {
		return nil, err
	}
	flat, window := c.Layout.Len(), c.Ticket.Settings.WindowLen(c.Layout)
	if flat+window > len(p.staging) {
		return nil, fmt.Errorf("the worker needs %d values, but the staging file has %d", flat+window, len(p.staging))
	}
	c.Window = p.staging[flat:][:window]
	w, err := agent.Prepare(ctx, c.Ticket, c.Layout, p.staging[:flat], c.Options)
	if err != nil {
		return nil, err
	}
	if p.rank, p.prepared = c.Rank, w; c.Rows != 0 {
		go serveRows(ctx, os.NewFile(uintptr(c.Rows), "rows"), w, c.Rank)
	}
	return Prepared{c.Ticket.Settings.TablePlaces(c.Layout), append([]sparkjob.Fragment{}, w.Fragments()...)}, nil
}

func (p *process) join(ctx context.Context) (any, error) {
	w := p.prepared
	order, err := w.Join(ctx)
	if p.prepared = nil; err != nil {
		return nil, err
	}
	p.orders, p.ended = w.Orders(), w.Ended()
	p.worker.Store(w)
	return Joined{w.Position(), order}, nil
}

// tell passes on a command that has no answer of its own, and reports whether it was one.
func (p *process) tell(command any) bool {
	w := p.worker.Load()
	if w == nil {
		return command == Beat{} // while it joins
	}
	switch c := command.(type) {
	case Beat:
		w.Beat()
	case Ask:
		w.Ask(c.Need, c.Steps)
	case Passed:
		w.Passed()
	case Copied:
		w.AfterRows(c.AfterRows)
		w.Copied(c.Report)
	default:
		return false
	}
	return true
}

// failure says why the worker has ended, once.
func (p *process) failure() error {
	p.ended = nil
	for {
		if _, err := p.worker.Load().Next(); err != nil {
			return explainDivergence(p.rank, err)
		}
	}
}

func explainDivergence(rank int, err error) error {
	if errors.Is(err, sparse.ErrNotFinite) {
		return fmt.Errorf("worker %d has diverged, so lower the learning rate or check the data: %w", rank, err)
	}
	return err
}
