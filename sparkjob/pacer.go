package sparkjob

import (
	"cmp"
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
	// undampedPeriod is the longest at which the workers keep their learning rates.
	undampedPeriod = 16
	// A run that is mostly tables gets so many rounds at least, unless that would make its period shorter than this.
	tableRounds, leastTablePeriod = 85, 4
	// periodSeconds leaves a round's pushes room to come before [UnpushedSeconds] have passed.
	periodSeconds = 40
	// UnpushedSeconds is the longest that a worker trains between pushes, unless a period or a bandwidth is set. It bounds
	// the work that dies with it.
	UnpushedSeconds = 50
)

// Pacer owns a job's period and density. Rounds, quotas and the workers all take them from it.
//
// Unless the settings name a period, it is longer in a longer run, and lasts periodSeconds at most. With a
// bandwidth, period and density also fit the link.
type Pacer struct {
	settings Settings
	pacing   Pacing
	course   Course
	usual    int     // the period that the course calls for
	eventual float64 // and the one that it will, once the run is no longer young
	// Whether a long course lengthens the period, and a short one shortens it.
	grows, shrinks bool

	rate    float64 // in bits a second; 0 without a bandwidth
	weights float64 // beside the tables
	// The mean worker's steps a second, and the bits of tables' rows in its exchange. Each is 0 until one has said.
	speed, rowBits float64
	fitted         float64 // the load that pacing was chosen for

	periods float64 // that the rounds so far add up to
}

// NewPacer is for valid settings.
func NewPacer(s Settings, l Layout) *Pacer {
	rate, _ := ParseRate(s.Bandwidth)
	weights := s.Ruled(l).Weights()
	p := &Pacer{settings: s, pacing: s.Pacing(), usual: s.Pacing().Period, rate: rate, weights: float64(weights)}
	// A longer period touches more rows of a table. So there a long one saves few bytes, and a short one costs few.
	tables := s.Tables != "" && 2*weights <= l.Weights() || len(s.Keyed) > 0
	p.grows, p.shrinks = !tables && s.ExchangeRule().Rounds, tables && !s.Lone
	return p
}

// Pacing returns the one to use now.
func (p *Pacer) Pacing() Pacing { return p.pacing }

// Turns is [Settings.Turns] for the period now.
func (p *Pacer) Turns() int { return p.settings.Turns(p.pacing.Period) }

// Through returns [Reply.Through]. It follows the steps that were taken, so rounds that are slow carry more.
func (p *Pacer) Through() float64 {
	if !p.settings.Staggered {
		return 0
	}
	return math.Ceil(1024*(p.periods+1/float64(p.Turns()))) / 1024
}

// Observe takes in the report of one of so many live workers, and the course that the job has come to with it.
func (p *Pacer) Observe(r Report, live int, course Course) {
	if p.course = course; !(r.StepSeconds >= 1e-7) {
		return
	}
	follow := func(mean *float64, sample float64) {
		*mean = cmp.Or(*mean, sample)
		*mean += (sample - *mean) / float64(stepMemory*max(1, live))
	}
	if follow(&p.speed, 1/r.StepSeconds); p.rate == 0 {
		return
	}
	if !r.Interim {
		follow(&p.rowBits, 8*float64(max(0, r.TableBytes)))
	}
	if load := p.leastPeriod(0); math.Abs(load-p.fitted) > p.fitted/10 { // so that noise does not change it with every push
		p.fitted = load
		p.fit()
	}
}

// endRound follows a round in which the mean worker took so many steps. The period changes only then, so that
// workers in lockstep all hear of the same.
func (p *Pacer) endRound(steps float64) {
	s := p.settings
	p.periods += min(1, steps/float64(p.pacing.Period))
	if s.Period != nil {
		return
	}
	period := func(steps float64) float64 {
		first, grown := float64(s.Pacing().Period), 0.0
		if p.grows {
			grown = periodFor(steps, s.Workers)
		} else if p.shrinks {
			first = min(first, max(leastTablePeriod, steps/tableRounds))
		}
		if p.speed == 0 {
			return max(first, grown)
		}
		// A checkpoint holds only what has been pushed.
		return min(periodSeconds*p.speed, max(first, min(grown, s.CheckpointSeconds*p.speed)))
	}
	before, length := p.usual, p.course.length(s)
	p.eventual = period(length)
	switch p.usual = max(1, int(math.Round(period(min(length, mostAges*p.course.Age))))); {
	case p.rate == 0:
		p.pacing.Period = p.usual
	case p.usual != before:
		p.fit()
	}
}

// Damping returns the factor on the workers' learning rates, given their [easgd.Center.Disagreement].
//
// A rate that suits all workers' batches together is too high for one worker's, and in a long period that
// worker goes astray. The servers also scale the mean move up by the disagreement, which makes up for a lower rate.
// Rows of tables get no such gain, so a job that has any keeps its rates.
func (p *Pacer) Damping(disagreement float64) float64 {
	if p.settings.Tables != "" || len(p.settings.Keyed) > 0 {
		return 1
	}
	return math.Round(20*math.Pow(max(1, min(disagreement, p.eventual/undampedPeriod)), -2.0/3)) / 20
}

// leastPeriod is the one that leaves the link room for the ith of the pacings. A longer period touches more rows,
// so with tables the period grows until it holds what its own rows cost.
func (p *Pacer) leastPeriod(i int) float64 {
	return (pacings[i].bits*p.weights + p.rowBits + framingBits*float64(p.settings.Shards)) / p.rate / linkShare * p.speed
}

func (p *Pacer) fit() {
	for i, option := range pacings {
		period, least := p.usual, int(min(math.MaxInt32, math.Ceil(p.leastPeriod(i))))
		if i > 0 {
			period = max(period, option.Period)
		}
		if p.pacing = (Pacing{max(least, period), option.Density}); least <= period {
			break
		}
	}
}
