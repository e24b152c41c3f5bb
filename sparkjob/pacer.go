package sparkjob

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Pacing is how often a job exchanges, and how much.
type Pacing struct {
	Period  int     `json:"period"`
	Density float64 `json:"density"`
}

// ParseRate returns the bits per second in a rate such as "50mbit".
func ParseRate(text string) (float64, error) {
	for unit, scale := range map[string]float64{"kbit": 1e3, "mbit": 1e6, "gbit": 1e9} {
		if number, ok := strings.CutSuffix(strings.ToLower(text), unit); ok {
			if x, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && x*scale >= 1e5 && x*scale <= 1e11 {
				return x * scale, nil
			}
		}
	}
	return 0, fmt.Errorf("must be a rate from 100kbit to 100gbit, such as 50mbit, got %q", text)
}

// pacings lead from the default to the lean setting, with the bits that a weight costs in a
// push and a publication together. Beyond the last, a longer period costs less than a lower density.
var pacings = []struct {
	Pacing
	bits float64
}{{Pacing{12, 0.3}, 3.3}, {Pacing{16, 0.2}, 2.6}, {Pacing{20, 0.14}, 2.1}, {Pacing{24, 0.095}, 1.6}}

const (
	// linkShare is how much of a period an exchange may spend on the link. The reply is late by as much.
	linkShare = 0.5
	// framingBits are what an exchange with one shard costs beside its blocks.
	framingBits = 8 * 1000
	// The step time is a mean over about so many reports of each worker.
	stepMemory = 4
)

// Pacer fits a job's pacing to its bandwidth, from the time that its workers' steps take.
type Pacer struct {
	settings      Settings
	weights, rate float64
	speed         float64 // the mean worker's steps a second; 0 until one has said
	fitted        float64 // the speed that pacing was chosen for
	pacing        Pacing
}

// NewPacer is for valid settings, and a model of so many weights in all its shards.
func NewPacer(s Settings, weights int) *Pacer {
	rate, _ := ParseRate(s.Bandwidth)
	return &Pacer{settings: s, weights: float64(weights), rate: rate, pacing: s.Pacing()}
}

// Pacing returns the one to use now.
func (t *Pacer) Pacing() Pacing { return t.pacing }

// Observe takes in the report of one of so many live workers.
func (t *Pacer) Observe(r Report, live int) {
	if t.rate == 0 || !(r.StepSeconds >= 1e-7) {
		return
	}
	if t.speed == 0 {
		t.speed = 1 / r.StepSeconds
	}
	t.speed += (1/r.StepSeconds - t.speed) / float64(stepMemory*max(1, live))
	if math.Abs(t.speed-t.fitted) > t.fitted/10 { // so that noise does not change it with every push
		t.fitted, t.pacing = t.speed, t.fit()
	}
}

func (t *Pacer) fit() (pacing Pacing) {
	for _, option := range pacings {
		seconds := (option.bits*t.weights + framingBits*float64(t.settings.Shards)) / t.rate
		least := int(min(math.MaxInt32, math.Ceil(seconds/linkShare*t.speed)))
		if pacing = (Pacing{max(least, option.Period), option.Density}); least <= option.Period {
			break
		}
	}
	return pacing
}

// Cadence says when a worker's next exchange is due.
type Cadence struct {
	// Pause is the seconds for which to train first. At 0, train for Period steps.
	Pause  float64 `json:"pause"`
	Period int     `json:"period"`
	// Longest is the most steps, whatever the time, and even if the exchange before is still under way.
	Longest int `json:"longest"`
}
