package control

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparse"
)

func newsOf(w *agent.Worker) News {
	part := w.Assignment()
	return News{Batch: part.Batch, Quota: part.Quota, Begins: part.From, Ends: part.To, Stop: w.Stopped(), Cadence: w.Cadence()}
}

func (p *process) join(ctx context.Context, c Join) (any, error) {
	options := agent.Options{Rank: c.Rank, Attempt: c.Attempt, Quorum: c.Quorum, QuorumWait: c.QuorumWait, Beats: true}
	w, err := agent.Join(ctx, c.Ticket, c.Layout, p.staging, options)
	if err != nil {
		return nil, err
	}
	p.rank = c.Rank
	p.worker.Store(w)
	return Joined{w.Position(), c.Ticket.Settings.Lockstep(), w.Lone(), w.Lone() && c.Ticket.Settings.Patience != nil, newsOf(w)}, nil
}

func (p *process) push(w *agent.Worker, c Push) (any, error) {
	if c.Partial {
		starts := make([]int64, len(c.Rows)/8)
		if _, err := binary.Decode(c.Rows, binary.LittleEndian, starts); err != nil {
			return nil, err
		}
		w.Only(starts)
	}
	w.Push(c.Report, c.Last)
	collect := w.Collect
	select {
	case <-w.Settled():
	case next := <-p.commands: // nothing else may come before the answer
		if hurry, _ := next.(Hurry); hurry.MaySkip {
			collect = w.CollectOrSkip
		}
	}
	err := collect()
	if errors.Is(err, sparse.ErrNotFinite) {
		err = fmt.Errorf("worker %d has diverged, so lower the learning rate or check the data: %w", p.rank, err)
	}
	if err != nil {
		return nil, err
	}
	news := newsOf(w)
	news.Share = float64(w.Retarget())
	if c.Partial {
		var starts []int64
		starts, news.Taken = w.Corrected()
		news.Rows, err = binary.Append([]byte{}, binary.LittleEndian, starts)
	}
	return news, err
}
