package arrowio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// tape records messages and plays them back.
type tape []*flight.FlightData

func (t *tape) Send(m *flight.FlightData) error {
	*t = append(*t, &flight.FlightData{FlightDescriptor: m.FlightDescriptor, DataHeader: bytes.Clone(m.DataHeader), DataBody: bytes.Clone(m.DataBody), AppMetadata: m.AppMetadata})
	return nil
}

func (t *tape) Recv() (*flight.FlightData, error) {
	if len(*t) == 0 {
		return nil, io.EOF
	}
	m := (*t)[0]
	*t = (*t)[1:]
	return m, nil
}

func recorded(t testing.TB, rows ...[]byte) tape {
	var out tape
	if err := newStream(&out, nil).Send(7, rows); err != nil {
		t.Fatal(err)
	}
	return out
}

func recordedAs(t testing.TB, kind arrow.DataType, rows string, options ...ipc.Option) tape {
	column, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader(rows))
	if err != nil {
		t.Fatal(err)
	}
	var out tape
	schema := arrow.NewSchema([]arrow.Field{{Name: "c", Type: kind, Nullable: true}}, nil)
	if err := writeColumn(flight.NewRecordWriter(&out, append(options, ipc.WithSchema(schema))...), schema, column, []byte("7")); err != nil {
		t.Fatal(err)
	}
	return out
}

func TestPacketsOfAnySizeArriveWhole(t *testing.T) {
	big := bytes.Repeat([]byte("x"), batchSize-5)
	packets := [][][]byte{nil, {[]byte("a"), []byte("bc")}, nil, {big, big, []byte("tail"), big, big, big}}
	var wire tape
	stream := newStream(&wire, &wire)
	for i, rows := range packets {
		if err := stream.Send(i, rows); err != nil {
			t.Fatal(err)
		}
	}
	for _, m := range wire {
		if len(m.DataBody) > 2*batchSize {
			t.Fatalf("a message of %d bytes", len(m.DataBody))
		}
	}
	for i, want := range packets {
		var header int
		if rows, err := stream.Receive(&header, 8<<20); err != nil || header != i || !slices.EqualFunc(rows, want, bytes.Equal) {
			t.Fatalf("packet %d: header %d, %d rows, %v", i, header, len(rows), err)
		}
	}
	if _, err := stream.Receive(nil, 0); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}

func TestValuesMustBeExactlyAsManyAsExpected(t *testing.T) {
	values := make([]float32, valuesPerBatch+3)
	for i := range values {
		values[i] = float32(i)
	}
	for extra, want := range map[int]string{0: "", 1: "ended after", -1: "more than"} {
		var wire tape
		if err := newValueWriter(&wire).Write(values); err != nil {
			t.Fatal(err)
		}
		got := make([]float32, len(values)+extra)
		err := newValueReader(&wire).ReadAll(got[:5], nil, got[5:])
		if extra == 0 && (err != nil || !slices.Equal(got, values)) || extra != 0 && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("room for %d more: %v", extra, err)
		}
	}
}

func TestMalformedStreamsAreRefusedWithTheirCause(t *testing.T) {
	edited := func(edit func(batch *flight.FlightData)) tape {
		wire := recorded(t, []byte("abc"), []byte("defgh"))
		edit(wire[1])
		return wire
	}
	number := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }
	for want, wire := range map[string]tape{
		"malformed Arrow metadata": edited(func(m *flight.FlightData) { m.DataHeader = m.DataHeader[:20] }),
		"lies outside a body":      edited(func(m *flight.FlightData) { m.DataBody = m.DataBody[:9] }),
		"bad offsets":              edited(func(m *flight.FlightData) { m.DataBody[4] = 200 }),
		"declares 1099511627776":   edited(func(m *flight.FlightData) { m.DataHeader = bytes.ReplaceAll(m.DataHeader, number(2), number(1<<40)) }),
		"before a packet's header": edited(func(m *flight.FlightData) { m.AppMetadata = nil }),
		"bad JSON":                 edited(func(m *flight.FlightData) { m.AppMetadata = []byte("{") }),
		"a header of 5000 bytes":   edited(func(m *flight.FlightData) { m.AppMetadata = make([]byte, 5000) }),
		"one schema, then":         recorded(t, []byte("a"))[1:],
		"over the limit of 1000":   recorded(t, make([][]byte, 100)...),
		"column of type binary":    recordedAs(t, arrow.PrimitiveTypes.Int64, "[1]"),
		"has nulls":                recordedAs(t, arrow.BinaryTypes.Binary, "[null]"),
		"compressed":               recordedAs(t, arrow.BinaryTypes.Binary, `["YQ=="]`, ipc.WithZstd()),
	} {
		if _, err := newStream(nil, &wire).Receive(new(int), 1000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	doubles := recordedAs(t, arrow.PrimitiveTypes.Float64, "[1]")
	if err := newValueReader(&doubles).ReadAll(make([]float32, 1)); !Is(err, Invalid) {
		t.Errorf("float64 values: %v", err)
	}
}

func FuzzGuard(f *testing.F) {
	for _, wire := range []tape{recorded(f, []byte("abc"), []byte("de")), recordedAs(f, arrow.PrimitiveTypes.Float32, "[1, 2, 3]")} {
		f.Add(wire[0].DataHeader, wire[1].DataHeader, wire[1].DataBody)
	}
	f.Fuzz(func(t *testing.T, schema, header, body []byte) {
		wire := tape{{DataHeader: schema}, {DataHeader: header, DataBody: body, AppMetadata: []byte("1")}}
		again := slices.Clone(wire)
		rows, err := newStream(nil, &wire).Receive(new(int), 1<<20)
		if size := len(slices.Concat(rows...)); err == nil && size > len(body) {
			t.Fatalf("%d bytes of rows came from a body of %d", size, len(body))
		}
		if err := newValueReader(&again).ReadAll(make([]float32, 3)); err == nil && len(body) < 12 {
			t.Fatalf("3 values came from a body of %d bytes", len(body))
		}
	})
}
