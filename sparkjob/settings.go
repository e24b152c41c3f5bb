// Package sparkjob is a training job as pure state: its [Settings], the [Layout]
// of its tensors and their division into shards, its [Members] and its
// [Progress]. It has no I/O and no clock, and its types are not safe for
// concurrent use.
//
// Settings are checked here and nowhere else, so every client words its errors alike.
package sparkjob

import (
	"bytes"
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
type Settings struct {
	Workers int `json:"workers"`
	// Rule may be empty where a job is created; see [Settings.ChooseRule].
	Rule string `json:"rule"`
	// Period is the number of local steps between exchanges. Nil is the rule's own.
	Period *int `json:"period"`
	// Density is the share of the weights that a push carries. Nil is the rule's own.
	Density *float64 `json:"density"`
	// Bandwidth is the rate of a worker's link, such as "50mbit". The servers then choose period and density.
	Bandwidth string `json:"bandwidth,omitempty"`
	// Staleness is how many exchanges a worker may be ahead of the slowest. Nil is
	// no bound, and 0 is lockstep.
	Staleness *int `json:"staleness"`
	Shards    int  `json:"shards"`
	// BatchSize is the mean of the workers' batches. Without it nothing is balanced.
	BatchSize int    `json:"batch_size"`
	Balance   string `json:"balance"`
	// Patience is how many epochs may pass without a new best validation loss
	// before the job stops. Nil never stops it.
	Patience *int `json:"patience"`
	// Timeout, in seconds, bounds each wait for a server or for other workers.
	Timeout float64 `json:"timeout"`
	// Lease is how many seconds a worker may go without a sign of life before others stop counting on it.
	Lease float64 `json:"lease"`
	// CheckpointSeconds is the time between checkpoints.
	CheckpointSeconds float64 `json:"checkpoint_seconds"`
	// Packed has tiny tensors share blocks; see [Settings.Split]. A job's creator sets it where it pays.
	Packed bool `json:"packed,omitempty"`
	// Tables lists the places in the layout, such as "0,3", of matrices in which a step moves few rows. Those are
	// exchanged row by row, if the rule is [Settings.Rowwise].
	Tables string `json:"tables,omitempty"`
	// Lone puts [easgd.Lone] in the place of the rule, which then gives only the usual period and density. The
	// creator of a job with one worker sets it.
	Lone bool `json:"lone,omitempty"`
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
	if err := s.validateRule(); err != nil {
		return err
	}
	for name, seconds := range map[string]float64{"timeout": s.Timeout, "lease": s.Lease, "checkpoint_seconds": s.CheckpointSeconds} {
		if !(seconds > 0 && seconds <= 1e6) {
			return fmt.Errorf("%s must be above 0 and at most 1000000 seconds, got %g", name, seconds)
		}
	}
	return nil
}
