package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/keyed"
)

// loadLen is about the most bytes that wait for each shard while rows are loaded.
const loadLen = 2 << 20

// StartFrom gives each table of raw ids its [keyed.Base], from a file or none for "". A shard on this
// machine shares that file if it can. It must come before any worker joins.
func (j *Job) StartFrom(ctx context.Context, paths []string) error {
	j.bases = make([]*keyed.Base, len(paths))
	for table, path := range paths {
		if path == "" {
			continue
		}
		base, err := keyed.OpenBase(path, table, j.ticket.Settings.Keyed[table].Width)
		if err != nil {
			return err
		}
		j.bases[table] = base
		err = j.ticket.eachServer(ctx, func(ctx context.Context, shard int) error {
			out := baseWriter{header: keyed.Header{Op: keyed.OpBase, Table: table}}
			stream := j.rowStream(shard)
			defer stream.close()
			out.send = func(h keyed.Header, data []byte) (keyed.Answer, error) {
				_, answer, err := stream.insist(ctx, h, data)
				return answer, err
			}
			return out.write(base, path, shard, len(j.clients))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// baseWriter sends a shard a base.
type baseWriter struct {
	header keyed.Header
	send   func(keyed.Header, []byte) (keyed.Answer, error)
}

func (w *baseWriter) Write(piece []byte) (int, error) {
	_, err := w.send(w.header, piece)
	w.header.Offset += int64(len(piece))
	return len(piece), err
}

func (w *baseWriter) write(base *keyed.Base, path string, shard, shards int) error {
	offer := w.header
	offer.Path = path
	answer, err := w.send(offer, base.Trailer)
	if err != nil || answer.Whole {
		return err
	}
	out := bufio.NewWriterSize(w, loadLen)
	if err = keyed.Write(out, base.Rows(shard, shards)); err == nil {
		err = out.Flush()
	}
	if err == nil {
		_, err = w.Write(nil)
	}
	return err
}

func (j *Job) rowStream(shard int) *rowStream {
	return &rowStream{ticket: j.ticket, shard: shard, client: j.clients[shard]}
}

// LoadRows deals rows out to the shards as it reads them. Of two with one table and key, the later counts. It must come before any worker joins.
func (j *Job) LoadRows(ctx context.Context, source keyed.Source) error {
	n := len(j.clients)
	files, writers := make([]bytes.Buffer, n), make([]*keyed.Writer, n)
	send := func(shard int) error {
		stream := j.rowStream(shard)
		defer stream.close()
		_ = writers[shard].Close() // in memory
		_, _, err := stream.insist(ctx, keyed.Header{Op: keyed.OpLoad}, files[shard].Bytes())
		files[shard].Reset()
		writers[shard] = nil
		return err
	}
	err := source(func(r keyed.Row) error {
		shard := keyed.ShardOf(r.Key, n)
		if writers[shard] == nil {
			writers[shard] = keyed.NewWriter(&files[shard])
		}
		if _ = writers[shard].Add(r); files[shard].Len() >= loadLen {
			return send(shard)
		}
		return nil
	})
	for shard := 0; err == nil && shard < n; shard++ {
		if writers[shard] != nil {
			err = send(shard)
		}
	}
	return err
}

// Part copies a file of a shard's rows, as [keyed.Header] describes it. It waits for a shard that is restarting.
func (j *Job) Part(ctx context.Context, shard int, which keyed.Header, out io.Writer) (answer keyed.Answer, err error) {
	which.Op = keyed.OpPart
	stream, begun := j.rowStream(shard), false
	defer stream.close()
	err = retry(ctx, j.ticket.Settings.Deadline(), func() error {
		answer, err = stream.call(ctx, which, nil, func(data []byte) error {
			begun = true
			_, err := out.Write(data)
			return err
		})
		if begun && arrowio.Is(err, arrowio.Unavailable) {
			return fmt.Errorf("%w: %s broke off its rows", ErrUnreachable, j.ticket.Servers[shard])
		}
		return err
	})
	return answer, describeFailure(j.ticket.Servers[shard], err)
}

// Rows gives all the shards' rows of raw ids, now or at the best epoch. Each table's come in the order of their hashes.
func (j *Job) Rows(ctx context.Context, best int) keyed.Source {
	return keyed.Merged(j.bases, 0, 1, j.parts(ctx, keyed.Header{Best: best, Changed: j.bases != nil}))
}

func (j *Job) parts(ctx context.Context, which keyed.Header) keyed.Source {
	return func(f func(keyed.Row) error) error {
		for shard := range j.clients {
			in, out := io.Pipe()
			go func() {
				_, err := j.Part(ctx, shard, which, out)
				out.CloseWithError(err)
			}()
			err := keyed.Read(in, f)
			if in.CloseWithError(err); err != nil {
				return err
			}
		}
		return nil
	}
}

// WriteTables writes a file for each keyed table, without the rows that it is to forget.
func (j *Job) WriteTables(paths []string, source keyed.Source) (err error) {
	tables := j.ticket.Settings.Keyed
	if len(paths) != len(tables) {
		return fmt.Errorf("the job has %d tables for raw ids, and the model %d", len(tables), len(paths))
	}
	writers := make([]*keyed.Writer, len(paths))
	for i, path := range paths {
		file, createErr := os.Create(path)
		if createErr != nil {
			return createErr
		}
		writers[i] = keyed.NewWriter(file)
		defer func() { err = errors.Join(err, writers[i].Close(), file.Close()) }()
	}
	if len(tables) == 0 {
		return nil
	}
	return source(func(r keyed.Row) error {
		table := r.Table
		if table >= len(tables) || tables[table].ForgetAfter > 0 && int(r.Idle) >= tables[table].ForgetAfter {
			return nil
		}
		r.Table = 0
		return writers[table].Add(r)
	})
}
