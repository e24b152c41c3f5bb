package sparse

import "math"

const (
	// The codes of Scaled from 1 up to fineLevels stand for magnitudes below one step,
	// in a constant ratio. The rest stand for whole steps.
	fineLevels  = 95
	wholeLevels = math.MaxInt8 - fineLevels
	// finePerOctave gives those a ratio of 1.59, which leaves 2% of each value's own energy.
	finePerOctave = 1.5
)

// scaledSteps holds the value of each code, as a byte, in steps.
var scaledSteps = func() (steps [256]float32) {
	for code := 1; code <= math.MaxInt8; code++ {
		steps[code] = float32(code - fineLevels)
		if code <= fineLevels {
			steps[code] = float32(math.Exp2(float64(code-fineLevels-1) / finePerOctave))
		}
		steps[256-code] = -steps[code]
	}
	return steps
}()

// fineShift leaves of a float32 its exponent and four bits more, which is enough to choose a fine level.
const fineShift = 19

// fineCodes holds the code of each magnitude below one step, by its upper bits.
var fineCodes = func() (codes [127 << (23 - fineShift)]int8) {
	for upper := range codes {
		steps := float64(math.Float32frombits(uint32(upper)<<fineShift | 1<<(fineShift-1)))
		codes[upper] = int8(max(0, fineLevels+1+math.Round(finePerOctave*math.Log2(steps))))
	}
	return codes
}()

func scaledValue(code int8, step float32) float32 { return scaledSteps[byte(code)] * step }

func (e *Encoder) appendScaled(dst []byte, values []float32) []byte {
	rms, largest := measure(values)
	step := float32(max(rms/levelsPerRMS, largest/wholeLevels, 1e-37))
	top := float32(math.Floor(min(wholeLevels, MaxMagnitude/float64(step))))
	e.codes = resize(e.codes, len(values))
	for i, x := range values {
		steps, sign := Magnitude(x/step), int8(int32(math.Float32bits(x))>>31)
		code := fineLevels + int8(min(top, math.Float32frombits(steps)+0.5))
		if fine := int(steps >> fineShift); fine < len(fineCodes) {
			code = fineCodes[fine]
		}
		code = (code ^ sign) - sign
		e.codes[i], values[i] = byte(code), scaledValue(code, step)
	}
	return compress(appendFloat(dst, step), e.codes)
}
