package sparse

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// Quantizer says how coarsely values travel.
type Quantizer uint8

const (
	// Exact sends each value as a float32.
	Exact Quantizer = iota
	// Sign sends one bit a value, and the mean magnitude of them all. The values
	// that survive pruning are of like size, so little is lost.
	Sign
	// Levels sends each value as a multiple of a step, entropy-coded. It suits
	// values that were not pruned, whose sizes differ widely.
	Levels
	// Scaled is Levels with ever finer steps towards zero, so that no value is rounded
	// away, however small it is beside the others. It costs about one bit more.
	Scaled
	// binned is written by [Encoder.AppendBinned] alone.
	binned
	// Rounded keeps 12 of each value's 24 significant bits, in about 15 bits. It suits weights themselves.
	Rounded
)

const (
	// levelsPerRMS sets the step of Levels. Rounding then leaves 2% of the energy.
	levelsPerRMS = 2
	// maxExactLevels is the count up to which Levels sends exact values instead:
	// so few cost less than the message around them.
	maxExactLevels = 64
)

func (q Quantizer) forCount(n int) Quantizer {
	if q >= Levels && n <= maxExactLevels {
		return Exact
	}
	return q
}

// appendValues encodes values, and replaces each with what a decoder will see.
func (e *Encoder) appendValues(dst []byte, values []float32, q Quantizer) (_ []byte, finite bool) {
	switch {
	case q == Sign:
		return appendSigns(dst, values)
	case !Finite(values):
		return dst, false
	case q == Rounded:
		return e.appendRounded(dst, values), true
	case q == Scaled:
		return e.appendScaled(dst, values), true
	case q == Levels:
		return e.appendLevels(dst, values), true
	default:
		return appendFloats(dst, values), true
	}
}

// appendSigns needs no pass to look for NaN, which would spoil the mean.
func appendSigns(dst []byte, values []float32) (_ []byte, finite bool) {
	mean := float32(sumMagnitudes(values) / float64(len(values)))
	dst = appendFloat(dst, mean)
	n := (len(values) + 7) / 8
	dst = slices.Grow(dst, n)[:len(dst)+n]
	takeSigns(dst[len(dst)-n:], values, mean)
	return dst, Finite([]float32{mean})
}

func sumMagnitudesPortable(values []float32) (sum float64) {
	for _, x := range values {
		sum += math.Abs(float64(x))
	}
	return sum
}

// takeSignsPortable packs the values' signs, and gives every value the one magnitude.
func takeSignsPortable(signs []byte, values []float32, magnitude float32) {
	clear(signs)
	for i, x := range values {
		sign := math.Float32bits(x) & signBit
		signs[i>>3] |= byte(sign >> 31 << (i & 7))
		values[i] = math.Float32frombits(math.Float32bits(magnitude) | sign)
	}
}

func measure(values []float32) (rms, largest float64) {
	var squares float64
	for _, x := range values {
		squares += float64(x) * float64(x)
		largest = max(largest, math.Abs(float64(x)))
	}
	return math.Sqrt(squares / float64(len(values))), largest
}

func (e *Encoder) appendLevels(dst []byte, values []float32) []byte {
	rms, largest := measure(values)
	step := float32(max(rms/levelsPerRMS, largest/math.MaxInt8, 1e-37))
	top := math.Floor(min(math.MaxInt8, MaxMagnitude/float64(step)))
	e.codes = resize(e.codes, len(values))
	for i, x := range values {
		level := int8(max(-top, min(top, math.RoundToEven(float64(x/step)))))
		e.codes[i], values[i] = byte(level), float32(level)*step
	}
	return compress(appendFloat(dst, step), e.codes)
}

func decodeValues(values []float32, data []byte, q Quantizer) error {
	switch q {
	case Exact:
		if len(data) != 4*len(values) {
			return valueSizeError(values, data)
		}
		for i := range values {
			values[i] = readFloat(data[4*i:])
		}
	case Sign:
		if len(data) != 4+(len(values)+7)/8 {
			return valueSizeError(values, data)
		}
		mean, signs := binary.LittleEndian.Uint32(data), data[4:]
		for i := range values {
			values[i] = math.Float32frombits(mean ^ uint32(signs[i>>3]>>(i&7))<<31)
		}
		values = values[:1] // all have one magnitude
	case Levels, Scaled:
		if len(data) < 4 {
			return errTruncated
		}
		codes, err := decompress(data[4:], len(values))
		if err != nil {
			return err
		}
		if len(codes) != len(values) {
			return valueSizeError(values, codes)
		}
		step := readFloat(data)
		for i, level := range codes {
			if values[i] = float32(int8(level)) * step; q == Scaled {
				values[i] = scaledValue(int8(level), step)
			}
		}
	case Rounded:
		if err := decodeRounded(values, data); err != nil {
			return err
		}
	case binned:
		return decodeBinned(values, data)
	default:
		return fmt.Errorf("unknown value coding %d", q)
	}
	if !Finite(values) {
		return ErrNotFinite
	}
	return nil
}

func valueSizeError(values []float32, data []byte) error {
	return fmt.Errorf("%d bytes are the wrong size for %d values", len(data), len(values))
}

func appendFloat(dst []byte, x float32) []byte {
	return binary.LittleEndian.AppendUint32(dst, math.Float32bits(x))
}

func appendFloats(dst []byte, values []float32) []byte {
	dst = slices.Grow(dst, 4*len(values))
	out := dst[len(dst) : len(dst)+4*len(values)]
	for i, x := range values {
		binary.LittleEndian.PutUint32(out[4*i:], math.Float32bits(x))
	}
	return dst[:len(dst)+len(out)]
}

func readFloat(b []byte) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(b))
}
