// Package checkpoint keeps a job's centre and progress in a folder.
//
// A checkpoint is a safetensors file named checkpoint-N.safetensors, with N counting
// up. It holds the model's tensors as float32 or, for one shard of several, a single
// tensor "values". Its metadata has "format", the version, and "state", a [State] as
// JSON. Its last tensor is the SHA-256 of all the bytes before it, so a file is
// written in one pass.
//
// A file appears under its name only when it is whole, and the one before it is kept.
// One process at a time may save to a folder; see [Lock].
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	formatVersion = 1
	namePattern   = "checkpoint-%010d.safetensors"
	kept          = 2
)

// ErrNone reports a folder without checkpoints.
var ErrNone = errors.New("there is no checkpoint")

// State is all of a checkpoint but its values.
type State struct {
	sparkjob.Description
	Progress sparkjob.Record `json:"progress"`
	// The rest is set only by a server, for its own restart.
	TokenHash []byte           `json:"token_hash,omitempty"`
	Version   uint64           `json:"version,omitempty"`
	Traffic   sparkjob.Traffic `json:"traffic,omitzero"`
	Restarts  int              `json:"restarts,omitempty"`
	Failure   string           `json:"failure,omitempty"`
}

func (s State) tensors() sparkjob.Layout {
	if s.Settings.Shards == 1 {
		return s.Layout
	}
	return sparkjob.Layout{{Name: "values", Shape: []int{s.Layout.Split(s.Settings.Shards)[s.Shard].Len()}, Kind: sparkjob.Weight}}
}

// Checkpoint is a file that was read and found whole.
type Checkpoint struct {
	State
	Values []float32
}

// Save adds a checkpoint whose values are parts, one after another. It removes old
// ones only once it has succeeded. If durable, it waits for the disk.
func Save(dir string, state State, parts iter.Seq[[]float32], durable bool) error {
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	numbers, err := list(dir)
	if err != nil {
		return err
	}
	err = WriteFile(path(dir, slices.Max(append(numbers, 0))+1), durable, func(w io.Writer) error {
		return encode(w, state.tensors(), parts, map[string]string{"format": strconv.Itoa(formatVersion), "state": string(text)})
	})
	if err != nil {
		return err
	}
	for _, old := range numbers[:max(0, len(numbers)+1-kept)] {
		err = errors.Join(err, os.Remove(path(dir, old)))
	}
	return err
}

// WriteFile replaces a file all at once, or leaves it as it was.
func WriteFile(name string, durable bool, write func(io.Writer) error) error {
	draft := name + ".partial" // one left by a crash is overwritten by the next attempt
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	if err = write(file); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(draft, name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	if !durable {
		return nil
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Load returns the newest checkpoint that is whole, and warns of each that is not.
// If there are only damaged ones it fails, rather than let a job start over.
func Load(dir string, warn func(error)) (*Checkpoint, error) {
	numbers, err := list(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(numbers) == 0 {
		return nil, fmt.Errorf("%w in %s", ErrNone, dir)
	}
	for i := len(numbers) - 1; ; i-- {
		c, err := read(path(dir, numbers[i]))
		if err == nil {
			return c, nil
		}
		err = fmt.Errorf("cannot use %s: %w", path(dir, numbers[i]), err)
		if i == 0 || errors.Is(err, errNewer) {
			return nil, err
		}
		warn(fmt.Errorf("%w; falling back to the checkpoint before it", err))
	}
}

func read(name string) (*Checkpoint, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return decode(file, info.Size())
}

func path(dir string, number int) string { return filepath.Join(dir, fmt.Sprintf(namePattern, number)) }

// list returns the checkpoints' numbers in ascending order.
func list(dir string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		var n int
		if _, err := fmt.Sscanf(e.Name(), namePattern, &n); err == nil && e.Name() == fmt.Sprintf(namePattern, n) {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

// Lock creates a folder and claims it until the result is closed or the process ends.
func Lock(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, ".lock"), os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	// Any other error is a file system without locks, which is no reason to refuse it.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("%s is in use by another process", dir), file.Close())
	}
	return file, nil
}
