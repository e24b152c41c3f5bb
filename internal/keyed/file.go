package keyed

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

const (
	magic, fileVersion = "SWROWS", 1
	blockRows          = 64
	blockHead, rowHead = 16, 20
	// MaxNameLen bounds the bytes of an id that is text.
	MaxNameLen = math.MaxUint16
)

var le = binary.LittleEndian

// Row is one row of a file. One that is read is valid until the next.
type Row struct {
	Table   int
	Key     int64
	Squares float32
	Pushes  uint32
	Idle    uint16
	Values  []float32
	// Name is the id, if that is text, after one byte of any value. It is empty for a number.
	Name []byte
}

// Writer writes a file of rows, in one pass. Python's core/keyed/table_file.py reads and writes the same:
//
//	file     "SWROWS", version u16; blocks; 16 zeros; index; trailer
//	block    rows u32, table u32, width u32, bytes of names u32; its rows, at most 64; their names
//	row      key i64, squares f32, pushes u32, idle u16, bytes of its name u16, values f32 each
//	index    for each block: the hash of its first key u64, its offset u64
//	trailer  blocks u64, rows u64, whether any has a name u32, CRC-32 of all before u32
//
// All is little-endian. In a file of one table in the order of its hashes, the index finds any row with one read.
type Writer struct {
	out          *bufio.Writer
	sum          hash.Hash32
	offset, rows uint64
	named        uint32
	index        []byte

	table, width, count int // of the open block
	records, text       []byte
}

// NewWriter must be closed.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, 64<<10), sum: crc32.NewIEEE()}
	_ = w.write(le.AppendUint16([]byte(magic), fileVersion)) // into the buffer
	return w
}

func (w *Writer) write(parts ...[]byte) (err error) {
	for _, part := range parts {
		w.offset += uint64(len(part))
		_, _ = w.sum.Write(part)
		_, err = w.out.Write(part) // an error stays
	}
	return err
}

// Add does not keep the row.
func (w *Writer) Add(r Row) (err error) {
	if w.count == blockRows || w.count > 0 && r.Table != w.table {
		err = w.endBlock()
	}
	if w.count == 0 {
		w.table, w.width, w.index = r.Table, len(r.Values), le.AppendUint64(le.AppendUint64(w.index, Hash(r.Key)), w.offset)
	}
	w.records = le.AppendUint32(le.AppendUint32(le.AppendUint64(w.records, uint64(r.Key)), math.Float32bits(r.Squares)), r.Pushes)
	w.records = appendFloats(le.AppendUint16(le.AppendUint16(w.records, r.Idle), uint16(len(r.Name))), r.Values)
	w.text, w.count, w.rows, w.named = append(w.text, r.Name...), w.count+1, w.rows+1, max(w.named, uint32(min(1, len(r.Name))))
	return err
}

func (w *Writer) endBlock() error {
	head, _ := binary.Append(nil, le, []uint32{uint32(w.count), uint32(w.table), uint32(w.width), uint32(len(w.text))})
	err := w.write(head, w.records, w.text)
	w.count, w.records, w.text = 0, w.records[:0], w.text[:0]
	return err
}

// Close ends the file.
func (w *Writer) Close() error {
	if w.count > 0 {
		_ = w.endBlock()
	}
	_ = w.write(make([]byte, blockHead), w.index, le.AppendUint32(le.AppendUint64(le.AppendUint64(nil, uint64(len(w.index)/16)), w.rows), w.named))
	_ = w.write(le.AppendUint32(nil, w.sum.Sum32()))
	return w.out.Flush()
}

// Source calls a function with rows, until that fails.
type Source func(f func(Row) error) error

// Write writes a whole file.
func Write(out io.Writer, rows Source) error {
	w := NewWriter(out)
	if err := rows(w.Add); err != nil {
		return err
	}
	return w.Close()
}

// ErrDamaged reports a file of rows that fails a check.
var ErrDamaged = errors.New("the file of rows is damaged or cut short")

// Read calls f with each row of a file. It knows only at the end whether that is whole.
func Read(file io.Reader, f func(Row) error) error {
	sum := crc32.NewIEEE()
	in := io.TeeReader(bufio.NewReaderSize(file, 64<<10), sum)
	var data []byte
	next := func(n int) error {
		data = slices.Grow(data[:0], n)[:n]
		_, err := io.ReadFull(in, data)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return ErrDamaged
		}
		return err
	}
	switch err := next(len(magic) + 2); {
	case err != nil:
		return err
	case string(data[:len(magic)]) != magic:
		return ErrDamaged
	case le.Uint16(data[len(magic):]) > fileVersion:
		return fmt.Errorf("the file of rows has format %d, so it was written by a newer Sparsewire: upgrade this one", le.Uint16(data[len(magic):]))
	}
	for blocks := 0; ; blocks++ {
		if err := next(blockHead); err != nil {
			return err
		}
		rows, table, width, text := int(le.Uint32(data)), int(le.Uint32(data[4:])), int(le.Uint32(data[8:])), int(le.Uint32(data[12:]))
		if rows == 0 {
			err := next(16*blocks + 20)
			if want := sum.Sum32(); err == nil {
				if err = next(4); err == nil && le.Uint32(data) != want {
					err = ErrDamaged
				}
			}
			return err
		}
		if rows > blockRows || width > sparse.MaxBlockLen || text > rows*MaxNameLen {
			return ErrDamaged
		}
		if err := next(rows*(rowHead+4*width) + text); err != nil {
			return err
		}
		if err := readBlock(data[:len(data)-text], data[len(data)-text:], Row{Table: table, Values: make([]float32, width)}, f); err != nil {
			return err
		}
	}
}

func readBlock(records, text []byte, r Row, f func(Row) error) error {
	for record := range slices.Chunk(records, rowHead+4*len(r.Values)) {
		r.Key, r.Squares, r.Pushes, r.Idle = int64(le.Uint64(record)), math.Float32frombits(le.Uint32(record[8:])), le.Uint32(record[12:]), le.Uint16(record[16:])
		n := int(le.Uint16(record[18:]))
		if n > len(text) {
			return ErrDamaged
		}
		r.Name, text = text[:n], text[n:]
		readFloats(r.Values, record[rowHead:])
		if err := f(r); err != nil {
			return err
		}
	}
	return nil
}

func appendFloats(b []byte, values []float32) []byte {
	for _, x := range values {
		b = le.AppendUint32(b, math.Float32bits(x))
	}
	return b
}

func readFloats(values []float32, b []byte) {
	for i := range values {
		values[i] = math.Float32frombits(le.Uint32(b[4*i:]))
	}
}
