package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparse"
)

// opHurry asks for the answer to a push as soon as possible. It has none of its own.
const opHurry = "hurry"

type joined struct {
	sparkjob.Position
	Period   int  `json:"period"`
	Lockstep bool `json:"lockstep"`
	news
}

// news is what a worker learns from each exchange.
type news struct {
	sparkjob.Assignment
	Stop bool `json:"stop"`
}

func (p *process) news() news { return news{p.worker.Assignment(), p.worker.Stopped()} }

func (p *process) join(ctx context.Context, c command) (_ any, err error) {
	if p.worker, err = agent.Join(ctx, c.Ticket, c.Layout, p.staging, c.Options); err != nil {
		return nil, err
	}
	p.rank = c.Options.Rank
	settings := c.Ticket.Settings
	return joined{p.worker.Position(), settings.Steps(), settings.Lockstep(), p.news()}, nil
}

// push answers when the staging file holds the correction.
func (p *process) push(c command) (any, error) {
	p.worker.Push(c.Report, c.Last)
	collect := p.worker.Collect
	select {
	case <-p.worker.Settled():
	case hurry := <-p.commands: // nothing else may come before the answer
		if hurry.MaySkip {
			collect = p.worker.CollectOrSkip
		}
	}
	err := collect()
	if errors.Is(err, sparse.ErrNotFinite) {
		err = fmt.Errorf("worker %d has diverged, so lower the learning rate or check the data: %w", p.rank, err)
	}
	return p.news(), err
}
