package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// pieceLen is the most bytes of a message about rows in one row of a packet.
const pieceLen = 1 << 20

// openRows takes up the job's tables, if it has any. Without a state folder they need one for their parts.
func (j *job) openRows(s *service) (err error) {
	if len(j.Settings.RowTables(j.Layout)) == 0 {
		return nil
	}
	o := keyed.Options{Dir: filepath.Join(s.StateDir, j.Job, "rows"), Logged: j.store != nil, Synced: j.store != nil && !s.Scratch}
	o.Shard, o.Links = j.Shard, s.Scratch
	o.Borrow = func(bytes int64) bool {
		return (s.RowMemory == 0 || j.rowBytes.Add(bytes) <= s.RowMemory) && j.budget.Borrow(bytes)
	}
	if !o.Logged {
		if o.Dir, err = os.MkdirTemp("", "sparsewire-rows-"); err != nil {
			return err
		}
	}
	j.rows, err = keyed.Open(j.Settings, j.Layout, o)
	return err
}

func (j *job) rowSquares() float64 {
	if j.rows == nil {
		return 0
	}
	return j.rows.Squares()
}

func (j *job) closeRows() {
	if j.rows != nil {
		if j.rows.Close(); !j.rows.Logged {
			_ = os.RemoveAll(j.rows.Dir) // a temporary folder
		}
	}
}

// serveRows answers each packet in turn. Any error ends the stream.
func (j *job) serveRows(call arrowio.Call, hello sparkjob.Hello, stream *arrowio.Stream) error {
	if j.rows == nil || hello.Shard != j.Shard {
		return arrowio.Errorf(arrowio.Mismatch, "this server holds no rows of shard %d of job %q", hello.Shard, j.Job)
	}
	for worker := (*sparkjob.Identity)(nil); ; {
		var h keyed.Header
		pieces, err := stream.Receive(&h, keyed.MaxMessage)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if j.touch(); worker == nil && h.Worker != nil {
			call.ChargeTo(&j.meter)
		}
		worker = cmp.Or(worker, h.Worker)
		h.Worker = worker
		if err := j.answerRows(h, slices.Concat(pieces...), stream); err != nil {
			return err
		}
	}
}

func (j *job) answerRows(h keyed.Header, data []byte, stream *arrowio.Stream) error {
	var reply []byte
	var answer keyed.Answer
	_, err := ask(j, func(c *exchange.Center) (any, error) { return nil, c.Ended() })
	switch {
	case h.Op == keyed.OpPart: // a job that has failed is still worth a checkpoint
		return j.sendPart(h, stream)
	case err != nil:
		return err
	case h.Op == keyed.OpLoad:
		err = j.rows.Load(data)
	case h.Op == keyed.OpBase:
		answer.Whole, err = j.rows.ReceiveBase(h, data)
	case h.Op == keyed.OpExchange:
		reply, err = j.rows.Exchange(h, data)
	default:
		return arrowio.Errorf(arrowio.Invalid, "unknown operation %.64q on rows", h.Op)
	}
	if err != nil {
		return j.refusal(err)
	}
	return stream.Send(answer, slices.Collect(slices.Chunk(reply, pieceLen)))
}

// refusal ends the job, unless the fault is only the caller's.
func (j *job) refusal(err error) error {
	switch {
	case errors.Is(err, sparkjob.ErrFenced):
		return arrowio.Errorf(arrowio.Exists, "%v", err)
	case errors.Is(err, keyed.ErrInvalid):
		return invalid(err)
	case errors.Is(err, keyed.ErrFull):
		err = fmt.Errorf("%w: %s, each with as much memory as this one", err, j.shardsNeeded())
	}
	j.abort(err.Error())
	return arrowio.Errorf(arrowio.Aborted, "%v", err)
}

// shardsNeeded takes new ids to keep coming at the same rate. They mostly come ever more slowly.
func (j *job) shardsNeeded() string {
	done, _ := ask(j, func(c *exchange.Center) (float64, error) { return c.Done(), nil })
	if shards := j.Settings.Shards; done > 0 {
		return fmt.Sprintf("with %.0f%% of the run done, it needs up to %.0f shards", 100*done, max(float64(shards+1), math.Ceil(float64(shards)/done)))
	}
	return fmt.Sprintf("the job needs %d shards or more", j.Settings.Shards+1)
}

func (j *job) sendPart(h keyed.Header, stream *arrowio.Stream) error {
	file, answer, err := j.rows.Part(h)
	if errors.Is(err, keyed.ErrNoBest) {
		return arrowio.Errorf(arrowio.NotFound, "%v", err)
	} else if err != nil {
		return err
	}
	defer file.Close()
	for piece := make([]byte, pieceLen); ; {
		n, err := io.ReadFull(file, piece)
		if errors.Is(err, io.EOF) {
			return stream.Send(answer, nil)
		} else if err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
			err = stream.Send(keyed.Answer{More: true}, [][]byte{piece[:n]})
		}
		if err != nil {
			return err
		}
	}
}
