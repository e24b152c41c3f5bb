package keyed

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// No worker holds a keyed table, so a shard that restarts has only its own folder. That has each table's base, the
// rows that had changed by one moment, in rows-N, and each change since, in log-N. A log is a list of records:
//
//	bytes of the header u32, bytes of the data u32, CRC-32 of both u32, the header as JSON, the data
//
// The first has the ranks' receipts for its header, and the others a [Header]. Log 0 starts from no rows.

// leastWork is how many rows must have changed before the rows are written anew.
var leastWork = 1 << 20

// decayedPerPush is about how many rows decay in the time that one takes to be pushed.
const decayedPerPush = 32

type changeLog struct {
	file   *os.File
	number int
	size   int64 // of its whole records
	work   int   // the rows that a restart would have to change
}

func (l *changeLog) close() {
	if l.file != nil {
		_ = l.file.Close() // all is written
	}
}

func (s *Store) path(kind string, number int) string {
	return filepath.Join(s.Dir, fmt.Sprintf("%s-%010d", kind, number))
}

// files returns the paths that match, in order.
func (s *Store) files(pattern string) (paths []string) {
	entries, _ := os.ReadDir(s.Dir) // whatever uses the folder next will say what is wrong with it
	for _, entry := range entries {
		if match, _ := filepath.Match(pattern, entry.Name()); match {
			paths = append(paths, filepath.Join(s.Dir, entry.Name()))
		}
	}
	return paths
}

func (s *Store) logChange(h Header, data []byte) error {
	if rows, _ := s.shard.Size(); s.log.work > max(leastWork, 4*rows) {
		if err := s.startLog(s.log.number + 1); err != nil {
			return err
		}
	}
	return s.appendRecord(&s.log, h, data)
}

func (s *Store) appendRecord(l *changeLog, header any, data []byte) error {
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	head := le.AppendUint32(le.AppendUint32(nil, uint32(len(text))), uint32(len(data)))
	record := slices.Concat(le.AppendUint32(head, crc32.Update(crc32.ChecksumIEEE(text), crc32.IEEETable, data)), text, data)
	if _, err = l.file.WriteAt(record, l.size); err == nil && s.Synced {
		err = l.file.Sync()
	}
	if err == nil {
		l.size += int64(len(record))
	}
	return err
}

// startLog writes the new log first. It counts from the moment that its rows have their name.
func (s *Store) startLog(number int) error {
	file, err := os.Create(s.path("log", number))
	if err != nil {
		return err
	}
	next := changeLog{file: file, number: number}
	if err = s.appendRecord(&next, s.receipts, nil); err == nil {
		err = s.writeRows(s.path("rows", number), kinds{true, true})
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	s.log.close()
	s.log = next
	for _, old := range slices.Concat(s.files("rows-*"), s.files("log-*")) {
		if old != s.path("rows", number) && old != file.Name() {
			err = errors.Join(err, os.Remove(old))
		}
	}
	return err
}

// writeRows makes a file appear whole, or not at all.
func (s *Store) writeRows(path string, which kinds) error {
	draft, err := os.Create(filepath.Join(s.Dir, "draft"))
	if err != nil {
		return err
	}
	if err = s.shard.write(draft, which, 0); err == nil && s.Synced {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return s.rename(draft.Name(), path)
}

func (s *Store) rename(draft, path string) error {
	if err := os.Rename(draft, path); err != nil || !s.Synced {
		return err
	}
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Store) recover() error {
	stored := s.files("rows-*")
	if len(stored) == 0 {
		return s.startLog(0)
	}
	newest := stored[len(stored)-1]
	rows, err := os.Open(newest)
	if err != nil {
		return err
	}
	defer rows.Close()
	_, err = fmt.Sscanf(strings.TrimPrefix(filepath.Base(newest), "rows-"), "%d", &s.log.number)
	if err = errors.Join(err, s.shard.Load(rows)); err != nil {
		return err
	}
	if s.log.file, err = os.OpenFile(s.path("log", s.log.number), os.O_RDWR, 0); err != nil {
		return err
	}
	if err = s.replay(); err != nil {
		s.log.close()
	}
	s.count()
	return err
}

// replay drops a last record that is not whole, which nobody has been told of.
func (s *Store) replay() error {
	info, err := s.log.file.Stat()
	if err != nil {
		return err
	}
	for in, head := bufio.NewReader(s.log.file), make([]byte, 12); s.log.size+12 <= info.Size(); {
		if _, err := io.ReadFull(in, head); err != nil {
			return err
		}
		textLen, size := le.Uint32(head), int64(le.Uint32(head))+int64(le.Uint32(head[4:]))
		end := s.log.size + 12 + size
		if end > info.Size() || size == 0 {
			break
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(in, body); err != nil {
			return err
		}
		if whole := crc32.ChecksumIEEE(body) == le.Uint32(head[8:]); !whole && end < info.Size() {
			return fmt.Errorf("%s is damaged at byte %d", s.log.file.Name(), s.log.size)
		} else if !whole {
			break
		}
		if err := s.redo(body[:textLen], body[textLen:]); err != nil {
			return err
		}
		s.log.size = end
	}
	if s.log.size == 0 {
		return fmt.Errorf("%s is damaged at its start", s.log.file.Name())
	}
	return s.log.file.Truncate(s.log.size)
}

func (s *Store) redo(text, data []byte) error {
	if s.log.size == 0 {
		return json.Unmarshal(text, &s.receipts)
	}
	var h Header
	if err := json.Unmarshal(text, &h); err != nil || h.Op == OpLoad {
		return errors.Join(err, s.shard.Load(bytes.NewReader(data)))
	}
	requests, err := DecodeRequests(s.shard.specs, data, h.Exact)
	if err != nil {
		return err
	}
	if _, err = s.fetch(requests); err == nil {
		s.apply(h, requests)
	}
	return err
}
