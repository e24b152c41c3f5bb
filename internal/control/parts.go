package control

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// mostParts bounds a shard's files in one checkpoint.
const mostParts = 32

// chain is one shard's parts in the latest checkpoint: all its rows, and then those that changed after each.
type chain struct {
	parts []checkpoint.Part
	cut   keyed.Cut
}

// since returns no cut once the changes outweigh the whole.
func (c chain) since() keyed.Cut {
	var changes int64
	for _, part := range c.parts[min(1, len(c.parts)):] {
		changes += part.Bytes
	}
	if len(c.parts) == 0 || len(c.parts) >= mostParts || changes > c.parts[0].Bytes {
		return keyed.Cut{}
	}
	return c.cut
}

// writeParts has all shards write theirs at once, of the rows now or at a best epoch, and returns the chains with those.
func (k *checkpointer) writeParts(ctx context.Context, before []chain, best int) ([]chain, error) {
	settings := k.job.Ticket().Settings
	if len(settings.Keyed) == 0 {
		return nil, nil
	}
	chains, group := make([]chain, settings.Shards), errgroup.Group{}
	copy(chains, before)
	for shard := range chains {
		group.Go(func() error {
			c := &chains[shard]
			var answer keyed.Answer
			part, err := k.WritePart(shard, func(out io.Writer) (err error) {
				answer, err = k.job.Part(ctx, shard, keyed.Header{Since: c.since(), Best: best}, out)
				return err
			})
			if answer.Whole {
				c.parts = nil
			}
			c.parts, c.cut = append(slices.Clone(c.parts), part), answer.Cut
			return err
		})
	}
	return chains, group.Wait()
}

func partsOf(chains []chain) (parts []checkpoint.Part) {
	for _, c := range chains {
		parts = append(parts, c.parts...)
	}
	return parts
}

func (k *checkpointer) rowsOf(parts []checkpoint.Part) keyed.Source {
	return func(f func(keyed.Row) error) error { return checkpoint.Rows(k.Folder, parts, f) }
}

func matchKeyed(stored, model []sparkjob.KeyedTable) error {
	if !slices.EqualFunc(stored, model, func(a, b sparkjob.KeyedTable) bool { return a.Name == b.Name && a.Width == b.Width }) {
		return fmt.Errorf("its tables for raw ids are %v, and the model's %v", stored, model)
	}
	return nil
}
