package sparkjob

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sparsewire/sparsewire/easgd"
)

type preset struct {
	period  int
	density float64
}

var presets = map[string]preset{RuleWhiten: {12, 0.3}, RuleFollow: {24, 0.095}, RulePruned: {8, 0.45}, RuleEASGD: {8, 1}}

func (s Settings) validateRule() error {
	_, known := presets[s.Rule]
	switch {
	case !known:
		return fmt.Errorf("rule must be %q, %q, %q or %q, got %q", RuleWhiten, RuleFollow, RulePruned, RuleEASGD, s.Rule)
	case s.Lone && s.Workers > 1:
		return fmt.Errorf("a lone job has one worker, got %d", s.Workers)
	case s.Steps() < 1:
		return fmt.Errorf("period must be at least 1, got %d", s.Steps())
	case !(s.density() > 0 && s.density() <= 1):
		return fmt.Errorf("density must be above 0 and at most 1, got %g", s.density())
	case s.Rule == RuleEASGD && s.density() != 1:
		return fmt.Errorf("density is %g, but rule %q is dense: leave density out, or use rule %q", s.density(), RuleEASGD, RulePruned)
	case s.Tables != "" && !s.Rowwise():
		return fmt.Errorf("rule %q at density %g cannot exchange tables row by row", s.Rule, s.density())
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

// Steps returns the period that is in force.
func (s Settings) Steps() int {
	if s.Period == nil {
		return presets[s.Rule].period
	}
	return *s.Period
}

func (s Settings) density() float64 {
	if s.Density != nil {
		return *s.Density
	}
	own := presets[s.Rule]
	if s.Rule != RuleFollow || s.Steps() >= own.period {
		return own.density
	}
	// A shorter period keeps about the same bytes per step. The power is above 1
	// because a sparser index costs more bits.
	return own.density * math.Pow(float64(s.Steps())/float64(own.period), 4.0/3)
}

// DenseBytes returns what so many steps would send if only the rule were changed
// to easgd: the weights as float32, once each way in every period.
func (s Settings) DenseBytes(weights int, steps int64) int64 {
	s.Rule = RuleEASGD
	return int64(2 * 4 * float64(weights) * float64(steps) / float64(s.Steps()))
}

// Lockstep reports whether workers exchange in rounds and wait for each to end.
func (s Settings) Lockstep() bool {
	return s.Staleness != nil && *s.Staleness == 0
}

// Paced reports whether the servers tell workers when to push, so that their rounds line up.
func (s Settings) Paced() bool { return s.ExchangeRule().Whiten && !s.Lockstep() }

// LongestPeriod is the most steps between two exchanges of a worker. If the job is paced, a
// period holds only on average.
func (s Settings) LongestPeriod(period int) int {
	if s.Paced() {
		return maxStretch * min(period, math.MaxInt32)
	}
	return period
}

// Deadline is Timeout as a duration.
func (s Settings) Deadline() time.Duration {
	return time.Duration(s.Timeout * float64(time.Second))
}

// ExchangeRule returns the preset that the settings name.
func (s Settings) ExchangeRule() easgd.Rule {
	if s.Lone {
		return easgd.Lone(s.density())
	}
	switch s.Rule {
	case RuleWhiten:
		return easgd.Whiten(s.density())
	case RuleFollow:
		return easgd.Follow(s.density())
	default:
		return easgd.Elastic(s.density())
	}
}
