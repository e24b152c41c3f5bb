package sparkjob

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sparsewire/sparsewire/easgd"
)

// presets have each rule's own pacing, and what it is when nothing is pruned.
var presets = map[string]struct {
	Pacing
	pruned, dense easgd.Rule
}{
	RuleWhiten: {Pacing{12, 0.3}, easgd.Whiten, easgd.Average},
	RuleFollow: {Pacing{24, 0.095}, easgd.Follow, easgd.Average},
	RulePruned: {Pacing{8, 0.45}, easgd.Elastic, easgd.Elastic},
	RuleEASGD:  {Pacing{8, 1}, easgd.Elastic, easgd.Elastic},
}

func (s Settings) validateRule() error {
	_, known := presets[s.Rule]
	switch first := s.Pacing(); {
	case !known:
		return fmt.Errorf("rule must be %q, %q, %q or %q, got %q", RuleWhiten, RuleFollow, RulePruned, RuleEASGD, s.Rule)
	case s.Lone && s.Workers > 1:
		return fmt.Errorf("a lone job has one worker, got %d", s.Workers)
	case first.Period < 1:
		return fmt.Errorf("period must be at least 1, got %d", first.Period)
	case !(first.Density > 0 && first.Density <= 1):
		return fmt.Errorf("density must be above 0 and at most 1, got %g", first.Density)
	case s.Rule == RuleEASGD && first.Density != 1:
		return fmt.Errorf("density is %g, but rule %q is dense: leave density out, or use rule %q", first.Density, RuleEASGD, RulePruned)
	case s.Tables != "" && !s.Rowwise():
		return fmt.Errorf("rule %q at density %g cannot exchange tables row by row", s.Rule, first.Density)
	}
	return s.validateBandwidth()
}

func (s Settings) validateBandwidth() error {
	switch _, err := ParseRate(s.Bandwidth); {
	case s.Bandwidth == "":
	case err != nil:
		return fmt.Errorf("bandwidth %w", err)
	case s.Period != nil || s.Density != nil:
		return errors.New("bandwidth chooses period and density, so leave those out")
	case s.Rule != RuleWhiten:
		return fmt.Errorf("bandwidth needs rule %q, got %q", RuleWhiten, s.Rule)
	}
	return nil
}

// Pacing returns the one that a job starts with. From then on its [Pacer] decides.
func (s Settings) Pacing() Pacing {
	own := presets[s.Rule].Pacing
	first := Pacing{*cmp.Or(s.Period, &own.Period), *cmp.Or(s.Density, &own.Density)}
	if s.Density == nil && s.Rule == RuleFollow && first.Period < own.Period {
		// A shorter period keeps about the same bytes per step. The power is above 1
		// because a sparser index costs more bits.
		first.Density *= math.Pow(float64(first.Period)/float64(own.Period), 4.0/3)
	}
	return first
}

// DenseBytes returns what so many steps would send if only the rule were changed
// to easgd: the weights as float32, once each way in every period.
func (s Settings) DenseBytes(weights int, steps int64) int64 {
	s.Rule = RuleEASGD
	return int64(2 * 4 * float64(weights) * float64(steps) / float64(s.Pacing().Period))
}

// Lockstep reports whether workers exchange in rounds and wait for each to end.
func (s Settings) Lockstep() bool {
	return s.Staleness != nil && *s.Staleness == 0
}

// Paced reports whether the servers tell workers when to push, so that their rounds line up.
func (s Settings) Paced() bool { return s.ExchangeRule().Rounds && !s.Lockstep() }

// Deadline is Timeout as a duration.
func (s Settings) Deadline() time.Duration {
	return time.Duration(s.Timeout * float64(time.Second))
}

// Unpruned reports whether pushes carry every weight as float32.
func (s Settings) Unpruned() bool { return s.Pacing().Density >= 1 }

// ExchangeRule returns the rule that the settings name.
func (s Settings) ExchangeRule() easgd.Rule {
	switch {
	case s.Lone:
		return easgd.Lone
	case s.Unpruned():
		return presets[s.Rule].dense
	default:
		return presets[s.Rule].pruned
	}
}
