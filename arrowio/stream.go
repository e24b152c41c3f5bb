// Package arrowio carries Sparsewire's messages over Arrow Flight. It is the only
// package that knows Arrow or gRPC, and it knows nothing of jobs: commands and
// headers are JSON that it passes on.
//
// There are two schemas, each of one column without nulls:
//
//	blocks: binary     an exchange; each row is a run of encoded blocks
//	values: float32    a shard's values, read or written whole
//
// A packet is the unit of an exchange: rows, and a JSON header. It travels as
// record batches of about 64 KiB, or of one row. The header is the app_metadata of the last, and
// so also marks the end; a packet without rows is a metadata-only message.
//
// Arrow's writer produces every message, but Arrow's reader never sees a peer's
// bytes: a few hundred malformed ones can make it exhaust memory. The guard in
// this package checks each message against its fixed schema and takes the
// column's buffers from it in place.
//
// One goroutine may send on a [Stream] while another receives. A [Server] and a
// [Client] are safe for concurrent use.
package arrowio

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

const (
	// maxMessageSize bounds one gRPC message to a server.
	maxMessageSize = 4 << 20
	// maxDocumentSize bounds one from a server, and the command of a DoPut. Both may list every tensor and every epoch.
	maxDocumentSize = 128 << 20
	// maxHeaderSize bounds a packet's header.
	maxHeaderSize = 4 << 10

	// batchSize is small because a server holds a few batches for each worker.
	batchSize = 64 << 10
	// rowOverhead is charged against a packet's limit for each row, so that empty
	// rows cannot be sent without end.
	rowOverhead = 24
)

var (
	blocksSchema = arrow.NewSchema([]arrow.Field{{Name: "blocks", Type: arrow.BinaryTypes.Binary}}, nil)
	valuesSchema = arrow.NewSchema([]arrow.Field{{Name: "values", Type: arrow.PrimitiveTypes.Float32}}, nil)
)

type (
	sender interface {
		Send(*flight.FlightData) error
	}
	receiver interface {
		Recv() (*flight.FlightData, error)
	}
)

// Stream is one end of an exchange.
type Stream struct {
	writer *flight.Writer
	guard  guard
}

func newStream(out sender, in receiver) *Stream {
	return &Stream{
		writer: flight.NewRecordWriter(out, ipc.WithSchema(blocksSchema)),
		guard:  guard{in: in, column: binaryColumn},
	}
}

// Send writes a packet. It does not keep rows. If it returns [io.EOF], the peer
// has ended the stream, and Receive says why.
func (s *Stream) Send(header any, rows [][]byte) error {
	metadata, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		return fromStatus(s.writer.WriteMetadata(metadata))
	}
	for {
		n, size := 1, len(rows[0])
		for ; n < len(rows) && size+len(rows[n]) <= batchSize; n++ {
			size += len(rows[n])
		}
		if n == len(rows) {
			return s.sendBatch(rows, size, metadata)
		}
		if err := s.sendBatch(rows[:n], size, nil); err != nil {
			return err
		}
		rows = rows[n:]
	}
}

func (s *Stream) sendBatch(rows [][]byte, size int, metadata []byte) error {
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	defer builder.Release()
	builder.ReserveData(size)
	builder.AppendValues(rows, nil)
	return writeColumn(s.writer, blocksSchema, builder.NewArray(), metadata)
}

func writeColumn(w *flight.Writer, schema *arrow.Schema, column arrow.Array, metadata []byte) error {
	defer column.Release()
	record := array.NewRecord(schema, []arrow.Array{column}, int64(column.Len()))
	defer record.Release()
	return fromStatus(w.WriteWithAppMetadata(record, metadata))
}

// Await returns when the next packet has begun to arrive.
func (s *Stream) Await() (err error) {
	for s.guard.first == nil || len(s.guard.first.DataHeader)+len(s.guard.first.AppMetadata) == 0 {
		if s.guard.first, err = s.guard.in.Recv(); err != nil {
			return fromStatus(err)
		}
	}
	return nil
}

// Receive reads a packet whose rows hold at most limit bytes, and decodes its
// header. It returns [io.EOF] if the peer has ended the stream in good order.
func (s *Stream) Receive(header any, limit int) (rows [][]byte, err error) {
	for size := 0; ; {
		batch, metadata, err := s.guard.next()
		if errors.Is(err, io.EOF) && len(rows) > 0 {
			return nil, Errorf(Invalid, "the stream ended before a packet's header")
		}
		if err != nil {
			return nil, err
		}
		if size += len(batch.data) + rowOverhead*batch.rows; size > limit {
			return nil, Errorf(TooLarge, "a packet is over the limit of %d bytes for this model", limit)
		}
		if rows, err = batch.appendRows(rows); err != nil {
			return nil, err
		}
		if len(metadata) > maxHeaderSize {
			return nil, Errorf(TooLarge, "a header of %d bytes is over the limit of %d", len(metadata), maxHeaderSize)
		}
		if len(metadata) > 0 {
			return rows, Unmarshal(metadata, header)
		}
	}
}

// Unmarshal decodes a peer's JSON. Its error is of kind [Invalid].
func Unmarshal(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		return Errorf(Invalid, "bad JSON message: %v", err)
	}
	return nil
}
