package sparse

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
)

const (
	// binWidth is in thresholds.
	binWidth = 1.6
	// Bins count from 1. Those below evenBins are equally wide. From there four share each octave, up to topBin.
	evenBins, topBin = 16, math.MaxInt8
	evenBinsBits     = 0x41800000 // of float32(evenBins)
	quarterOctave    = 21         // the bits of a float32's fraction below its two highest
	// binRange is the most thresholds that the largest value may be, so that a bin holds it.
	binRange = 1 << 30
	// maxExactBins is the count up to which exact values cost no more than bins and their header.
	maxExactBins = 4
)

var errOuterCodes = errors.New("the codes of the outer bins do not match their marks")

// AppendBinned is [Encoder.Append] for all the values of a block. Those below the threshold
// become zeros. The others fall into bins 1.6 thresholds wide, and become about their bin's mean.
// A block that becomes all zeros appends nothing.
//
// There are no indices. A byte of marks stands for four values: its bit i is set if value i is in
// the first bin above zero, bit 4+i if it is in the first below, and both if it lies further out.
// Only those few need a code of their own. Marks and codes are entropy-coded.
func (e *Encoder) AppendBinned(dst []byte, id int, values []float32, threshold float32) ([]byte, error) {
	largest := largestMagnitude(values)
	switch {
	case largest > Magnitude(MaxMagnitude):
		return dst, ErrNotFinite
	case largest == 0 || largest < Magnitude(threshold):
		clear(values)
		return dst, nil
	case len(values) <= maxExactBins:
		return e.Append(dst, id, len(values), &Vector{Values: values}, Exact)
	}
	threshold = max(threshold, math.Float32frombits(largest)/binRange, 1e-37)
	b := bins{step: binWidth * threshold, offset: 128}
	marks := resize(e.packed, (len(values)+3)/4)
	sum, inner, outer := mark(marks, values, threshold, threshold+b.step), 0, e.codes[:0]
	for i, m := range marks {
		inner += bits.OnesCount8((m ^ m>>4) & 15)
		for far := m & (m >> 4); far != 0; far &= far - 1 {
			outer = append(outer, b.code(values[4*i+bits.TrailingZeros8(far)]))
		}
	}
	if e.packed, e.codes = marks, outer; inner > 0 {
		b.offset = byte(max(0, min(255, 256*(sum/float64(inner)-float64(threshold))/float64(b.step))))
	}
	if err := b.expand(values, marks, outer); err != nil {
		return dst, err
	}
	body := binary.AppendUvarint(append(e.body[:0], byte(binned)<<4|byte(everyIndex)), uint64(len(values)))
	e.body = AppendPacked(appendMarks(append(appendFloat(body, b.step), b.offset), marks), outer)
	return appendSized(binary.AppendUvarint(dst, uint64(id)), e.body), nil
}

// markPortable writes the marks, and returns the sum of the magnitudes in the first bins.
func markPortable(marks []byte, values []float32, threshold, outer float32) (sum float64) {
	clear(marks)
	for i, x := range values {
		switch size := max(x, -x); {
		case size >= outer:
			marks[i/4] |= 0x11 << (i % 4)
		case size >= threshold:
			marks[i/4] |= 1 << (uint32(i%4) + math.Float32bits(x)>>31*4)
			sum += float64(size)
		}
	}
	return sum
}

// bins says what the bins of one block stand for.
type bins struct {
	step   float32 // the width of the first ones
	offset byte    // where in its bin a value lies, in 256ths
}

// code returns twice the bin of a value that is beyond the first, plus 1 if it is negative.
func (b bins) code(x float32) byte {
	steps := max(x, -x)/b.step + (1 - 1/binWidth)
	bin := uint32(max(2, min(steps, evenBins)))
	if bin == evenBins {
		bin = min(topBin, evenBins+(math.Float32bits(steps)-evenBinsBits)>>quarterOctave)
	}
	return byte(2*bin + math.Float32bits(x)>>31)
}

// value is the same on every machine: it has no product that could be fused with a sum.
func (b bins) value(code byte) float32 {
	bin := uint32(code / 2)
	steps := float32(256*int(bin)+int(b.offset)-256*(1-1/binWidth)) / 256
	if bin >= evenBins {
		steps = math.Float32frombits(evenBinsBits + (2*(bin-evenBins)+1)<<(quarterOctave-1))
	}
	return math.Float32frombits(math.Float32bits(min(steps*b.step, MaxMagnitude)) ^ uint32(code)<<31)
}

func (b bins) expand(values []float32, marks, outer []byte) error {
	var table [256][4]float32
	first := [4]float32{0, b.value(2), b.value(3), 0}
	for m := range table {
		table[m] = [4]float32{first[m&1|m>>3&2], first[m>>1&1|m>>4&2], first[m>>2&1|m>>5&2], first[m>>3&1|m>>6&2]}
	}
	whole := len(values) / 4
	for i, m := range marks[:whole] {
		*(*[4]float32)(values[4*i:]) = table[m]
	}
	copy(values[4*whole:], table[marks[len(marks)-1]][:])
	for i, m := range marks {
		for far := m & (m >> 4); far != 0; far &= far - 1 {
			at := 4*i + bits.TrailingZeros8(far)
			if len(outer) == 0 || at >= len(values) {
				return errOuterCodes
			}
			values[at], outer = b.value(outer[0]), outer[1:]
		}
	}
	if len(outer) > 0 {
		return errOuterCodes
	}
	return nil
}

func decodeBinned(values []float32, data []byte) error {
	if len(data) < 5 {
		return errTruncated
	}
	b := bins{readFloat(data), data[4]}
	if !(b.step > 0 && b.step <= 2*MaxMagnitude) {
		return ErrNotFinite
	}
	first, second := packers.Get().(*packer), packers.Get().(*packer)
	defer packers.Put(first)
	defer packers.Put(second)
	marks, data, err := first.cut(data[5:], len(values))
	if err != nil {
		return err
	}
	outer, data, err := second.cut(data, len(values))
	if err != nil {
		return err
	}
	if len(marks) != (len(values)+3)/4 || len(data) > 0 {
		return valueSizeError(values, marks)
	}
	return b.expand(values, marks, outer)
}
