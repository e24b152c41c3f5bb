package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// pieceLen is the most bytes of a message about rows in one row of a packet.
const pieceLen = 1 << 20

// rowStream is a conversation with one shard about its tables. It belongs to one goroutine at a time.
type rowStream struct {
	ticket Ticket
	shard  int
	client *arrowio.Client
	worker *sparkjob.Identity // nil for the job's owner

	pushes    uint64
	positions []uint64 // by table; see [keyed.Request]

	stream *arrowio.Stream // nil until it is needed, and after an error
	cancel context.CancelCauseFunc
}

// call sends a packet, and passes on those of the answer. Each must come within the job's timeout. The stream ends with ctx.
func (s *rowStream) call(ctx context.Context, h keyed.Header, data []byte, hear func([]byte) error) (answer keyed.Answer, err error) {
	opening := s.stream == nil
	if opening {
		ctx, s.cancel = context.WithCancelCause(ctx)
		h.Worker = s.worker
	}
	cancel, patience := s.cancel, s.ticket.Settings.Deadline()
	silence := time.AfterFunc(patience, func() { cancel(nil) })
	defer func() {
		if !silence.Stop() && err != nil {
			err = arrowio.Errorf(arrowio.Timeout, "the server has not answered for %v", patience)
		} else if errors.Is(err, io.EOF) {
			err = arrowio.Errorf(arrowio.Unavailable, "the server ended the stream")
		}
		if err != nil {
			s.close()
		}
	}()
	if opening {
		if s.stream, err = s.client.Exchange(ctx, sparkjob.Hello{Job: s.ticket.Job, Shard: s.shard, Rows: true}); err != nil {
			return answer, err
		}
	}
	_ = s.stream.Send(h, slices.Collect(slices.Chunk(data, pieceLen))) // Receive says why it has failed
	for answer.More = true; answer.More && err == nil; {
		var pieces [][]byte
		answer = keyed.Answer{}
		if pieces, err = s.stream.Receive(&answer, keyed.MaxMessage); err == nil {
			err = hear(slices.Concat(pieces...))
			silence.Reset(patience)
		}
	}
	return answer, err
}

// insist is call for what may be repeated, and has an answer of one packet.
func (s *rowStream) insist(ctx context.Context, h keyed.Header, data []byte) (reply []byte, answer keyed.Answer, err error) {
	err = retry(ctx, s.ticket.Settings.Deadline(), func() (err error) {
		answer, err = s.call(ctx, h, data, func(data []byte) error { reply = data; return nil })
		return err
	})
	return reply, answer, describeFailure(s.ticket.Servers[s.shard], err)
}

func (s *rowStream) close() {
	if s.stream = nil; s.cancel != nil {
		s.cancel(nil)
	}
}

// Rows is a worker's way to the rows of the job's tables. It belongs to one goroutine.
type Rows struct {
	// Tables are those of [sparkjob.Settings.RowTables].
	Tables  []sparkjob.KeyedTable
	worker  *Worker
	streams []*rowStream
}

// Rows must be closed.
func (w *Worker) Rows() (*Rows, error) {
	r := &Rows{Tables: w.ticket.Settings.RowTables(w.layout), worker: w}
	for shard := range w.links {
		client, err := w.ticket.dial(shard)
		if err != nil {
			r.Close()
			return nil, err
		}
		r.streams = append(r.streams, &rowStream{ticket: w.ticket, shard: shard, client: client, worker: &w.id, positions: make([]uint64, len(r.Tables))})
	}
	return r, nil
}

// Close ends the connections.
func (r *Rows) Close() {
	for _, s := range r.streams {
		s.close()
		s.client.Close()
	}
}

// Exchange takes a request for each table, and returns once all shards hold what it pushes. It waits for one
// that is out of reach, up to the job's timeout. The rows of a lone or an unpruned job always travel exactly.
func (r *Rows) Exchange(ctx context.Context, requests []keyed.Request, exact bool) ([]keyed.Reply, error) {
	w, s := r.worker, r.worker.ticket.Settings
	exact = exact || s.Lone || s.Unpruned()
	parts, replies := keyed.Split(r.Tables, requests, s.Shards), make([][]keyed.Reply, s.Shards)
	err := w.ticket.eachServer(ctx, func(_ context.Context, shard int) error {
		h, stream, part := keyed.Header{Op: keyed.OpExchange, Exact: exact}, r.streams[shard], parts[shard]
		for i := range part {
			part[i].Position = stream.positions[i]
		}
		if keyed.Pushes(part) {
			stream.pushes++
			h.Seq = stream.pushes
		} else if len(r.Tables) == len(s.Keyed) && !slices.ContainsFunc(part, func(r keyed.Request) bool { return len(r.Wanted) > 0 }) {
			replies[shard] = make([]keyed.Reply, len(part))
			return nil // a table with a size always hears how far it has decayed
		}
		message, err := keyed.EncodeRequests(r.Tables, part, exact)
		if err != nil {
			return err
		}
		reply, _, err := stream.insist(ctx, h, message) // the stream outlives the group
		if err != nil {
			return err
		}
		w.rowBytes.Add(int64(len(message) + len(reply)))
		replies[shard], err = keyed.DecodeReplies(r.Tables, part, reply, exact)
		for i := range replies[shard] {
			stream.positions[i] = replies[shard][i].Position
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	w.gate.done.Add(1)
	for _, open := range w.gate.opened {
		select {
		case open <- struct{}{}:
		default:
		}
	}
	return keyed.Join(r.Tables, requests, parts, replies), nil
}

// rowGate holds a worker's reports back until the shards have the rows of the steps that they count.
// Otherwise a retry, or a job that resumes, would pass over samples whose rows were lost.
type rowGate struct {
	needed, done atomic.Int64    // exchanges of rows
	opened       []chan struct{} // by shard
}

// AfterRows has all that the worker sends from now on wait until so many calls of [Rows.Exchange] have succeeded.
func (w *Worker) AfterRows(exchanges int64) { w.gate.needed.Store(exchanges) }

// pass reports false if ctx ends first.
func (g *rowGate) pass(ctx context.Context, shard int) bool {
	for needed := g.needed.Load(); g.done.Load() < needed; {
		select {
		case <-g.opened[shard]:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
