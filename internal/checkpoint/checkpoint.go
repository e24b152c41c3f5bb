// Package checkpoint keeps a job's centre and progress in a folder.
//
// A checkpoint is a safetensors file named checkpoint-N.safetensors, with N counting
// up. It holds the model's tensors as float32 or, for one shard of several, a single
// tensor "values". Its metadata has "format", the version, and "state", a [State] as
// JSON. Its last tensor is the SHA-256 of all the bytes before it, so a file is
// written in one pass.
//
// The centre at a job's best epoch is in best-N.safetensors, in the same format. A server
// also keeps journal.json; see [SaveJournal].
//
// A file appears under its name only when it is whole, and the last sound one before it is kept. Only a
// failed check of its contents makes a file damaged. One that cannot be read is never passed over.
// One process at a time may save to a folder; see [Folder]. A folder may hold further runs; see [Claim].
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	formatVersion = 1
	namePattern   = "checkpoint-%010d.safetensors"
	bestPattern   = "best-%010d.safetensors"
)

// ErrNone reports a folder without checkpoints.
var ErrNone = errors.New("there is no checkpoint")

// State is all of a checkpoint but its values.
type State struct {
	exchange.State
	// Rows identifies what the job trained on, if its owner knows.
	Rows string `json:"rows,omitempty"`
	// Run identifies all else that decides the result, if its owner knows, and Length is how long it was to train.
	Run    string `json:"run,omitempty"`
	Length int64  `json:"length,omitempty"`
	// Written is in microseconds since 1970. It orders the runs in a folder.
	Written int64 `json:"written,omitempty"`
	// Best is the number of the file with the best epoch's values, or 0.
	Best int `json:"best,omitempty"`
	// Sound is the number of the last checkpoint from before the loss began to rise. It is
	// not removed, in case that rise turns out to be divergence.
	Sound int `json:"sound,omitempty"`
	// The rest is set only by a server, for its own restart.
	TokenHash []byte           `json:"token_hash,omitempty"`
	Traffic   sparkjob.Traffic `json:"traffic,omitzero"`
}

func (s State) tensors() sparkjob.Layout {
	if s.Settings.Shards == 1 {
		return s.Layout
	}
	return sparkjob.Layout{{Name: "values", Shape: []int{s.Settings.Split(s.Layout)[s.Shard].Len()}, Kind: sparkjob.Weight}}
}

// Checkpoint is a file that was read and found whole.
type Checkpoint struct {
	State
	Values []float32
}

// Model is a job's model at one time.
type Model struct {
	Values []float32
	// ExtraState holds what is not in the values.
	ExtraState []sparkjob.Note
}

// Save adds a checkpoint whose values are parts, one after another. It removes old
// ones only once it has succeeded.
func Save(folder Folder, state State, parts iter.Seq[[]float32]) error {
	return SaveWithBest(folder, &state, parts, Model{})
}

// SaveWithBest is Save for a job with patience. If best has values, it is written first, to a
// file that this checkpoint and later ones name. Best and Sound of state must be those of
// the last checkpoint, and become those of this one.
func SaveWithBest(folder Folder, state *State, parts iter.Seq[[]float32], best Model) error {
	number, err := nextNumber(folder)
	if err != nil {
		return err
	}
	next := *state
	if next.Written = time.Now().UnixMicro(); !next.Progress.Totals.Rising {
		next.Sound = number
	}
	if best.Values != nil {
		next.Best = number
		if err := writeBest(folder, next, best); err != nil {
			return err
		}
	}
	if err := write(folder, name(namePattern, number), next, parts); err != nil {
		return err
	}
	*state = next
	kept, err := removeOld(folder, namePattern, number, next.Sound)
	if best.Values == nil || err != nil {
		return err
	}
	var named []int
	for _, old := range kept {
		named = append(named, old.Best)
	}
	_, err = removeOld(folder, bestPattern, number, named...)
	return err
}

// SaveBest writes the best epoch of a job that has since diverged, and returns the file's location.
func SaveBest(folder Folder, state State, best Model) (_ string, err error) {
	if state.Best, err = nextNumber(folder); err != nil {
		return "", err
	}
	return locate(folder, name(bestPattern, state.Best)), writeBest(folder, state, best)
}

// SoundFile returns the location of the last checkpoint from before the loss began to rise, or "".
func (s State) SoundFile(folder Folder) string {
	if s.Sound == 0 {
		return ""
	}
	return locate(folder, name(namePattern, s.Sound))
}

// nextNumber is beyond those of damaged files and of a best epoch that no checkpoint names, so it replaces none.
func nextNumber(folder Folder) (int, error) {
	numbers, err := list(folder, namePattern)
	if err != nil {
		return 0, err
	}
	bests, err := list(folder, bestPattern)
	return slices.Max(slices.Concat(numbers, bests, []int{0})) + 1, err
}

// removeOld keeps the last file before newest that passes its check, the spared ones, and all that come
// later. It returns the states of those before newest that it has found whole.
func removeOld(folder Folder, pattern string, newest int, spared ...int) (whole []State, _ error) {
	numbers, err := list(folder, pattern)
	for _, old := range slices.Backward(numbers) {
		switch {
		case old >= newest:
		case len(whole) > 0 && !slices.Contains(spared, old):
			err = errors.Join(err, folder.Remove(name(pattern, old)))
		default:
			if c, err := read(folder, name(pattern, old), false); err == nil {
				whole = append(whole, c.State)
			}
		}
	}
	return whole, err
}

func writeBest(folder Folder, state State, best Model) error {
	state.ExtraState = best.ExtraState
	return write(folder, name(bestPattern, state.Best), state, slices.Values([][]float32{best.Values}))
}

func write(folder Folder, name string, state State, parts iter.Seq[[]float32]) error {
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return folder.Write(name, func(w io.Writer) error {
		metadata := map[string]string{"format": strconv.Itoa(formatVersion), "state": string(text)}
		return encode(w, contents{state.tensors(), parts, nil, metadata, true})
	})
}

func locate(folder Folder, name string) string {
	return strings.TrimRight(folder.String(), "/") + "/" + name
}

func name(pattern string, number int) string { return fmt.Sprintf(pattern, number) }

// list returns the numbers of the files of a pattern, in ascending order.
func list(folder Folder, pattern string) (numbers []int, err error) {
	names, err := folder.List()
	for _, file := range names {
		var n int
		if _, err := fmt.Sscanf(file, pattern, &n); err == nil && file == name(pattern, n) {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
