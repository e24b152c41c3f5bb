package exchange

import (
	"errors"
	"os"
	"slices"

	"github.com/sparsewire/sparsewire/internal/keyed"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// This file is the simulation's tables. Their rows travel beside the three machines, to a keyed.Store on each server.

// counter is a table of raw ids in which each attempt counts its steps, under a key on each shard.
var counter = []sparkjob.KeyedTable{{Name: "steps", Width: 1}}

// rowStore is a server's end of the tables.
type rowStore struct {
	rows     *keyed.Store // nil without tables, and while the process is dead
	openRows func()
}

func (s *simulation) giveRows(srv *server) {
	if srv.openRows = func() {}; len(s.tables) > 0 {
		o := keyed.Options{Dir: must(os.MkdirTemp("", "rows")), Logged: true, Borrow: func(int64) bool { return true }}
		srv.openRows = func() { srv.rows = must(keyed.Open(s.settings, s.layout, o)) }
		s.folders = append(s.folders, o.Dir)
	}
}

func (s *rowStore) closeRows() {
	if s.rows != nil {
		s.rows.Close()
		s.rows = nil
	}
}

// overlay adds what the shards hold of the tables with a size.
func (s *simulation) overlay(flat []float32) {
	apply := keyed.Overlay(s.tables, flat)
	for _, srv := range s.servers {
		if srv.rows != nil {
			file, _, err := srv.rows.Part(keyed.Header{Sized: true})
			must(0, errors.Join(err, keyed.Read(file, apply), file.Close()))
		}
	}
}

// rowClient is a trainer's end of them, as Python's core/keyed and bridge/agent's Rows are together.
type rowClient struct {
	known          []float32 // the weights that it would have without what it has yet to push
	versions       map[[2]int64]uint8
	positions      [][]uint64 // by shard and table
	first, counted int64      // the steps at which it joined, and last pushed its rows
	rowBytes       int

	sent, done, needed int      // exchanges
	awaiting           []func() // each follows the end of one
}

// counterKey returns the attempt's own on a shard.
func (t *trainer) counterKey(shard int) int64 {
	key := int64(t.rank)<<32 | t.attempt<<16
	for keyed.ShardOf(key, len(t.servers)) != shard {
		key++
	}
	return key
}

// countedOn returns the step up to which a shard holds the attempt's rows.
func (t *trainer) countedOn(shard int) int64 {
	requests := make([]keyed.Request, len(t.tables))
	requests[0] = keyed.Request{Wanted: []int64{t.counterKey(shard)}, Held: []uint8{0}}
	reply := must(t.servers[shard].rows.Exchange(keyed.Header{}, must(keyed.EncodeRequests(t.tables, requests, false))))
	return t.first + int64(must(keyed.DecodeReplies(t.tables, requests, reply, false))[0].Counts[0])
}

// joinRows checks that no step's rows are passed over, and fetches all that have changed.
func (t *trainer) joinRows(then func()) {
	t.known, t.versions, t.first, t.counted = slices.Clone(t.x), map[[2]int64]uint8{}, t.at.Steps, t.at.Steps
	for shard, srv := range t.servers {
		t.positions = append(t.positions, make([]uint64, len(t.tables)))
		reached := func(old *trainer) bool { return old.countedOn(shard) >= t.at.Steps }
		if srv.rows != nil && t.at.Steps > 0 && !slices.ContainsFunc(t.attempts[t.rank], func(old *trainer) bool { return old != t && reached(old) }) {
			t.fail("%v goes on from step %d, whose rows %s lacks", t, t.at.Steps, srv.name)
		}
	}
	t.flushRows(then)
}

// afterRows calls f once so many exchanges have ended.
func (t *trainer) afterRows(exchanges int, f func()) {
	if t.done >= exchanges {
		f()
	} else {
		t.awaiting = append(t.awaiting, func() { t.afterRows(exchanges, f) })
	}
}

// flushRows calls `then` once the shards hold all that has been learnt.
func (t *trainer) flushRows(then func()) {
	if len(t.tables) == 0 {
		then()
		return
	}
	t.afterRows(t.sent, t.ifAlive(func() {
		t.exchangeRows()
		t.afterRows(t.sent, t.ifAlive(then))
	}))
}

// handOverRows comes before a push that trains on. It reports whether all that has been learnt is on its way.
func (t *trainer) handOverRows() bool {
	if len(t.tables) == 0 {
		return true
	} else if t.done < t.sent || t.worker.interim || t.rng.IntN(4) == 0 {
		return false
	}
	t.exchangeRows()
	t.needed = t.sent
	return true
}

func (t *trainer) takeRequests() []keyed.Request {
	requests := make([]keyed.Request, len(t.tables))
	for shard := range t.servers {
		requests[0].Seen, requests[0].Counts = append(requests[0].Seen, t.counterKey(shard)), append(requests[0].Counts, uint32(t.at.Steps-t.counted))
	}
	for i := 1; i < len(requests); i++ {
		r, table := &requests[i], t.tables[i]
		r.Follow, r.Last = !t.settings.Lone || t.sent == 0, t.need == Leave
		for key := range int64(table.Rows) {
			from, version := table.Offset+int(key)*table.Width, t.versions[[2]int64{int64(i), key}]
			if slices.Equal(t.x[from:][:table.Width], t.known[from:][:table.Width]) {
				continue
			}
			r.Moved, r.Versions, r.Squares, r.Names = append(r.Moved, key), append(r.Versions, version), append(r.Squares, 0), append(r.Names, nil)
			for j := from; j < from+table.Width; j++ {
				if r.Bases, r.Moves = append(r.Bases, t.known[j]-t.initial[j]), append(r.Moves, t.x[j]-t.known[j]); table.Absolute {
					r.Moves[len(r.Moves)-1] = t.x[j]
				}
				t.known[j] = t.x[j]
			}
			t.versions[[2]int64{int64(i), key}] = version%255 + 1
		}
	}
	t.counted = t.at.Steps
	return requests
}

func (t *trainer) exchangeRows() {
	requests := t.takeRequests()
	t.sent++
	var moves [][]float32 // encoding rounds them
	for _, r := range requests {
		moves = append(moves, slices.Clone(r.Moves))
	}
	parts, replies, left := keyed.Split(t.tables, requests, len(t.servers)), make([][]keyed.Reply, len(t.servers)), len(t.servers)
	h := keyed.Header{Worker: &sparkjob.Identity{Rank: t.rank, Attempt: t.attempt, Session: t.String()}, Seq: uint64(t.sent), Exact: t.settings.Lone}
	for shard, part := range parts {
		for i := range part {
			part[i].Position = t.positions[shard][i]
		}
		t.insist(t.servers[shard], h, must(keyed.EncodeRequests(t.tables, part, h.Exact)), func(reply []byte) {
			replies[shard] = must(keyed.DecodeReplies(t.tables, part, reply, h.Exact))
			for i := range part {
				t.positions[shard][i] = replies[shard][i].Position
			}
			if left--; left == 0 {
				t.absorb(requests, moves, keyed.Join(t.tables, requests, parts, replies))
			}
		})
	}
}

// insist repeats a message until its answer arrives.
func (t *trainer) insist(srv *server, h keyed.Header, message []byte, then func(reply []byte)) {
	again := func() { t.after(0.5, func() { t.insist(srv, h, message, then) }) }
	t.after(t.latency+float64(len(message))/t.upRate, func() {
		if t.dead {
			return
		} else if srv.rows == nil {
			again()
			return
		}
		reply, err := srv.rows.Exchange(h, message)
		if errors.Is(err, sparkjob.ErrFenced) {
			t.failed(0, errorf(Fenced, "%v", err))
			return
		}
		kills, bytes := srv.kills, len(message)+len(must(reply, err))
		t.rowBytes, t.report.TableBytes = t.rowBytes+bytes, t.report.TableBytes+bytes
		t.after(t.latency+float64(len(reply))/t.downRate, func() {
			if srv.kills > kills || t.rng.Float64() < t.duplicates {
				again()
			} else if !t.dead {
				then(reply)
			}
		})
	})
}

// absorb takes the shards' rows, and keeps on top of them what has been learnt and not pushed.
func (t *trainer) absorb(requests []keyed.Request, moves [][]float32, replies []keyed.Reply) {
	for i := 1; i < len(requests); i++ {
		table, reply := t.tables[i], replies[i]
		for j, move := range moves[i] {
			t.known[table.Offset+int(requests[i].Moved[j/table.Width])*table.Width+j%table.Width] += reply.Sent[j] - move
		}
		for j, value := range reply.Values {
			key := reply.Changed[j/table.Width]
			at := table.Offset + int(key)*table.Width + j%table.Width
			if !table.Absolute {
				value += t.initial[at]
			}
			t.x[at], t.known[at], t.versions[[2]int64{int64(i), key}] = value+(t.x[at]-t.known[at]), value, reply.Versions[j/table.Width]
		}
	}
	awaiting := t.awaiting
	t.done, t.awaiting = t.done+1, nil
	for _, f := range awaiting {
		f()
	}
}

// checkRows follows the end of the job: the shards count each step of each worker once.
func (s *simulation) checkRows() {
	for shard, srv := range s.servers {
		for _, t := range s.trainers {
			if srv.rows != nil && t.countedOn(shard) != t.at.Steps {
				s.fail("%s has the rows of %v up to step %d of %d", srv.name, t, t.countedOn(shard), t.at.Steps)
			}
		}
		srv.closeRows()
	}
	for _, folder := range s.folders {
		must(0, os.RemoveAll(folder))
	}
}
