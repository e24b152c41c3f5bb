// Package checkpoint keeps a job's centre and progress in a folder.
//
// A checkpoint is a safetensors file named checkpoint-N.safetensors, with N counting
// up. It holds the model's tensors as float32 or, for one shard of several, a single
// tensor "values". Its metadata has "format", the version, and "state", a [State] as
// JSON. Its last tensor is the SHA-256 of all the bytes before it, so a file is
// written in one pass.
//
// The centre at a job's best epoch is in best-N.safetensors, in the same format. A server
// also keeps journal.json: a state without values, and newer than the checkpoints'. A [Writer] writes all three.
//
// The rows of keyed tables are in files of their own; see [Part].
//
// A file appears under its name only when it is whole, and the last sound one before it is kept. Only a
// failed check of its contents makes a file damaged. One that cannot be read is never passed over.
// One process at a time may save to a folder; see [Folder]. A folder may hold further runs; see [Claim].
package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	// Parts hold the keyed tables. Of two rows with one key, the later counts.
	Parts []Part `json:"parts,omitempty"`
	// The rest is set only by a server, for its own restart.
	TokenHash []byte           `json:"token_hash,omitempty"`
	Traffic   sparkjob.Traffic `json:"traffic,omitzero"`
	// LacksRows says that the values hold only what the tables began with.
	LacksRows bool `json:"lacks_rows,omitempty"`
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

// Room gives the memory for so many values that are read. A nil Room has a file checked, and keeps none.
type Room = func(values int) ([]float32, error)

// InMemory is the Room of a process that works on the values.
func InMemory(values int) ([]float32, error) { return make([]float32, values), nil }

// Model is a job's model at one time.
type Model struct {
	Values []float32
	// ExtraState holds what is not in the values.
	ExtraState []sparkjob.Note
	Parts      []Part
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
