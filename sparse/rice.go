package sparse

import (
	"encoding/binary"
	"math/bits"
)

// Indices are Rice-coded as gaps: the number of positions skipped before each.
// Bits fill a byte from its lowest. Every group of riceGroup gaps opens with
// its own 4-bit parameter k, so the code follows changes of density within a
// block. A gap g is then g>>k zeros, a one, and the low k bits of g.
const riceGroup = 32

// encodeRice codes indices into buf, and counts their runs of consecutive positions.
func encodeRice(buf []byte, indices []uint16) (out []byte, runs int) {
	// A gap costs at most 18 bits on average, and put writes 8 bytes at a time.
	buf = resize(buf, 3*len(indices)+16)
	var w bitWriter
	var gaps [riceGroup]uint32
	next := uint32(0)
	for ; len(indices) > 0; indices = indices[min(riceGroup, len(indices)):] {
		group, start := gaps[:min(riceGroup, len(indices))], next
		for i := range group {
			group[i] = uint32(indices[i]) - next
			next = uint32(indices[i]) + 1
			runs += int(min(group[i], 1))
		}
		k := riceParameter(group, next-start-uint32(len(group)))
		w = w.put(buf, uint64(k), 4)
		for _, gap := range group {
			zeros := gap >> k
			for ; zeros > 32; zeros -= 32 {
				w = w.put(buf, 0, 32)
			}
			w = w.put(buf, uint64(gap&(1<<k-1)<<1|1)<<(zeros&63), zeros+1+k)
		}
	}
	return buf[:w.at+int(w.n+7)/8], runs
}

// riceParameter returns the cheaper of the two parameters around the mean gap.
func riceParameter(gaps []uint32, sum uint32) uint32 {
	k := uint32(max(bits.Len32(sum/uint32(len(gaps))), 2)-2) & 15
	var saved uint32 // zeros that k+1 would save
	for _, gap := range gaps {
		saved += (gap>>k + 1) >> 1
	}
	if saved > uint32(len(gaps)) {
		k++
	}
	return k & 15
}

// bitWriter is passed by value, which keeps its fields in registers.
type bitWriter struct {
	at      int
	pending uint64
	n       uint32 // bits in pending; below 8 between calls
}

// put writes the n lowest bits of v to buf. n is at most 56.
func (w bitWriter) put(buf []byte, v uint64, n uint32) bitWriter {
	w.pending |= v << (w.n & 63)
	w.n += n
	binary.LittleEndian.PutUint64(buf[w.at:], w.pending)
	w.at += int(w.n >> 3)
	w.pending >>= w.n & 56
	w.n &= 7
	return w
}

func decodeRice(indices []uint16, data []byte, blockLen int) error {
	at, end := 0, 8*len(data) // in bits
	next, k := 0, 0
	for i := range indices {
		if i%riceGroup == 0 {
			k = int(peek(data, at) & 15)
			at += 4
		}
		zeros := 0
		word := peek(data, at)
		for uint32(word) == 0 {
			if zeros, at = zeros+32, at+32; at > end {
				return errTruncated
			}
			word = peek(data, at)
		}
		n := bits.TrailingZeros64(word)
		next += (zeros+n)<<k | int(word>>(n+1))&(1<<k-1)
		at += n + 1 + k
		if next >= blockLen {
			return indexRangeError(next, blockLen)
		}
		indices[i] = uint16(next)
		next++
	}
	if at > end {
		return errTruncated
	}
	return nil
}

// peek returns at least 56 bits from bit position at, with zeros past the end.
func peek(data []byte, at int) uint64 {
	if at>>3+8 <= len(data) {
		return binary.LittleEndian.Uint64(data[at>>3:]) >> (at & 7)
	}
	var tail [8]byte
	copy(tail[:], data[min(at>>3, len(data)):])
	return binary.LittleEndian.Uint64(tail[:]) >> (at & 7)
}
