package server

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/exchange"
)

// store is a job's part of the server's state folder.
type store = checkpoint.Writer

func (s *service) newStore(job string) *store {
	if s.StateDir == "" {
		return nil
	}
	return &store{Folder: checkpoint.Dir{Path: filepath.Join(s.StateDir, job), Scratch: s.Scratch}}
}

// write carries out a Store. Blocks are copied one at a time, so training goes on meanwhile.
func (j *job) write(order exchange.Store) error {
	if j.store == nil {
		return nil
	}
	if err := j.store.Folder.Create(); err != nil {
		return err
	}
	var values iter.Seq[[]float32]
	if order.Values {
		values = j.center.Blocks()
	}
	j.store.Last.Sound = 0 // only a job's owner goes back to that one
	state := checkpoint.State{State: order.State, TokenHash: j.token[:], Traffic: j.traffic(), LacksRows: j.Settings.Tables != ""}
	_, err := j.store.Write(state, values, checkpoint.Model{Values: order.Best, ExtraState: order.BestExtraState})
	return err
}

// shutDown ends a job's life in this process, with a checkpoint to take it up from.
func (j *job) shutDown() error {
	if j.halt(); j.center.Recovering() {
		return nil
	}
	return j.write(j.center.Checkpoint())
}

func (j *job) discard() {
	if j.halt(); j.store == nil {
		return
	}
	if err := os.RemoveAll(j.store.Folder.String()); err != nil {
		j.log.Warn("cannot remove the job's state", "error", err)
	}
}

// restoreJobs takes up the jobs in the state folder. One that cannot be read is left
// there, and does not keep the others from running.
func (s *service) restoreJobs() error {
	entries, err := os.ReadDir(s.StateDir)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := s.restoreJob(entry.Name()); err != nil && !errors.Is(err, checkpoint.ErrNone) {
			s.Log.Error("cannot restore a job", "job", entry.Name(), "error", err)
		}
	}
	return err
}

func (s *service) restoreJob(name string) error {
	dir, warn := s.newStore(name).Folder, func(err error) { s.Log.Warn("damaged checkpoint", "error", err) }
	c, err := checkpoint.Load(dir, checkpoint.InMemory, warn)
	if err != nil {
		return err
	}
	if c.Job != name || len(c.TokenHash) != len(tokenHash{}) {
		return fmt.Errorf("the folder does not hold a server's state of job %q", name)
	}
	best, err := c.LoadBest(dir, checkpoint.InMemory, warn)
	if err != nil {
		return err
	}
	journal, err := checkpoint.LoadJournal(dir, warn)
	if err != nil {
		return err
	}
	if err := s.claim(c.Description); err != nil {
		return err
	}
	j := s.newJob(c.Description, tokenHash(c.TokenHash))
	stored := exchange.Stored{Values: c.Values, Best: best.Values, BestExtraState: best.ExtraState}
	stored.Checkpoint, j.earlier, j.store.Last.Best = c.State.State, c.Traffic, c.Best
	if journal != nil && journal.Serial > c.Serial {
		stored.Journal, j.earlier = &journal.State, journal.Traffic
	}
	// Publications are rarer than microseconds, so the clock is ahead of every old version.
	center, err := exchange.Restore(stored, uint64(time.Now().UnixMicro()), j.options())
	if err == nil {
		err = j.openRows(s)
	}
	if err != nil {
		s.release(name)
		return err
	}
	j.log.Warn("job restored after a restart", "steps", center.Progress().Totals.Steps)
	j.start(center, center.Journal())
	s.add(j)
	return nil
}
