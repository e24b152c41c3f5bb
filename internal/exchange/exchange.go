// Package exchange is the protocol between workers and a shard, as three state machines: a [Worker] for
// a training loop, a [Link] for its side of each shard, and a [Center] for a shard's server.
//
// A machine has no I/O, no goroutine and no clock. Each of its methods that returns
// actions is an event, and takes the time in seconds. The driver carries the actions
// out, and reports back with further events:
//
//	event                          actions that may follow
//	Center.Join, Push, Lost        Send, Listen, Close, Work, Store
//	Center.Sent, Finish, Stored    the same: each answers one Send, Work or Store
//	Worker.Join, Ask, Copied       Order, ToLinks
//	Worker.Passed, Swept, Settled  the same
//	a ToLinks, Link.Hear, Beat     Dial, Transmit, Swept, Settle, Fail
//	Tick                           any; it answers the latest Wake
//
// Every decision is made here, so the simulation in this package's tests runs the code
// that bridge/server and bridge/agent run. A machine belongs to one goroutine at a
// time, but the Run of a [Work] may be called on any, beside other events.
package exchange

import (
	"fmt"
	"math"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Conn is the driver's name for one stream to a worker.
type Conn int64

// Action is one of the types below.
type Action interface{ isAction() }

type (
	// Send writes a reply. The next for its Conn comes only after [Center.Sent].
	Send struct {
		Conn   Conn
		Reply  sparkjob.Reply
		Update easgd.Update
	}
	// Listen reads one packet, for [Center.Push].
	Listen struct{ Conn Conn }
	// Close ends a stream, in good order if Err is nil. Later events for it are ignored.
	Close struct {
		Conn Conn
		Err  error
	}
	// Work is arithmetic on blocks. Call Run, and then [Center.Finish].
	Work struct {
		Task Task
		// These describe the push that is applied. A Repeat was in the centre before the server restarted.
		From   sparkjob.Identity
		Seq    uint64
		Steps  int64
		Origin easgd.Origin
		Repeat bool
		// Epoch is the one that a CopyBest is of.
		Epoch int
		Run   func()
		done  func()
	}
	// Store writes a checkpoint if Values is set, and otherwise only the State, as the
	// journal. One of each may be under way. Answer with [Center.Stored].
	Store struct {
		State  State
		Values bool
		// Best is the centre at the best epoch, if that is new since the last checkpoint.
		Best           []float32
		BestExtraState []sparkjob.Note
		done           func(error)
	}
	// Recovered says that the centre of a restarted server can be read.
	Recovered struct{}
	// Log is news for an operator, with attributes as slog takes them.
	Log struct {
		Warn    bool
		Message string
		Attrs   []any
	}
	// Wake asks for a Tick at a time, in place of any earlier request.
	Wake struct{ At float64 }

	// ToLinks is an event for each of a worker's links.
	ToLinks struct {
		Event func(l *Link, now float64) []Action
	}

	// Dial opens a stream, in place of the last one. It keeps trying for Patience seconds.
	Dial struct {
		Hello    sparkjob.Hello
		Patience float64
	}
	// Transmit writes to that stream.
	Transmit struct {
		Header sparkjob.Push
		Update easgd.Update
	}
	// Swept says that a link has done with the window. Pass it to [Worker.Swept].
	Swept struct{}
	// Settle ends a link's part in a join or an exchange. Pass it to [Worker.Settled].
	Settle struct{ Outcome Outcome }
	// Fail ends the worker.
	Fail struct{ Err error }
)

func (Send) isAction()      {}
func (Listen) isAction()    {}
func (Close) isAction()     {}
func (Work) isAction()      {}
func (Store) isAction()     {}
func (Recovered) isAction() {}
func (Log) isAction()       {}
func (Wake) isAction()      {}
func (Dial) isAction()      {}
func (Transmit) isAction()  {}
func (Swept) isAction()     {}
func (Settle) isAction()    {}
func (Fail) isAction()      {}
func (ToLinks) isAction()   {}
func (Order) isAction()     {}

// Task names a kind of Work.
type Task string

// The kinds of Work. Pushes are applied side by side, and beside the others.
const (
	Apply       Task = "apply"
	Publish     Task = "publish"
	Snapshot    Task = "snapshot"
	CopyBuffers Task = "copy buffers"
	CopyBest    Task = "copy best"
	Rebase      Task = "rebase"
)

// Kind classifies an [Error].
type Kind int

// The kinds of error.
const (
	Invalid     Kind = iota
	Mismatch         // another layout or shard
	Fenced           // a newer worker has the rank
	Aborted          // the job has ended
	NotFound         // no such note or best epoch
	TooLarge         // beyond a limit
	Unavailable      // worth trying again
)

// Error is a refusal, which the driver passes on to the peer.
type Error struct {
	Kind    Kind
	Message string
}

func (e *Error) Error() string { return e.Message }

func errorf(kind Kind, format string, args ...any) error {
	return &Error{kind, fmt.Sprintf(format, args...)}
}

// machine gathers the actions of the event in progress.
type machine struct {
	now, wakeAt float64
	actions     []Action
}

func newMachine() machine { return machine{wakeAt: math.Inf(1)} }

func (m *machine) do(action Action) { m.actions = append(m.actions, action) }

func (m *machine) wake(at float64) {
	if at < m.wakeAt {
		m.wakeAt = at
		m.do(Wake{at})
	}
}

func (m *machine) take() (actions []Action) {
	actions, m.actions = m.actions, nil
	return actions
}
