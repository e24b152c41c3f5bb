package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/keyed"
)

// loadLen is about the most bytes that wait for each shard while rows are loaded.
const loadLen = 2 << 20

// RowSource calls a function with rows. Of two with one table and key, the later counts.
type RowSource func(f func(keyed.Row) error) error

// TableFiles gives the rows that a job starts from, given a file for each table or "". They count as one job older.
func TableFiles(paths []string) RowSource {
	return func(f func(keyed.Row) error) error {
		for table, path := range paths {
			if path == "" {
				continue
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			err = keyed.Read(file, func(r keyed.Row) error {
				r.Table, r.Idle = table, min(r.Idle, math.MaxUint16-1)+1
				return f(r)
			})
			if err = errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
		return nil
	}
}

func (j *Job) rowStream(shard int) *rowStream {
	return &rowStream{ticket: j.ticket, shard: shard, client: j.clients[shard]}
}

// LoadRows deals rows out to the shards as it reads them. It must come before any worker joins.
func (j *Job) LoadRows(ctx context.Context, source RowSource) error {
	n := len(j.clients)
	files, writers := make([]bytes.Buffer, n), make([]*keyed.Writer, n)
	send := func(shard int) error {
		stream := j.rowStream(shard)
		defer stream.close()
		_ = writers[shard].Close() // in memory
		_, err := stream.insist(ctx, keyed.Header{Op: keyed.OpLoad}, files[shard].Bytes())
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
func (j *Job) Rows(ctx context.Context, best int) RowSource {
	return j.parts(ctx, keyed.Header{Best: best})
}

func (j *Job) parts(ctx context.Context, which keyed.Header) RowSource {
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
func (j *Job) WriteTables(paths []string, source RowSource) (err error) {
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
