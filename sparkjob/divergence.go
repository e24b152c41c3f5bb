package sparkjob

import "math"

// A loss may rise because the task gets harder. It shows divergence only if the weights grow too, and the
// less it has risen the more they must: twofold for a rise of 1,000, and twentyfold for one of 10.
const risingLoss, leastGrowth, blowUp = 10, 2, 4000

// calmGrowth is how far the weights may have grown for a rise of the loss still to be the rows' doing.
const calmGrowth = 1.1

// beyondLabels is a growth of the weights that no rows account for.
const beyondLabels = 1e4

// sizes are the root mean square of the centre's weights.
type sizes struct {
	// Sound is from before the loss began to rise.
	Sound  float64 `json:"sound"`
	Latest float64 `json:"latest"`
	// Rise is the loss's at that time. Calm is the highest that the weights did not follow, as when the task changes.
	Rise float64 `json:"rise,omitempty"`
	Calm float64 `json:"calm,omitempty"`
	// Spike is the highest [Report.Spike].
	Spike float64 `json:"spike,omitempty"`
}

// blownUp takes the latest loss, and its ratio to the first.
func (s sizes) blownUp(loss, rise float64) bool {
	if s.Latest < beyondLabels*s.Sound {
		if rise /= max(1, s.Calm); s.Spike > 0 {
			rise = min(rise, loss/s.Spike)
		}
	}
	return rise > risingLoss && s.Latest > leastGrowth*s.Sound && rise*s.Latest*s.Latest > blowUp*s.Sound*s.Sound
}

// baseline is what a rank's rise is measured from. One that begins after the others' loss has risen
// may have begun with weights that had blown up, so it takes theirs.
func (p *Progress) baseline(opening *float32) *float32 {
	if loss, rise := p.loss(); rise > risingLoss {
		return new(min(*opening, float32(*loss/rise)))
	}
	return opening
}

// Measure notes the root mean square of the centre's weights.
func (p *Progress) Measure(size float64) {
	s := &p.sizes
	if s.Rise > risingLoss && size <= calmGrowth*s.Sound { // one measure later, since weights may trail their report
		s.Calm = max(s.Calm, s.Rise)
	}
	_, rise := p.loss()
	if rise <= risingLoss || s.Latest == 0 && s.Sound == 0 && s.Rise == 0 {
		s.Sound = size
	}
	s.Latest, s.Rise = size, min(rise, math.MaxFloat32)
}
