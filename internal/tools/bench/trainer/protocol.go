// Package trainer is one training process of the benchmark: the orders that it
// takes, and the Go model that can carry them out. python/sparsewire/bench takes
// the same orders for PyTorch.
//
// Orders are JSON lines on standard input. Answers go to descriptor 3, because a
// user's workload may print. Models pass as files of little-endian float32.
package trainer

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Command is the hidden subcommand of this program that calls [Serve].
const Command = "bench-trainer"

// The orders, in the sequence in which they come.
const (
	// Load reads the workload, once.
	Load = "load"
	// Prepare builds the model of a run. Rank 0 writes it as mark 0, and answers with its layout.
	Prepare = "prepare"
	// Time answers with the median time of some steps at a batch size. They spoil the model.
	Time = "time"
	// Train takes the run's steps. Rank 0 announces each mark, and without a ticket writes its model for it.
	Train = "train"
	// Evaluate scores the model of a mark on the held-out rows.
	Evaluate = "evaluate"
)

// Order has the arguments of all orders; each reads its own.
type Order struct {
	Op string `json:"op"`

	Workload  string `json:"workload"`
	Data      string `json:"data"`
	Dir       string `json:"dir"` // holds the marks
	Rank      int    `json:"rank"`
	Workers   int    `json:"workers"`
	BatchSize int    `json:"batch_size"` // 0 is the workload's own

	Seed uint64  `json:"seed"`
	Rate float64 `json:"rate"` // a factor on the workload's learning rate
	// Attempt is above 0 for a replacement. It draws other batches, and goes on from where the job says its rank is.
	Attempt int `json:"attempt"`

	Method string        `json:"method"`
	Ticket *agent.Ticket `json:"ticket"`
	Steps  int           `json:"steps"`
	Marks  int           `json:"marks"`
	// Brakes are the least time that a step is to last, in each half of the run.
	Brakes [2]Cost `json:"brakes"`
	// Scaling multiplies the learning rate by the batch's growth to this power.
	Scaling float64 `json:"scaling"`
	Outer   *Outer  `json:"outer"`
	// Store is the file at which the trainers of PyTorch's own methods meet. It is new for each run.
	Store string `json:"store"`
	// Doomed, if above 0, makes the trainer answer at the step with which it has done that share of its
	// quota, before that step's exchange. It then stays in the job and waits to be killed.
	Doomed float64 `json:"doomed"`

	Mark int `json:"mark"`
}

// Outer is DiLoCo's outer optimizer.
type Outer struct {
	Period   int     `json:"period"`
	Rate     float64 `json:"rate"`
	Momentum float64 `json:"momentum"`
	// Density, unless it is 0, is the share of a change that is sent. Carry of the rest is offered again.
	Density float64 `json:"density"`
	Carry   float64 `json:"carry"`
}

// Cost is a step's time in seconds, as a line over its batch size.
type Cost struct {
	Fixed     float64 `json:"fixed"`
	PerSample float64 `json:"per_sample"`
}

// Answer ends an order, unless it announces a mark.
type Answer struct {
	Error string `json:"error,omitempty"`
	// Diverged says that Error is the run's result, and no fault of the benchmark.
	Diverged  bool                  `json:"diverged,omitempty"`
	Layout    sparkjob.Layout       `json:"layout,omitempty"`
	Tables    string                `json:"tables,omitempty"`
	Shared    string                `json:"shared,omitempty"`
	Keyed     []sparkjob.KeyedTable `json:"keyed,omitempty"`
	BatchSize int                   `json:"batch_size,omitempty"`

	StepSeconds float64 `json:"step_seconds,omitempty"`

	Mark int `json:"mark,omitempty"`
	// Received is the bytes that came to the process's own sockets in this run.
	Received int64 `json:"received,omitempty"`
	// Stall is the share of the training loop's time that went to exchanges.
	Stall float64 `json:"stall,omitempty"`
	// Speed is its samples for each second of the rest.
	Speed float64 `json:"speed,omitempty"`
	// Samples are those of its rank: at which a doomed trainer stopped, or from which any other began.
	Samples int64 `json:"samples,omitempty"`

	Loss     float64            `json:"loss,omitempty"`
	Accuracy *float64           `json:"accuracy,omitempty"`
	AUC      map[string]float64 `json:"auc,omitempty"`
}

func markPath(dir string, mark int) string { return filepath.Join(dir, fmt.Sprint("mark-", mark)) }

// TablePaths returns the files for so many keyed tables of a mark.
func TablePaths(dir string, mark, tables int) (paths []string) {
	for i := range tables {
		paths = append(paths, fmt.Sprint(markPath(dir, mark), "-", i))
	}
	return paths
}

// WriteMark saves a model's flat vector.
func WriteMark(dir string, mark int, values []float32) error {
	data, err := binary.Append(nil, binary.LittleEndian, values)
	if err != nil {
		return err
	}
	return os.WriteFile(markPath(dir, mark), data, 0o600)
}

// ReadMark loads a model's flat vector.
func ReadMark(dir string, mark int, values []float32) error {
	data, err := os.ReadFile(markPath(dir, mark))
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, values)
	}
	return err
}
