package arrowio

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

const valuesPerBatch = 1 << 18

// ValueWriter sends a shard's values.
type ValueWriter struct {
	writer *flight.Writer
}

func newValueWriter(out sender) *ValueWriter {
	return &ValueWriter{flight.NewRecordWriter(out, ipc.WithSchema(valuesSchema))}
}

// Write sends the next values. It does not keep them.
func (w *ValueWriter) Write(values []float32) error {
	for chunk := range slices.Chunk(values, valuesPerBatch) {
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Float32Traits.CastToBytes(chunk))}
		data := array.NewData(arrow.PrimitiveTypes.Float32, len(chunk), buffers, nil, 0, 0)
		err := writeColumn(w.writer, valuesSchema, array.NewFloat32Data(data), nil)
		data.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

// ValueReader receives a shard's values.
type ValueReader struct {
	guard guard
}

func newValueReader(in receiver) *ValueReader {
	return &ValueReader{guard{in: in, column: floatColumn}}
}

// ReadAll fills parts in order. The stream must hold exactly that many values.
func (r *ValueReader) ReadAll(parts ...[]float32) error {
	want, got := 0, 0
	for _, part := range parts {
		want += len(part)
	}
	var part []float32
	for {
		batch, _, err := r.guard.next()
		if errors.Is(err, io.EOF) {
			if got < want {
				return Errorf(Invalid, "the stream ended after %d of %d values", got, want)
			}
			return nil
		}
		if err != nil {
			return err
		}
		if got += batch.rows; got > want {
			return Errorf(Invalid, "the stream holds more than the %d values expected", want)
		}
		for data := batch.data[:4*batch.rows]; len(data) > 0; {
			if len(part) == 0 {
				part, parts = parts[0], parts[1:]
			}
			n := min(len(part), len(data)/4)
			for i := range part[:n] {
				part[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
			}
			part, data = part[n:], data[4*n:]
		}
	}
}
