package exchange

import (
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// This file is the simulated clock, network, disk and server process. It drives a Center
// as bridge/server does, and checks what must hold at every action.

// clock runs events in the order of their simulated times, and keeps a transcript.
type clock struct {
	now        float64
	queue      []timed
	scheduled  int
	rng        *rand.Rand
	transcript []func() string
	failure    error
}

type timed struct {
	at    float64
	order int
	run   func()
}

func (c *clock) Len() int      { return len(c.queue) }
func (c *clock) Swap(i, j int) { c.queue[i], c.queue[j] = c.queue[j], c.queue[i] }
func (c *clock) Push(x any)    { c.queue = append(c.queue, x.(timed)) }

func (c *clock) Less(i, j int) bool {
	a, b := c.queue[i], c.queue[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}

func (c *clock) Pop() (last any) {
	last, c.queue = c.queue[len(c.queue)-1], c.queue[:len(c.queue)-1]
	return last
}

func (c *clock) at(at float64, run func()) {
	c.scheduled++
	heap.Push(c, timed{max(at, c.now), c.scheduled, run})
}

func (c *clock) after(seconds float64, run func()) { c.at(c.now+seconds, run) }

// runUntil returns whether done came true within so many more seconds.
func (c *clock) runUntil(seconds float64, done func() bool) bool {
	for limit := c.now + seconds; c.failure == nil && !done() && c.Len() > 0 && c.now < limit; {
		next := heap.Pop(c).(timed)
		c.now = next.at
		next.run()
	}
	return done()
}

func (c *clock) note(format string, args ...any) {
	now := c.now
	if len(c.transcript) >= 2000 {
		c.transcript = slices.Delete(c.transcript, 0, 1000)
	}
	c.transcript = append(c.transcript, func() string { return fmt.Sprintf("%9.3f  ", now) + fmt.Sprintf(format, args...) })
}

func (c *clock) fail(format string, args ...any) {
	if c.failure == nil {
		c.failure = fmt.Errorf(format, args...)
	}
}

func (c *clock) lastLines(n int) string {
	var text strings.Builder
	for _, line := range c.transcript[max(0, len(c.transcript)-n):] {
		text.WriteString(line() + "\n")
	}
	return text.String()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// checksum leaves out the tables, whose first values never change.
func checksum(u easgd.Update, shard sparkjob.Shard) (sum uint32) {
	must(0, u.Each(len(shard), func(id int, body []byte) error {
		if shard[id].Width == 0 {
			sum = crc32.Update(sum, crc32.IEEETable, body)
		}
		return nil
	}))
	return sum
}

func throughJSON[T any](v T) (copied T) {
	must(0, json.Unmarshal(must(json.Marshal(v)), &copied))
	return copied
}

// server is one shard's process and its disk.
type server struct {
	*clock
	name   string
	center *Center // nil while the process is dead
	born   float64
	alarm  float64
	disk   Stored
	wires  map[Conn]*wire
	conns  Conn

	publications  int
	kills         int
	checkpoints   int
	budget, spare int64             // bytes that it may lend, at its start and now
	published     map[uint64]uint32 // checksums, by version
	applied       map[string]uint64 // the last sequence number in this life, by session
	attempts      map[int]int64     // the newest that has been welcomed, by rank
	expired       func(rank int)
	posts         []func(taken bool) // that await an answer
	ledger
	rowStore
}

func (s *server) Borrow(bytes int64) bool {
	if bytes > s.spare {
		return false
	}
	s.spare -= bytes
	return true
}

func (s *server) Return(bytes int64) { s.spare += bytes }

func (s *server) start(center *Center, first func(*Center) Store) {
	s.center, s.born = center, s.now
	s.wires, s.applied, s.attempts = map[Conn]*wire{}, map[string]uint64{}, map[int]int64{}
	s.restartLedger()
	s.openRows()
	store := first(center)
	s.write(store, slices.Concat(copyBlocks(center)...))
	s.do(center.Tick)
}

func copyBlocks(c *Center) (blocks [][]float32) {
	for block := range c.Blocks() {
		blocks = append(blocks, slices.Clone(block))
	}
	return blocks
}

func (s *server) write(store Store, values []float32) {
	if !store.Values {
		s.disk.Journal = &store.State
		return
	}
	s.checkpoints++
	s.checkpointed = slices.Clip(s.left)
	if s.disk.Checkpoint, s.disk.Values = store.State, values; store.Best != nil {
		s.disk.Best = store.Best
	}
}

// kill ends the process, and starts another after so many seconds.
func (s *server) kill(downtime float64) {
	if s.center == nil {
		return
	}
	s.note("%s is killed", s.name)
	s.center, s.spare = nil, s.budget
	s.kills++
	s.closeRows()
	for _, answer := range s.posts {
		answer(false)
	}
	s.posts = nil
	for conn := range s.conns + 1 {
		if w := s.wires[conn]; w != nil {
			w.end(errCut)
		}
	}
	s.after(downtime, func() {
		s.note("%s starts again", s.name)
		stored := Stored{throughJSON(s.disk.Checkpoint), slices.Clone(s.disk.Values), s.disk.Best, throughJSON(s.disk.Journal), nil}
		s.start(must(Restore(stored, uint64(s.kills)<<32, Options{Stores: true, Budget: s})), (*Center).Journal)
	})
}

// post calls answer once, with whether the note was taken.
func (s *server) post(note sparkjob.Note, answer func(taken bool)) {
	if s.center == nil || s.center.Recovering() {
		answer(false)
		return
	}
	i := len(s.posts)
	s.posts = append(s.posts, answer)
	s.do(func(now float64) []Action {
		return s.center.PostNote(now, sparkjob.NotePart{Note: note}, func(err error) {
			s.posts[i] = func(bool) {}
			answer(err == nil)
		})
	})
}

// later runs f after a while, unless the process has died by then.
func (s *server) later(most float64, f func()) {
	center := s.center
	s.after(most*s.rng.Float64(), func() {
		if s.center == center {
			f()
		}
	})
}

func (s *server) do(event func(now float64) []Action) {
	center := s.center
	for _, action := range event(s.now - s.born) {
		switch a := action.(type) {
		case Send:
			s.send(a)
		case Listen:
			w := s.wires[a.Conn]
			w.listening = true
			s.later(0, w.read)
		case Close:
			s.note("%s closes stream %d: %v", s.name, a.Conn, a.Err)
			s.wires[a.Conn].end(a.Err)
			delete(s.wires, a.Conn)
		case Work:
			s.checkPeers(a)
			s.later(0.002, func() {
				s.run(a)
				s.later(0.002, func() { s.do(func(now float64) []Action { return center.Finish(now, a) }) })
			})
		case Store:
			s.later(0.05, func() {
				var values []float32
				if a.Values {
					values = slices.Concat(copyBlocks(center)...)
				}
				s.write(a, values)
				s.later(0.01, func() { s.do(func(now float64) []Action { return center.Stored(now, a, nil) }) })
			})
		case Wake:
			s.alarm = a.At
			s.at(s.born+a.At+1e-9, func() {
				if s.center == center && s.alarm == a.At {
					s.do(center.Tick)
				}
			})
		case Log:
			if s.note("%s: %s %v", s.name, a.Message, a.Attrs); strings.Contains(a.Message, "lease") {
				s.expired(a.Attrs[1].(int))
			}
		}
	}
	s.checkQuotas()
	if len(center.memory.snapshots) > maxSnapshots || s.spare < 0 {
		s.fail("%s holds %d snapshots, and has %d bytes to spare", s.name, len(center.memory.snapshots), s.spare)
	}
}

func (s *server) run(work Work) {
	if work.Task == Apply {
		from := work.From
		s.note("%s applies push %d of worker %d.%d", s.name, work.Seq, from.Rank, from.Attempt)
		if last, seen := s.applied[from.Session]; seen && work.Seq != last+1 || !seen && s.kills == 0 && work.Seq != 1 {
			s.fail("%s applied push %d of worker %d after push %d", s.name, work.Seq, from.Rank, last)
		}
		if s.applied[from.Session] = work.Seq; from.Attempt < s.attempts[from.Rank] {
			s.fail("%s applied a push of worker %d.%d after a newer attempt had joined", s.name, from.Rank, from.Attempt)
		}
	}
	if work.Task == Rebase {
		for _, r := range s.center.ranks {
			if donor := s.center.recovery.donor; donor != nil && r.holder != nil && r.holder.hello.Resume != nil &&
				r.holder.member.Attempt > 0 && s.wires[r.holder.conn].opened < s.center.recovery.asked+s.born &&
				r.holder.hello.Resume.Version > donor.hello.Resume.Version {
				s.fail("%s adopts version %d, although worker %d has a newer one", s.name, donor.hello.Resume.Version, r.holder.member.Rank)
			}
		}
	}
	if s.account(work); work.Task == Publish {
		s.publications++
	}
	if work.Task == Publish || work.Task == Rebase {
		s.notePublished()
		s.note("%s is at version %d, by %s", s.name, s.center.values.Version(), work.Task)
	}
}

func (s *server) notePublished() {
	whole := must(s.center.values.Snapshot())
	s.published[whole.Version] = checksum(whole.Update, s.center.Shard)
	s.carried[whole.Version] = slices.Clip(s.left)
}

func (s *server) send(a Send) {
	w := s.wires[a.Conn]
	if w.sending {
		s.fail("%s sends on stream %d before its last reply is done", s.name, a.Conn)
	}
	if a.Reply.Position != nil {
		s.attempts[w.hello.Rank] = w.hello.Attempt
	}
	s.note("%s tells worker %d.%d: version %d, ack %d, %d bytes", s.name, w.hello.Rank, w.hello.Attempt, a.Reply.Version, a.Reply.Ack, a.Update.Size())
	w.sending, w.bytes = true, w.bytes+a.Update.Size()
	s.at(w.carry(&w.downFree, a.Update.Size(), w.downRate), func() {
		if !w.ended {
			w.toWorker = append(w.toWorker, Packet{Reply: a.Reply, Update: a.Update})
			w.deliver()
		}
	})
}

var errCut = errorf(Unavailable, "the connection was cut")

// route is the network between a worker and the servers.
type route struct{ latency, upRate, downRate float64 }

// wire is one stream. Like TCP, it keeps each direction's order until it ends.
type wire struct {
	route
	server           *server
	center           *Center
	conn             Conn
	hello            sparkjob.Hello
	opened           float64
	bytes            int
	upFree, downFree float64
	toServer         []Transmit
	toWorker         []Packet

	listening, sending, heard, ended bool

	wants  func() bool
	hear   func(Packet)
	redial func()
}

// open returns nil if the server is down.
func (s *server) open(w *wire) *wire {
	if s.center == nil {
		return nil
	}
	s.conns++
	w.server, w.center, w.conn, w.opened, s.wires[s.conns] = s, s.center, s.conns, s.now, w
	w.toCenter(func(now float64) []Action { return s.center.Join(now, w.conn, w.hello) })
	return w
}

// carry returns when so many bytes will have arrived.
func (w *wire) carry(free *float64, bytes int, rate float64) float64 {
	*free = max(*free, w.server.now+w.latency*w.server.rng.Float64()) + float64(bytes+100)/rate
	return *free + w.latency
}

func (w *wire) toCenter(event func(now float64) []Action) {
	if w.server.center == w.center {
		w.server.do(event)
	}
}

func (w *wire) transmit(t Transmit) {
	w.bytes += t.Update.Size()
	w.server.at(w.carry(&w.upFree, t.Update.Size(), w.upRate), func() {
		if !w.ended {
			w.toServer = append(w.toServer, t)
			w.read()
		}
	})
}

func (w *wire) read() {
	if !w.listening || len(w.toServer) == 0 || w.server.wires[w.conn] != w {
		return
	}
	t := w.toServer[0]
	w.listening, w.toServer = false, w.toServer[1:]
	w.toCenter(func(now float64) []Action { return w.center.Arriving(now, w.conn) })
	w.toCenter(func(now float64) []Action { return w.center.Push(now, w.conn, w.center.Check(t.Header, t.Update)) })
}

// deliver hands the worker what it has room for. Until then the server's Send is not done.
func (w *wire) deliver() {
	for len(w.toWorker) > 0 && w.wants() {
		p := w.toWorker[0]
		w.toWorker = w.toWorker[1:]
		if p.Err == nil && !p.Lost {
			w.heard = true
			w.server.after(0, func() {
				w.sending = false
				w.toCenter(func(now float64) []Action { return w.center.Sent(now, w.conn) })
			})
		}
		w.hear(p)
	}
}

// end drops what is on its way, and tells the worker as bridge/agent's connection does.
func (w *wire) end(err error) {
	if w.ended {
		return
	}
	w.ended = true
	w.server.after(w.latency, func() {
		refusal, _ := errors.AsType[*Error](err)
		switch retry := refusal == nil || refusal.Kind == Unavailable; {
		case retry && !w.heard && len(w.toWorker) == 0:
			w.redial()
		case retry:
			w.toWorker = append(w.toWorker, Packet{Lost: true})
		default:
			w.toWorker = append(w.toWorker, Packet{Err: err})
		}
		w.deliver()
	})
}

// cut breaks the stream. The server finds out only after so many seconds.
func (w *wire) cut(unnoticed float64) {
	w.end(errCut)
	w.server.after(unnoticed, func() {
		w.toCenter(func(now float64) []Action { return w.center.Lost(now, w.conn, errCut) })
	})
}
