package control

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"os"
	"slices"
	"unsafe"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/keyed"
)

// serveRows carries out a worker's exchanges of rows, one at a time, until its socket ends.
// Python's core/keyed/link.py is at the other end.
//
// Each message is a uint64 of its bytes, and then arrays, each a uint64 of its bytes and then its values. All is
// little-endian. A request has one array, which is empty unless it is exact, and then eleven for each table. Its
// reply has an answer as JSON and, unless that is an error, seven for each table.
func serveRows(ctx context.Context, socket *os.File, w *agent.Worker, rank int) {
	defer socket.Close()
	rows, err := w.Rows()
	if err != nil {
		return
	}
	defer rows.Close()
	var received, out []byte
	for in := bufio.NewReader(socket); ; {
		var size uint64
		if binary.Read(in, binary.LittleEndian, &size) != nil {
			return
		}
		received = slices.Grow(received[:0], int(size))[:size]
		message := arrays(received)
		if _, err := io.ReadFull(in, message); err != nil {
			return
		}
		exact, requests := len(message.next()) > 0, make([]keyed.Request, len(rows.Tables))
		for i := range requests {
			requests[i] = message.request()
		}
		replies, err := rows.Exchange(ctx, requests, exact)
		text, _ := json.Marshal(answerOf(nil, explainDivergence(rank, err))) // it has only strings
		out = appendArray(append(out[:0], make([]byte, 8)...), text)
		for _, r := range replies {
			out = appendArray(appendArray(appendArray(appendArray(out, r.Versions), r.Counts), r.Squares), r.Values)
			news := []float32{r.Decayed, 0}
			if r.More {
				news[1] = 1
			}
			out = appendArray(appendArray(appendArray(out, r.Changed), r.Sent), news)
		}
		binary.LittleEndian.PutUint64(out, uint64(len(out)-8))
		if _, err := socket.Write(out); err != nil {
			return
		}
	}
}

type arrays []byte

func (a *arrays) next() []byte {
	size := binary.LittleEndian.Uint64(*a)
	array := (*a)[8:][:size]
	*a = (*a)[8+size:]
	return array
}

func nextOf[T uint32 | int64 | float32](a *arrays) []T {
	data := a.next()
	values := make([]T, len(data)/binary.Size(T(0)))
	copy(bytesOf(values), data)
	return values
}

func (a *arrays) request() (r keyed.Request) {
	r.Moved, r.Versions, r.Bases, r.Moves, r.Squares = nextOf[int64](a), a.next(), nextOf[float32](a), nextOf[float32](a), nextOf[float32](a)
	names := arrays(a.next()) // one array for each row that is new and has one, after its place
	for r.Names = make([][]byte, len(r.Moved)); len(names) > 0; {
		named := names.next()
		r.Names[binary.LittleEndian.Uint32(named)] = slices.Clip(named[4:])
	}
	r.Seen, r.Counts, r.Wanted, r.Held = nextOf[int64](a), nextOf[uint32](a), nextOf[int64](a), a.next()
	news := nextOf[float32](a)
	r.Decay, r.Follow, r.Last = news[0], news[1] != 0, news[2] != 0
	return r
}

func appendArray[T uint8 | uint32 | int64 | float32](out []byte, values []T) []byte {
	data := bytesOf(values)
	return append(binary.LittleEndian.AppendUint64(out, uint64(len(data))), data...)
}

// bytesOf is for machines that are little-endian, as all are on which Python shares its weights with an agent.
func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}
