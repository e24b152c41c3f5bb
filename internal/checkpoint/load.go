package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"
)

// pauses lie between the attempts to read a file, so that a passing fault costs nothing.
var pauses = []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second}

// damage is a failed check of a file's contents.
type damage struct{ error }

func damaged(err error) bool {
	_, is := errors.AsType[damage](err)
	return is
}

// persist calls f until it has read what it needs, whatever it found there.
func persist(f func() error) error {
	err := f()
	for _, pause := range pauses {
		if err == nil || damaged(err) || errors.Is(err, errNewer) || errors.Is(err, ErrNone) {
			break
		}
		time.Sleep(pause)
		err = f()
	}
	return err
}

// Load returns the newest checkpoint that is whole, and warns of each that is damaged. It fails, rather
// than let a job lose work, if it cannot read a file that might be that one, or finds only damaged ones.
func Load(folder Folder, room Room, warn func(error)) (c *Checkpoint, err error) {
	var passed []error
	err = persist(func() error {
		numbers, err := list(folder, namePattern) // anew each time, since another process may be writing
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		passed, err = nil, fmt.Errorf("%w in %s", ErrNone, folder)
		for _, number := range slices.Backward(numbers) {
			if damaged(err) {
				passed = append(passed, err)
			}
			if c, err = read(folder, name(namePattern, number), room); err == nil && !c.Progress.Totals.Rising {
				c.Sound = number // which the first release did not note
			}
			if !damaged(err) {
				break
			}
		}
		return err
	})
	for _, err := range passed {
		warn(fmt.Errorf("%w; falling back to the checkpoint before it", err))
	}
	return c, err
}

// LoadFile returns a checkpoint, or a best epoch, by the name of its file.
func LoadFile(folder Folder, name string, room Room) (c *Checkpoint, err error) {
	err = persist(func() error {
		c, err = read(folder, name, room)
		return err
	})
	return c, err
}

// LoadBest returns the model of the best epoch, which has no values if it is not kept. If its file is damaged or
// gone, it warns, and has the state name the best epoch before it that is kept, or none.
func (s *State) LoadBest(folder Folder, room Room, warn func(error)) (Model, error) {
	if s.Best == 0 || !s.Progress.BestKept {
		return Model{}, nil
	}
	var numbers []int
	if err := persist(func() (err error) { numbers, err = list(folder, bestPattern); return err }); err != nil {
		return Model{}, err
	}
	lost := fmt.Errorf("%s is gone", locate(folder, name(bestPattern, s.Best)))
	for _, number := range slices.Backward(numbers) {
		if number > s.Best {
			continue
		}
		c, err := LoadFile(folder, name(bestPattern, number), room)
		switch {
		case err != nil && !damaged(err):
			return Model{}, err
		case err == nil && s.follows(c.State):
			epoch := c.Progress.Totals.BestEpoch
			if epoch != s.Progress.Totals.BestEpoch {
				warn(fmt.Errorf("%w; falling back to epoch %d, which was the best before it", lost, epoch))
			}
			s.Best, s.Progress.Totals.BestEpoch = number, epoch
			return Model{c.Values, c.ExtraState, c.Parts}, nil
		case number == s.Best && err != nil:
			lost = err
		}
	}
	warn(fmt.Errorf("%w; the search for the best epoch starts anew", lost))
	s.Best, s.Progress.BestKept = 0, false
	return Model{}, nil
}

// follows reports whether the best epoch of an earlier state is in the history of s.
func (s *State) follows(earlier State) bool {
	epoch, ours, theirs := earlier.Progress.Totals.BestEpoch, s.Progress.History, earlier.Progress.History
	if epoch < 1 || epoch > s.Progress.Totals.BestEpoch || earlier.tensors().Len() != s.tensors().Len() {
		return false
	}
	return earlier.Best == s.Best && epoch == s.Progress.Totals.BestEpoch ||
		epoch <= min(len(ours), len(theirs)) && ours[epoch-1].Seconds == theirs[epoch-1].Seconds
}

// read checks all of a file.
func read(folder Folder, name string, room Room) (*Checkpoint, error) {
	file, size, err := folder.Open(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", locate(folder, name), err)
	}
	defer file.Close()
	in := &source{file: file, left: size}
	c, err := decode(in, size, room)
	switch {
	case in.err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", locate(folder, name), in.err)
	case errors.Is(err, errNewer), errors.Is(err, errNoRoom):
		return nil, fmt.Errorf("cannot use %s: %w", locate(folder, name), err)
	case err != nil:
		return nil, damage{fmt.Errorf("cannot use %s: %w", locate(folder, name), err)}
	}
	return c, nil
}

// source notes a fault of the storage, which says nothing of a file's contents.
type source struct {
	file io.Reader
	left int64 // of the bytes that the storage says the file has
	err  error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.file.Read(p)
	switch s.left -= int64(n); {
	case errors.Is(err, io.EOF) && s.left > 0:
		s.err = io.ErrUnexpectedEOF
	case err != nil && !errors.Is(err, io.EOF):
		s.err = err
	}
	return n, err
}
