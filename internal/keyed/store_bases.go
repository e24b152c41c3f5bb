package keyed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// openBases takes up those in the store's folder.
func (s *Store) openBases() error {
	for table := range s.bases {
		if err := s.openBase(table); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *Store) openBase(table int) (err error) {
	if s.bases[table], err = OpenBase(s.path("base", table), table, s.shard.specs[table].Width); err == nil {
		s.baseValues += s.bases[table].values(s.Shard, int(s.shard.tables[table].shards))
	}
	return err
}

// ReceiveBase takes an [OpBase], which may be repeated. It reports whether the table has its base now.
func (s *Store) ReceiveBase(h Header, data []byte) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch draft := s.path("draft", h.Table); {
	case h.Table < 0 || h.Table >= len(s.bases) || len(s.receipts) > 0:
		return false, fmt.Errorf("%w: the job has no table %d of raw ids, or has begun to train", ErrInvalid, h.Table)
	case s.bases[h.Table] != nil:
		return true, nil
	case h.Path != "":
		if !s.Links || !sameFile(h.Path, data) || os.Link(h.Path, s.path("base", h.Table)) != nil {
			return false, nil
		}
	case len(data) > 0:
		return false, s.writeAt(draft, h.Offset, data)
	default:
		if err := s.rename(draft, s.path("base", h.Table)); err != nil {
			return false, err
		}
	}
	defer s.count()
	return true, s.openBase(h.Table)
}

func sameFile(path string, trailer []byte) bool {
	b, err := OpenBase(path, 0, 0)
	if err != nil {
		return false
	}
	defer b.Close()
	return bytes.Equal(b.Trailer, trailer)
}

func (s *Store) writeAt(path string, offset int64, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && (offset < 0 || offset > size) {
		err = fmt.Errorf("%w: a base of %d bytes cannot go on at %d", ErrInvalid, size, offset)
	}
	if err == nil {
		_, err = file.WriteAt(data, offset)
	}
	if err == nil && s.Synced {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// fetch takes into memory the bases' rows that some requests are about, and returns about their bytes.
// They belong to no cut, so no file has them until they change.
func (s *Store) fetch(requests []Request) (size int64, _ error) {
	for i, b := range s.bases {
		for _, keys := range [][]int64{requests[i].Moved, requests[i].Wanted} {
			for t := &s.shard.tables[i]; b != nil && len(keys) > 0; keys = keys[1:] {
				if t.find(keys[0]) >= 0 {
					continue
				}
				if err := b.find(keys[0], func(r Row) { t.set(t.add(r.Key, r.Name), r, 0); size += t.cost(r.Name) }); err != nil {
					return size, fmt.Errorf("the shard cannot read %s: %w", b.file.Name(), err)
				}
			}
		}
	}
	return size, nil
}

// withBases returns a file of rows that has those of another, and the rest of the bases'. Closing it closes the other.
func (s *Store) withBases(changed io.ReadCloser) io.ReadCloser {
	in, out := io.Pipe()
	rows := Merged(slices.Clone(s.bases), s.Shard, int(s.shard.tables[0].shards), func(f func(Row) error) error { return Read(changed, f) })
	go func() {
		defer changed.Close()
		out.CloseWithError(Write(out, rows))
	}()
	return in
}
