package arrowio

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow/go/v17/arrow/flight"
	flatbuffers "github.com/google/flatbuffers/go"
)

// Field slots and enumerations of Arrow's Message.fbs and Schema.fbs.
const (
	messageHeaderType, messageHeader                  = 1, 2
	schemaEndianness, schemaFields                    = 0, 1
	fieldTypeType, fieldType, fieldDictionary         = 2, 3, 4
	batchLength, batchNodes, batchBuffers, batchCodec = 0, 1, 2, 3
	floatPrecision                                    = 0

	headerSchema, headerRecordBatch = 1, 3
	typeFloatingPoint, typeBinary   = 3, 4
	precisionSingle                 = 1
)

// column is the type of a stream's only column.
type column struct {
	name    string
	typeID  byte
	buffers int // validity, offsets if any, data
}

var (
	binaryColumn = column{"binary", typeBinary, 3}
	floatColumn  = column{"float32", typeFloatingPoint, 2}
)

// guard reads a stream of one column. It allocates nothing on a peer's say-so:
// every length is checked against the bytes that really came.
type guard struct {
	in        receiver
	first     *flight.FlightData // already taken from in
	column    column
	sawSchema bool
}

// batch points into a message's body.
type batch struct {
	rows          int
	offsets, data []byte
}

// next returns the next message's batch, which is empty if it carries none, and its metadata.
func (g *guard) next() (batch, []byte, error) {
	message := g.first
	if g.first = nil; message == nil {
		var err error
		if message, err = g.in.Recv(); err != nil {
			return batch{}, nil, fromStatus(err)
		}
	}
	if len(message.DataHeader) == 0 {
		return batch{}, message.AppMetadata, nil
	}
	isSchema := !g.sawSchema
	b, err := g.check(message.DataHeader, message.DataBody)
	if isSchema {
		return b, nil, err // Arrow's Go writer repeats the first batch's metadata here
	}
	return b, message.AppMetadata, err
}

func (g *guard) check(header, body []byte) (_ batch, err error) {
	// FlatBuffers has no verifier in Go. Its accessors index a slice, so a bad
	// offset can only panic.
	defer func() {
		if recover() != nil {
			err = Errorf(Invalid, "malformed Arrow metadata")
		}
	}()
	header = slices.Clip(header)
	message := table{&flatbuffers.Table{Bytes: header, Pos: flatbuffers.GetUOffsetT(header)}}
	switch kind := message.GetByteSlot(slot(messageHeaderType), 0); {
	case kind == headerSchema && !g.sawSchema:
		g.sawSchema = true
		return batch{}, g.checkSchema(message.child(messageHeader))
	case kind == headerRecordBatch && g.sawSchema:
		return g.checkBatch(message.child(messageHeader), body)
	default:
		return batch{}, Errorf(Invalid, "unexpected Arrow message of type %d: a stream is one schema, then record batches", kind)
	}
}

func (g *guard) checkSchema(schema table) error {
	at, n := schema.vector(schemaFields)
	if n == 1 && schema.GetInt16Slot(slot(schemaEndianness), 0) == 0 {
		field := schema.follow(at)
		ok := field.GetByteSlot(slot(fieldTypeType), 0) == g.column.typeID && !field.has(fieldDictionary)
		if ok && (g.column != floatColumn || field.child(fieldType).GetInt16Slot(slot(floatPrecision), 0) == precisionSingle) {
			return nil
		}
	}
	return Errorf(Invalid, "the Arrow schema must be one little-endian column of type %s", g.column.name)
}

func (g *guard) checkBatch(t table, body []byte) (batch, error) {
	rows := t.GetInt64Slot(slot(batchLength), 0)
	node, nodes := t.vector(batchNodes)
	buffer, buffers := t.vector(batchBuffers)
	switch {
	case t.has(batchCodec):
		return batch{}, Errorf(Invalid, "compressed Arrow batches are not accepted")
	case nodes != 1 || buffers != g.column.buffers || t.GetInt64(node) != rows:
		return batch{}, Errorf(Invalid, "the Arrow batch is not one column of type %s", g.column.name)
	case t.GetInt64(node+8) != 0:
		return batch{}, Errorf(Invalid, "the Arrow batch has nulls")
	}
	var parts [3][]byte
	for i := range buffers {
		at := buffer + flatbuffers.UOffsetT(16*i)
		offset, length := uint64(t.GetInt64(at)), uint64(t.GetInt64(at+8))
		if offset > uint64(len(body)) || length > uint64(len(body))-offset {
			return batch{}, Errorf(Invalid, "an Arrow buffer of %d bytes at %d lies outside a body of %d", length, offset, len(body))
		}
		parts[i] = body[offset : offset+length]
	}
	b := batch{rows: int(rows), data: parts[buffers-1]}
	room := len(b.data) / 4
	if g.column == binaryColumn {
		b.offsets = parts[1]
		room = max(0, len(b.offsets)/4-1)
	}
	if rows < 0 || rows > int64(room) {
		return batch{}, Errorf(Invalid, "the Arrow batch declares %d rows but has room for %d", rows, room)
	}
	return b, nil
}

// appendRows appends a binary column's rows. Arrow itself checks only the outer offsets.
func (b batch) appendRows(rows [][]byte) ([][]byte, error) {
	for i := range b.rows {
		from, to := binary.LittleEndian.Uint32(b.offsets[4*i:]), binary.LittleEndian.Uint32(b.offsets[4*i+4:])
		if from > to || int(to) > len(b.data) {
			return nil, Errorf(Invalid, "row %d has the bad offsets %d to %d in %d bytes", i, from, to, len(b.data))
		}
		rows = append(rows, b.data[from:to:to])
	}
	return rows, nil
}

type table struct{ *flatbuffers.Table }

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t table) has(field int) bool { return t.Offset(slot(field)) != 0 }

func (t table) follow(at flatbuffers.UOffsetT) table {
	return table{&flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(at)}}
}

func (t table) child(field int) table {
	return t.follow(t.Pos + flatbuffers.UOffsetT(t.Offset(slot(field))))
}

func (t table) vector(field int) (first flatbuffers.UOffsetT, n int) {
	at := flatbuffers.UOffsetT(t.Offset(slot(field)))
	if at == 0 {
		return 0, 0
	}
	return t.Vector(at), t.VectorLen(at)
}
