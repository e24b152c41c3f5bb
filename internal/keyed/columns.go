package keyed

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/sparsewire/sparsewire/sparse"
)

// A message is a list of columns, each a packed string of bytes. This file has the kinds of column.

var errMessage = errors.New("the message about rows is malformed or too large")

// A magnitude travels as one byte, in quarters of an octave. Byte 0 is 0, and unitCode is 1.
const unitCode = 176

var magnitudes = func() (all [256]float32) {
	for code := 1; code < len(all); code++ {
		all[code] = float32(math.Exp2(float64(code-unitCode) / 4))
	}
	return all
}()

// codeOf rounds to the nearest. It reads the logarithm off the bits, which takes a fifth of the time.
func codeOf(magnitude float64) byte {
	bits := math.Float64bits(magnitude)
	code := 4*(int(bits>>52)-1023) + unitCode
	for _, half := range halves {
		code += int((half - bits&(1<<52-1)) >> 63)
	}
	return byte(max(0, min(255, code)))
}

// halves are the fractions, as in a float64, that lie between the codes of an octave.
var halves = func() (all [4]uint64) {
	for i := range all {
		all[i] = math.Float64bits(math.Exp2((float64(i)+0.5)/4)) & (1<<52 - 1)
	}
	return all
}()

func appendNumbers[T any](b []byte, values []T, number func(T) uint64) []byte {
	column := make([]byte, 0, 2*len(values))
	for _, value := range values {
		column = binary.AppendUvarint(column, number(value))
	}
	return sparse.AppendPacked(b, column)
}

// appendKeys costs least if they ascend.
func appendKeys(b []byte, keys []int64) []byte {
	var before int64
	return appendNumbers(binary.AppendUvarint(b, uint64(len(keys))), keys, func(key int64) (gap uint64) {
		gap, before = uint64(key-before), key
		return gap
	})
}

// appendNews writes what a request or a reply says of a table with a size, beside its rows.
func appendNews(b []byte, decay float32, position uint64, flag bool) []byte {
	if b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(math.Float32bits(decay))), position); flag {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendCounts(b []byte, counts []uint32) []byte {
	return appendNumbers(b, counts, func(n uint32) uint64 { return uint64(n) })
}

// A float32 of this size holds only whole numbers, so adding it rounds.
const rounder = 3 << 22

// appendRows writes rows with their sums of squares, and leaves in the values what was sent. Unless they are
// exact, each row is rounded to multiples of a step, which follows from its root mean square.
func appendRows(b []byte, values, squares []float32, exact bool, stepOf func(row int, size float64) float64) []byte {
	if exact {
		return appendFloats(sparse.AppendPacked(b, appendFloats(nil, squares)), values)
	}
	roots, steps, levels := make([]byte, len(squares)), make([]byte, len(squares)), make([]byte, len(values))
	for i, square := range squares {
		width := len(values) / len(squares)
		row := values[i*width:][:width]
		// A narrow row has too few values for their errors to even out, and costs little anyway.
		step, largest := stepOf(i, rootMeanSquare(row))*min(1, float64(width)/16), uint32(0)
		for _, x := range row {
			largest = max(largest, math.Float32bits(x)&^(1<<31))
		}
		roots[i], steps[i] = codeOf(math.Sqrt(float64(square))), codeOf(max(step, float64(math.Float32frombits(largest))/100))
		unit, own := magnitudes[steps[i]], levels[i*width:][:len(row)]
		inverse := 1 / max(unit, 1e-30)
		for j, x := range row {
			level := int8(max(-127, min(127, int64(float32(x*inverse+rounder))-rounder)))
			own[j], row[j] = zigzag8(level), float32(level)*unit
		}
	}
	return sparse.AppendPacked(sparse.AppendPacked(sparse.AppendPacked(b, roots), steps), levels)
}

func sumOfSquares(row []float32) (sum float64) {
	for _, x := range row {
		sum += float64(x) * float64(x)
	}
	return sum
}

func rootMeanSquare(row []float32) float64 { return math.Sqrt(sumOfSquares(row) / float64(len(row))) }

func zigzag8(x int8) byte { return byte(x<<1 ^ x>>7) }

// columns reads a message. After an error it returns zeros.
type columns struct {
	data []byte
	err  error
	room int // the values that the rest may still decode to
}

// claim returns n, if the message may hold so many rows of a width.
func (c *columns) claim(n uint64, width int) int {
	if c.err != nil || n > uint64(c.room/(width+8)) {
		c.err = errMessage
		return 0
	}
	c.room -= int(n) * (width + 8)
	return int(n)
}

func (c *columns) packed(limit int) (column []byte) {
	if c.err == nil {
		column, c.data, c.err = sparse.CutPacked(c.data, limit)
	}
	return column
}

func (c *columns) bytes(n int) []byte {
	if column := c.packed(n); len(column) == n {
		return column
	}
	c.err = errMessage
	return make([]byte, n)
}

func (c *columns) raw(n int) []byte {
	if c.err != nil || n > len(c.data) {
		c.err = errMessage
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func readNumbers[T any](c *columns, n int, value func(uint64) T) []T {
	column, values := c.packed(n*binary.MaxVarintLen64), make([]T, n)
	for i := range values {
		number, size := binary.Uvarint(column)
		if size <= 0 {
			c.err = errMessage
			break
		}
		values[i], column = value(number), column[size:]
	}
	return values
}

func (c *columns) number() uint64 {
	n, size := binary.Uvarint(c.data)
	if size <= 0 {
		c.err = errMessage
	}
	c.raw(max(0, size))
	return n
}

// news reads what [appendNews] wrote.
func (c *columns) news() (decay float32, position uint64, flag bool) {
	if decay = math.Float32frombits(uint32(c.number())); !(decay >= 0 && decay <= sparse.MaxMagnitude) {
		c.err = errMessage
	}
	return decay, c.number(), c.number() != 0
}

func (c *columns) keys(width int) []int64 {
	n := c.number()
	var key int64
	return readNumbers(c, c.claim(n, width), func(gap uint64) int64 { key += int64(gap); return key })
}

func (c *columns) counts(n int) []uint32 {
	return readNumbers(c, n, func(count uint64) uint32 { return uint32(count) })
}

func (c *columns) rows(n, width int, exact bool) (values, squares []float32) {
	values, squares = make([]float32, n*width), make([]float32, n)
	if exact {
		if packed, data := c.bytes(4*n), c.raw(4*n*width); c.err == nil {
			readFloats(squares, packed)
			readFloats(values, data)
		}
		return values, squares
	}
	roots, steps, levels := c.bytes(n), c.bytes(n), c.bytes(n*width)
	for i, root := range roots {
		squares[i] = magnitudes[root] * magnitudes[root]
		row, unit := values[i*width:][:width], magnitudes[steps[i]]
		for j, level := range levels[i*width:][:width] {
			row[j] = float32(int8(level>>1)^-int8(level&1)) * unit
		}
	}
	return values, squares
}

func (c *columns) end() error {
	if c.err == nil && len(c.data) > 0 {
		return errMessage
	}
	return c.err
}
