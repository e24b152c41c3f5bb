// Package sparkjob is a training job as pure state: its [Settings], the [Layout]
// of its tensors and their division into shards, its [Members] and its
// [Progress]. It has no I/O and no clock, and its types are not safe for
// concurrent use.
//
// Settings are checked here and nowhere else, so every client words its errors alike.
package sparkjob

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// The names of the rules.
const (
	RuleWhiten = "whiten"
	RuleFollow = "follow"
	RulePruned = "pruned"
	RuleEASGD  = "easgd"
)

// The policies for balancing batches.
const (
	BalanceOff          = "off"
	BalanceProportional = "proportional"
	BalanceMinMax       = "minmax"
	BalanceAuto         = "auto"
)

// Limits on a job's size.
const (
	MaxWorkers   = 10_000
	MaxShards    = 256
	MaxBatchSize = 1 << 28
)

// Settings are what a user chooses about the exchange. In JSON, an absent or null
// field takes its default.
//
// A field with a doc tag is also a setting of Python's Job and of the estimators, in Python and in Java;
// go generate writes those. With run:"beside", a fit goes on from a checkpoint that had another value.
type Settings struct {
	Workers int `json:"workers"`
	// Rule may be empty where a job is created; see [Settings.ChooseRule].
	Rule string `json:"rule" doc:"\"whiten\", \"follow\", \"pruned\" or \"easgd\"; by default the first, if it suits the model"`
	// Period and Density, if nil, are the job's to choose; see [Pacer].
	Period    *int     `json:"period" doc:"steps between a worker's exchanges; by default more in a longer run"`
	Density   *float64 `json:"density" doc:"the share of the weights that each push carries"`
	Bandwidth string   `json:"bandwidth,omitempty" doc:"the rate of a worker's link, such as \"50mbit\", to choose period and density by"`
	// Staleness, if nil, has no bound.
	Staleness *int `json:"staleness" doc:"how many exchanges a worker may be ahead of the slowest; 0 is lockstep"`
	Shards    int  `json:"shards" run:"beside" doc:"server processes that share the model"`
	// BatchSize is the mean of the workers' batches. Without it nothing is balanced.
	BatchSize int    `json:"batch_size"`
	Balance   string `json:"balance" doc:"how batches follow the workers' speeds: \"off\", \"proportional\", \"minmax\" or \"auto\""`
	// Patience, if nil, never stops the job.
	Patience          *int    `json:"patience" run:"beside" doc:"stop after so many epochs without a new best, and keep the best"`
	Timeout           float64 `json:"timeout" run:"beside" doc:"seconds to wait for a server or for other workers"`
	Lease             float64 `json:"lease" run:"beside" doc:"seconds that a worker may be silent before the others go on without it"`
	CheckpointSeconds float64 `json:"checkpoint_seconds" run:"beside" doc:"the time between checkpoints"`
	// Packed has tiny tensors share blocks; see [Settings.Split]. A job's creator sets it where it pays.
	Packed bool `json:"packed,omitempty"`
	// Tables lists the places in the layout, such as "0,3", of matrices in which a step moves few rows. Those are
	// exchanged row by row, if the rule is [Settings.Rowwise].
	Tables string `json:"tables,omitempty"`
	// Keyed are the tables that are in no layout.
	Keyed []KeyedTable `json:"keyed,omitempty"`
	// Shared lists, as Tables does, the buffers that training may read. All workers take those of one.
	Shared string `json:"shared,omitempty"`
	// Lone puts [easgd.Lone] in the place of the rule, which then gives only the usual period and density. The
	// creator of a job with one worker sets it.
	Lone bool `json:"lone,omitempty"`
	// Staggered has the model's fragments take turns over each period. A job's creator sets it; see [Settings.WorthStaggering].
	Staggered bool `json:"staggered,omitempty"`
}

// DefaultSettings are those of a job with one worker.
func DefaultSettings() Settings {
	return Settings{Workers: 1, Rule: RuleFollow, Shards: 1, Balance: BalanceAuto, Timeout: 300, Lease: 60, CheckpointSeconds: 60}
}

// UnmarshalJSON fills in the defaults, and names a setting that is unknown or of the wrong type.
func (s *Settings) UnmarshalJSON(data []byte) error {
	type plain Settings
	*s = DefaultSettings()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode((*plain)(s))
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.Int: "a whole number", reflect.Float64: "a number", reflect.String: "a string"}
		if kind, ok := want[wrong.Type.Kind()]; ok {
			return fmt.Errorf("%s must be %s, got %s", wrong.Field, kind, wrong.Value)
		}
	}
	if err != nil {
		return errors.New(strings.Replace(err.Error(), "json: unknown field", "unknown setting", 1))
	}
	return nil
}

// Validate names a setting that is out of range.
func (s Settings) Validate() error {
	switch {
	case s.Workers < 1 || s.Workers > MaxWorkers:
		return fmt.Errorf("workers must be from 1 to %d, got %d", MaxWorkers, s.Workers)
	case s.Staleness != nil && *s.Staleness < 0:
		return fmt.Errorf("staleness must be at least 0, got %d", *s.Staleness)
	case s.Shards < 1 || s.Shards > MaxShards:
		return fmt.Errorf("shards must be from 1 to %d, got %d", MaxShards, s.Shards)
	case s.BatchSize < 0 || s.BatchSize > MaxBatchSize:
		return fmt.Errorf("batch_size must be from 1 to %d, got %d", MaxBatchSize, s.BatchSize)
	case !slices.Contains([]string{BalanceOff, BalanceProportional, BalanceMinMax, BalanceAuto}, s.Balance):
		return fmt.Errorf("balance must be %q, %q, %q or %q, got %q", BalanceOff, BalanceProportional, BalanceMinMax, BalanceAuto, s.Balance)
	case s.Patience != nil && *s.Patience < 1:
		return fmt.Errorf("patience must be at least 1, got %d", *s.Patience)
	}
	if err := cmp.Or(s.validateRule(), s.validateKeyed()); err != nil {
		return err
	}
	for name, seconds := range map[string]float64{"timeout": s.Timeout, "lease": s.Lease, "checkpoint_seconds": s.CheckpointSeconds} {
		if !(seconds > 0 && seconds <= 1e6) {
			return fmt.Errorf("%s must be above 0 and at most 1000000 seconds, got %g", name, seconds)
		}
	}
	return nil
}
