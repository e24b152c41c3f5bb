package exchange

import (
	"cmp"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// A worker drops this share of what it has learnt since its push for each period by which
	// the reply was late, within bounds.
	dropPerPeriod, leastDrop, mostDrop = 0.8, 0.1, 0.5
)

// WorkerOptions say how a worker joins and trains.
type WorkerOptions struct {
	// Quorum is how many ranks to wait for, so that a short job's first worker does
	// not finish alone. After QuorumWait seconds the worker starts without them.
	Quorum     int     `json:"quorum"`
	QuorumWait float64 `json:"quorum_wait"`
	// Accelerated says that steps run on a device, which would stand idle if they waited for the CPU.
	Accelerated bool `json:"accelerated"`
	// Window, if it is not empty, takes the place of the dense weights in staging; see [sparkjob.Settings.WindowLen].
	Window []float32 `json:"-"`
}

// Worker is a worker's loop: it decides when to push, wait, correct and leave. Its caller trains,
// and obeys each [Order]. Its links carry the exchanges out.
//
// It reaches a link only through [ToLinks], but for the link's replica, which is its own to use
// from the Settle of all links until their next Begin.
type Worker struct {
	machine
	settings sparkjob.Settings
	options  WorkerOptions
	links    []*Link
	staging  []float32

	fragments []sparkjob.Fragment
	turns     []turn  // one for each
	through   float64 // see [sparkjob.Reply.Through]; as of the latest exchange of weights
	sweep     sweep

	outcomes     []Outcome // by shard, of the latest join or exchange
	unsettled    int       // links
	joined, left bool
	position     sparkjob.Position // as of the latest push

	need  Need  // that the caller waits for; "" while it trains
	steps int64 // as it last said
	next  Order // what the caller has yet to hear

	schedule
	interim    bool // the latest exchange was; see [sparkjob.Report.Interim]
	tableBytes int  // since the latest that was not
	hurried    bool // its links have been told that the caller waits
	overdue    bool // and that was for the next exchange, which must then follow at once
}

// NewWorker starts from the weights now in staging, the model's flat vector. The driver runs each of the
// links, and its first event must be a Join.
func NewWorker(settings sparkjob.Settings, layout sparkjob.Layout, id sparkjob.Identity, job string, staging []float32, options WorkerOptions) (*Worker, []*Link) {
	w := &Worker{machine: newMachine(), settings: settings, options: options, staging: staging, outcomes: make([]Outcome, settings.Shards)}
	hello := sparkjob.Hello{Job: job, Identity: id, LayoutDigest: layout.Digest()}
	shards := settings.Split(layout)
	placed, fragments := sparkjob.Place(shards, staging, options.Window)
	w.fragments, w.turns = fragments, newTurns(placed, len(fragments))
	for i, shard := range shards {
		hello.Shard = i
		w.links = append(w.links, newLink(settings, hello, shard, placed[i]))
	}
	return w, w.links
}

// Join enters the job. Its order has the caller load the published centre from staging, and then each fragment after a [Worker.Stage].
func (w *Worker) Join(now float64) []Action {
	w.now, w.need, w.unsettled = now, Rest, len(w.links)
	options := w.options
	w.do(ToLinks{func(l *Link, now float64) []Action { return l.join(now, options.Quorum, options.QuorumWait) }})
	return w.take()
}

// Ask says that the caller has taken so many steps in all, and waits for orders until one is Final.
func (w *Worker) Ask(now float64, need Need, steps int64) []Action {
	w.now, w.need, w.steps = now, need, steps
	switch {
	case w.unsettled == 0:
		w.order()
	case need == Train && !w.due():
		w.answer(true)
	default:
		w.hurry()
	}
	return w.take()
}

// Copied follows an order to Copy, and begins an exchange.
func (w *Worker) Copied(now float64, report sparkjob.Report) []Action {
	w.now, w.reported = now, now
	w.unsettled, w.hurried, w.overdue = len(w.links), false, false
	w.position.Advance(report)
	w.tableBytes, report.TableBytes = w.tableBytes+report.TableBytes, 0
	if report.Interim = w.interim; !w.interim && w.settings.Bandwidth != "" {
		report.TableBytes, w.tableBytes = w.tableBytes, 0
	}
	last, fragments := w.need == Leave, w.dueFragments()
	w.left = last
	w.do(ToLinks{func(l *Link, now float64) []Action { return l.begin(now, report, last, len(fragments) > 0) }})
	if w.need != "" {
		w.need = Rest
		w.hurry()
	}
	if len(fragments) > 0 {
		w.beginSweep(sweep{left: fragments})
	}
	return w.take()
}

// Settled takes a link's [Settle].
func (w *Worker) Settled(now float64, shard int, outcome Outcome) []Action {
	w.now, w.outcomes[shard] = now, outcome
	w.settle()
	return w.take()
}

func (w *Worker) settle() {
	if w.unsettled--; w.unsettled > 0 {
		return
	}
	if pause := w.outcomes[0].pause; pause > 0 {
		w.pushAt = w.now + pause
	}
	if !w.joined {
		w.agree()
	} else if !w.left {
		w.correct()
	}
	if owed := w.owedFragments(); !w.left && len(owed) > 0 {
		w.beginSweep(sweep{left: owed, adding: true, drop: w.next.Share})
	} else {
		w.order()
	}
}

// agree goes on from the earliest of the shards' positions, since one of them may have lost steps in a restart.
func (w *Worker) agree() {
	at := slices.MinFunc(w.outcomes, func(a, b Outcome) int {
		return cmp.Or(cmp.Compare(a.trail.Position.Steps, b.trail.Position.Steps), cmp.Compare(a.trail.Position.Epochs, b.trail.Position.Epochs))
	}).trail.Position
	w.joined, w.position, w.steps = true, at, at.Steps
	w.schedule = schedule{pushed: at.Steps, began: w.now, reported: w.now}
	w.through = w.outcomes[0].through - 1/float64(w.turnsInPeriod())
	for i := range w.turns {
		w.turns[i].chosen = w.now
	}
	w.do(ToLinks{func(l *Link, _ float64) []Action { l.moveTo(at); return nil }})
	w.Stage(0)
}

// correct makes an order of the correction in staging. What a worker has learnt since its push, it
// learnt away from the new centre, and that partly repeats it. So where it can, it drops some of that too.
func (w *Worker) correct() {
	if w.settings.Paced() && !slices.ContainsFunc(w.outcomes, func(o Outcome) bool { return !o.published }) {
		w.next.Share = float32(min(mostDrop, max(leastDrop, dropPerPeriod*(w.now-w.began)/max(w.interval, 1e-9))))
		for _, l := range w.links {
			l.replica.Target(w.next.Share)
		}
	}
	sent := !slices.ContainsFunc(w.outcomes, func(o Outcome) bool { return !o.sent })
	for i := range w.turns {
		w.turns[i].due = w.turns[i].due && !sent
	}
	w.next.Adopt = slices.ContainsFunc(w.outcomes, func(o Outcome) bool { return o.adopted })
	w.next.Add = !w.settings.Lone
}

// hurry has the links end the exchange as soon as they may.
func (w *Worker) hurry() {
	if !w.hurried {
		w.hurried, w.overdue = true, w.need == Train
		maySkip, outrun := w.overdue, w.steps-w.position.Steps >= int64(w.outcomes[0].pacing.Period)
		w.do(ToLinks{func(l *Link, now float64) []Action { return l.hurry(now, maySkip, outrun) }})
	}
}

// order is for the time between exchanges.
func (w *Worker) order() {
	switch due := w.overdue || w.due(); {
	case w.need == Train && !due && w.reportDue(), w.need == EndEpoch && !due && !w.epochExchanges():
		w.interim = true
	case w.need == Train && !due, w.need == Rest, w.need == "":
		w.answer(w.need != "")
		return
	default:
		interval := w.chooseFragments(w.need == Exchange || w.need == Leave || w.need == EndEpoch && w.epochExchanges())
		w.interim, w.schedule = false, schedule{pushed: w.steps, began: w.now, interval: interval}
	}
	w.next.Copy = true
	w.answer(w.need != Leave && !w.settings.Lockstep())
}

func (w *Worker) answer(final bool) {
	o, news := w.next, w.outcomes[0]
	o.Exchanging = o.Copy || w.unsettled > 0
	o.Sweeping = w.sweep.fragment > 0 && (w.sweep.adding || len(w.sweep.left) > 0 || o.CopyFragment == 0) || o.Copy && len(w.dueFragments()) > 0
	o.Final, o.Stop, o.Period = final, news.stop, news.pacing.Period
	o.Batch, o.Quota, o.From, o.To = news.assignment.Batch, news.assignment.Quota, news.assignment.From, news.assignment.To
	o.Damping = cmp.Or(news.assignment.Damping, 1)
	var until float64
	if o.Step, until = w.nextAsk(o.Exchanging); !math.IsInf(until, 1) {
		o.Seconds = max(1e-9, until-w.now)
	}
	if w.next = (Order{}); final {
		w.need = ""
	}
	w.do(o)
}

// Position returns how far the rank had come with its latest push or, before one, with earlier workers.
func (w *Worker) Position() sparkjob.Position { return w.position }

// Stage may follow Join or Rest. It writes a fragment of the published centre to the window or, given 0, all the rest to staging.
func (w *Worker) Stage(fragment int) {
	for _, l := range w.links {
		l.replica.Stage(fragment)
	}
}
