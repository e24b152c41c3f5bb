package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	solo         = "solo"
	ddp          = "ddp"
	diloco       = "diloco"
	sparseDiloco = "sparse-diloco"
	// pooled is one process that takes all workers' batches as one. That is DDP's arithmetic, without its processes.
	pooled     = "pooled"
	whitenMuon = "whiten-muon"
)

// presets are the methods that run through Sparsewire's servers. Dense averaging is
// the follow rule without pruning, in lockstep.
var presets = map[string]map[string]any{
	sparkjob.RuleWhiten: {"rule": sparkjob.RuleWhiten},
	whitenMuon:          {"rule": sparkjob.RuleWhiten},
	sparkjob.RuleFollow: {"rule": sparkjob.RuleFollow},
	sparkjob.RulePruned: {"rule": sparkjob.RulePruned},
	sparkjob.RuleEASGD:  {"rule": sparkjob.RuleEASGD},
	"averaging":         {"rule": sparkjob.RuleFollow, "density": 1, "staleness": 0},
}

// The job settings that a preset takes, by the kind of their value.
var (
	numberSettings = []string{"period", "density", "staleness"}
	textSettings   = []string{"balance", "bandwidth"}
)

const clicksWorkload = "clicks"

// peers run on PyTorch's gloo, without servers.
var peers = []string{ddp, "ddp-fp16", "powersgd", diloco, sparseDiloco, "ddp-muon", "torchrec"}

// method is one way to train, written as NAME or NAME:setting=value,...
type method struct {
	text, name string             // text leaves out the rate, which has a column of its own
	settings   *sparkjob.Settings // nil unless it runs through servers
	outer      *trainer.Outer     // nil unless it is a form of diloco
	rates      []float64
	tuned      bool    // the search may go beyond rates
	scaling    float64 // the learning rate is multiplied by the batch's growth to this power
}

// processes returns how many trainers it needs.
func (m method) processes(c Config) int {
	if m.name == solo || m.name == pooled {
		return 1
	}
	return c.Workers
}

func defaultMethods(c Config) []string {
	if len(c.Speeds) > 0 {
		return []string{"follow:staleness=0,balance=off", "follow:staleness=0,balance=proportional", "follow:staleness=0,balance=minmax", "follow:balance=off", "follow", "whiten"}
	}
	if !c.torch() { // few, so that a first look is quick
		return []string{"whiten", "follow", "easgd", "averaging:period=128", solo}
	}
	if c.Workload == clicksWorkload+"-raw" { // no peer takes a table without a size
		return []string{"whiten", solo}
	}
	if c.Workload == clicksWorkload && c.Kill == 0 { // the other peers cannot take sparse gradients, or send the whole table
		return []string{"whiten", "follow", ddp, solo}
	}
	methods := []string{"whiten", "whiten:period=24,density=0.095", "follow", "pruned", "easgd", "averaging:period=8", "averaging:period=32", "averaging:period=128", solo}
	if c.Kill > 0 {
		return methods
	}
	// The paper's momentum of 0.9 overshoots in a short run.
	methods = append(methods, ddp, "ddp-fp16", "powersgd", "diloco:period=8,momentum=0.6", "diloco:period=32,momentum=0.6", "diloco:period=128,momentum=0.5")
	if strings.ContainsAny(c.Workload, ":.") { // a user's module or solver may have no hidden matrix
		return methods
	}
	return append(methods, "ddp-muon")
}

func parseMethod(text string, c Config) (method, error) {
	name, options, _ := strings.Cut(text, ":")
	m := method{text: name, name: name, rates: c.Rates, tuned: len(c.Rates) != 1}
	if len(m.rates) == 0 {
		m.rates = []float64{firstRate}
	}
	values, isPreset := maps.Clone(presets[name]), presets[name] != nil
	switch isPeer := slices.Contains(peers, name); {
	case (isPeer || name == pooled || name == whitenMuon) && !c.torch():
		return m, fmt.Errorf("%s needs a PyTorch workload", name)
	case isPeer && c.Kill > 0:
		return m, fmt.Errorf("%s cannot survive --kill, because a gloo group ends when it loses a member: run it without", name)
	case !isPreset && name != solo && name != pooled && !isPeer:
		return m, fmt.Errorf("the methods are %s", strings.Join(slices.Concat(slices.Sorted(maps.Keys(presets)), []string{solo, pooled}, peers), ", "))
	case name == diloco:
		m.outer = &trainer.Outer{Period: 32, Rate: 0.7, Momentum: 0.9}
	case name == sparseDiloco: // its error feedback takes the place of momentum
		m.outer = &trainer.Outer{Period: 32, Rate: 1, Density: 1.0 / 32, Carry: 0.95}
	}
	if isPreset && len(c.Speeds) == 0 { // so that all methods take the same steps
		values["balance"] = sparkjob.BalanceOff
	}
	for option := range strings.FieldsFuncSeq(options, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(option, "=")
		x, err := strconv.ParseFloat(value, 64)
		switch {
		case isPreset && slices.Contains(textSettings, key):
			values[key] = value
		case err != nil:
			return m, fmt.Errorf("%q is not of the form setting=number", option)
		case key == "rate":
			m.rates, m.tuned = []float64{x}, false
			continue
		case isPreset && key == "scaling" && x >= 0 && x <= 1:
			m.scaling = x
		case isPreset && slices.Contains(numberSettings, key):
			values[key] = x
		case m.outer != nil:
			if err := setOuter(name, m.outer, key, x); err != nil {
				return m, err
			}
		default:
			return m, fmt.Errorf("%s has no setting %q", name, key)
		}
		if m.text == name {
			m.text += ":" + option
		} else {
			m.text += "," + option
		}
	}
	if slices.ContainsFunc(m.rates, func(x float64) bool { return !(x > 0 && x <= highestRate) }) {
		return m, fmt.Errorf("rates must be above 0 and at most 1e6, got %v", m.rates)
	}
	if !isPreset {
		return m, nil
	}
	values["workers"] = c.Workers
	data, err := json.Marshal(values)
	if err != nil {
		return m, err
	}
	m.settings = new(sparkjob.Settings)
	if err := json.Unmarshal(data, m.settings); err != nil {
		return m, err
	}
	return m, m.settings.Validate()
}

func setOuter(name string, outer *trainer.Outer, key string, x float64) error {
	var valid bool
	var want string
	switch {
	case key == "period":
		outer.Period, valid, want = int(x), x >= 1 && x <= 1e9 && x == math.Trunc(x), "a whole number from 1 to 1e9"
	case key == "outer_rate":
		outer.Rate, valid, want = x, x > 0 && x <= 100, "above 0 and at most 100"
	case key == "momentum":
		outer.Momentum, valid, want = x, x >= 0 && x < 1, "at least 0 and below 1"
	case key == "density" && name == sparseDiloco:
		outer.Density, valid, want = x, x > 0 && x <= 1, "above 0 and at most 1"
	case key == "carry" && name == sparseDiloco:
		outer.Carry, valid, want = x, x >= 0 && x <= 1, "from 0 to 1"
	default:
		return fmt.Errorf("%s has no setting %q", name, key)
	}
	if !valid {
		return fmt.Errorf("%s must be %s, got %g", key, want, x)
	}
	return nil
}
