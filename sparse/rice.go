package sparse

import (
	"encoding/binary"
	"math/bits"
)

// Indices are Rice-coded as gaps: the number of positions skipped before each.
// Zero gaps pad them to a multiple of four. Bits fill a byte from its lowest.
// Each group of up to 32 gaps is
//
//	k, in 4 bits | the low k bits of every gap | for every gap g, g>>k zeros and a one
//
// A parameter for each group lets the code follow changes of density within a
// block. Keeping the two parts of the gaps apart lets both loops take four at a
// time, as the 16-bit lanes of one word, which is called a quad here.
const (
	groupQuads = 8
	maxRiceK   = 14 // so that a quad's low bits fit one put

	ones = 0x0001_0001_0001_0001 // 1 in every lane; multiplying by it sums the lanes
)

// encodeRice codes indices into buf, and counts their runs of consecutive positions.
func encodeRice(buf []byte, indices []uint16) (out []byte, runs int) {
	// A gap costs at most 19 bits on average, and put writes 8 bytes at a time.
	buf = resize(buf, 3*len(indices)+24)
	var w bitWriter
	var quads [groupQuads]uint64
	for next := uint64(0); len(indices) > 0; {
		group := indices[:min(4*groupQuads, len(indices))]
		indices = indices[len(group):]
		gaps := quads[:(len(group)+3)/4]
		toGaps(gaps, group, next)
		end := uint64(group[len(group)-1]) + 1
		k, nonzero := riceParameter(gaps, uint32(end-next)/uint32(len(group))-1)
		next, runs = end, runs+nonzero
		w = w.put(buf, k, 4).putLowBits(buf, gaps, k).putUnary(buf, gaps, k)
	}
	return buf[:w.at+int(w.n+7)/8], runs
}

// toGaps packs the gaps of indices, the first of which is counted from next.
func toGaps(gaps []uint64, indices []uint16, next uint64) {
	for i := range gaps {
		if len(indices) < 4 {
			gaps[i] = 0
			for lane, index := range indices {
				gaps[i] |= (uint64(index) - next) << (16 * lane)
				next = uint64(index) + 1
			}
			return
		}
		quad := uint64(indices[0]) | uint64(indices[1])<<16 | uint64(indices[2])<<32 | uint64(indices[3])<<48
		gaps[i] = quad - (quad+ones)<<16 - next // indices ascend, so no lane borrows
		next, indices = quad>>48+1, indices[4:]
	}
}

// riceParameter returns the cheaper of the two parameters around the mean gap,
// and how many gaps are not zero.
func riceParameter(gaps []uint64, mean uint32) (k uint64, nonzero int) {
	k = uint64(max(bits.Len32(mean), 2)-2) & 15
	const tops, rest = 0x8000 * ones, 0x7fff * ones
	high := uint64(0xffff) >> k * ones
	var saved, flags uint64 // saved counts the zeros that k+1 would save
	for _, g := range gaps {
		saved += (g>>k&high + ones) >> 1 & rest
		flags += (g&rest + rest | g) & tops >> 15
	}
	if saved*ones>>48 > uint64(4*len(gaps)) {
		k++
	}
	return min(k, maxRiceK), int(flags * ones >> 48)
}

// bitWriter is passed by value, which keeps its fields in registers.
type bitWriter struct {
	at      int
	pending uint64
	n       uint64 // bits in pending; below 8 between calls
}

// put writes the n lowest bits of v to buf. n is at most 56.
func (w bitWriter) put(buf []byte, v, n uint64) bitWriter {
	w.pending |= v << (w.n & 63)
	w.n += n
	binary.LittleEndian.PutUint64(buf[w.at:], w.pending)
	w.at += int(w.n >> 3)
	w.pending >>= w.n & 56
	w.n &= 7
	return w
}

func (w bitWriter) putLowBits(buf []byte, gaps []uint64, k uint64) bitWriter {
	// Multiplying stands in for shifts by k, which are slow before x86's BMI2.
	unit := uint64(1) << (k & 15)
	low := (unit - 1) * 0x1_0000_0001
	for _, g := range gaps {
		pairs := g&low | (g>>16&low)*unit
		w = w.put(buf, pairs&0xffff_ffff|(pairs>>32)*unit*unit, 4*k)
	}
	return w
}

func (w bitWriter) putUnary(buf []byte, gaps []uint64, k uint64) bitWriter {
	high := uint64(0xffff) >> (k & 15) * ones
	for _, g := range gaps {
		zeros := g >> (k & 15) & high
		at := zeros*ones + 0x0003_0002_0001_0000 // where each of the four ones falls
		if n := at>>48 + 1; n <= 56 {
			w = w.put(buf, 1<<(at&63)|1<<(at>>16&63)|1<<(at>>32&63)|1<<(at>>48&63), n)
		} else {
			w = w.putLongUnary(buf, zeros)
		}
	}
	return w
}

func (w bitWriter) putLongUnary(buf []byte, quad uint64) bitWriter {
	for range 4 {
		zeros := quad & 0xffff
		for ; zeros >= 56; zeros -= 56 {
			w = w.put(buf, 0, 56)
		}
		w, quad = w.put(buf, 1<<zeros, zeros+1), quad>>16
	}
	return w
}

func decodeRice(indices []uint16, data []byte, blockLen int) error {
	next := 0
	for at := 0; len(indices) > 0; { // at counts bits
		group := indices[:min(4*groupQuads, len(indices))]
		indices = indices[len(group):]
		k := int(peek(data, at) & 15)
		if k > maxRiceK {
			return errRiceParameter
		}
		lowAt, mask := at+4, uint64(1)<<k-1
		at = lowAt + (len(group)+3)&^3*k

		var low uint64
		wordAt, word := at, peek(data, at)
		for i := range group {
			if i&3 == 0 {
				low, lowAt = peek(data, lowAt), lowAt+4*k
			}
			for word == 0 {
				if wordAt += 56; wordAt >= 8*len(data) {
					return errTruncated
				}
				word = peek(data, wordAt)
			}
			one := wordAt + bits.TrailingZeros64(word)
			next += (one-at)<<k | int(low&mask)
			group[i] = uint16(next)
			next, at, word, low = next+1, one+1, word&(word-1), low>>k
		}
		if next > blockLen {
			return indexRangeError(next-1, blockLen)
		}
	}
	return nil
}

// peek returns 56 bits from bit position at, with zeros past the end.
func peek(data []byte, at int) uint64 {
	var word uint64
	if tail := data[min(at>>3, len(data)):]; len(tail) >= 8 {
		word = binary.LittleEndian.Uint64(tail)
	} else {
		for i, b := range tail {
			word |= uint64(b) << (8 * i)
		}
	}
	return word >> (at & 7) & (1<<56 - 1)
}
