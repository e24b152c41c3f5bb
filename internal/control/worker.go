package control

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparse"
)

func (p *process) join(ctx context.Context, c Join) (any, error) {
	w, order, err := agent.Join(ctx, c.Ticket, c.Layout, p.staging, c.Options)
	if err != nil {
		return nil, err
	}
	p.rank, p.orders, p.ended = c.Rank, w.Orders(), w.Ended()
	p.worker.Store(w)
	return Joined{w.Position(), c.Ticket.Settings.TablePlaces(c.Layout), encodeOrder(order)}, nil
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
	case Copied:
		c.Copied.Rows = make([]int64, len(c.Rows)/8)
		_, _ = binary.Decode(c.Rows, binary.LittleEndian, c.Copied.Rows) // it has the length
		w.Copied(c.Copied)
	default:
		return false
	}
	return true
}

func encodeOrder(order agent.Order) Order {
	rows, _ := binary.Append([]byte{}, binary.LittleEndian, order.Rows) // of a fixed size
	return Order{order, rows}
}

// failure says why the worker has ended, once.
func (p *process) failure() error {
	p.ended = nil
	for {
		switch _, err := p.worker.Load().Next(); {
		case errors.Is(err, sparse.ErrNotFinite):
			return fmt.Errorf("worker %d has diverged, so lower the learning rate or check the data: %w", p.rank, err)
		case err != nil:
			return err
		}
	}
}
