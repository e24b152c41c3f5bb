package exchange

import (
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// sweep takes the fragments through the window, one after another: out of the weights at the start of an exchange, or
// into them at its end. The caller and the links take turns at the window, and training may go on between any two turns.
type sweep struct {
	fragment int // 0 between sweeps
	adding   bool
	share    float32
	busy     int // links
}

// Fragments returns those of the model, which has none without a window.
func (w *Worker) Fragments() []sparkjob.Fragment { return w.fragments }

// Prime starts the worker from a fragment's weights, which are now in the window. Each must come before Join. So
// must 0, for all the rest, if staging has changed since the worker was made.
func (w *Worker) Prime(fragment int) {
	for _, l := range w.links {
		l.replica.Prime(fragment)
	}
}

// beginSweep holds the exchange open, as one more link would.
func (w *Worker) beginSweep(s sweep) {
	w.sweep, w.unsettled = s, w.unsettled+1
	w.nextFragment()
}

func (w *Worker) nextFragment() {
	switch s := &w.sweep; {
	case s.fragment == len(w.fragments) && s.adding:
		s.fragment, w.unsettled = 0, 0
		w.order()
	case s.fragment == len(w.fragments):
		s.fragment = 0
		w.settle()
	case s.adding:
		s.fragment++
		w.linksTurn()
	default:
		s.fragment++
		w.next.CopyFragment = s.fragment
		w.answer(false)
	}
}

func (w *Worker) linksTurn() {
	s, last := w.sweep, w.sweep.fragment == len(w.fragments)
	w.sweep.busy = len(w.links)
	w.do(ToLinks{func(l *Link, now float64) []Action { return l.sweep(now, s, last) }})
}

// Passed follows an order with a fragment.
func (w *Worker) Passed(now float64) []Action {
	if w.now = now; w.sweep.adding {
		w.nextFragment()
	} else {
		w.linksTurn()
	}
	return w.take()
}

// Swept takes a link's [Swept].
func (w *Worker) Swept(now float64) []Action {
	w.now, w.sweep.busy = now, w.sweep.busy-1
	switch {
	case w.sweep.busy > 0:
	case w.sweep.adding:
		w.next.AddFragment, w.next.Share = w.sweep.fragment, w.sweep.share
		w.answer(false)
	default:
		w.nextFragment()
	}
	return w.take()
}

// draft is a push whose fragments are being taken. Until it is sent, its link takes in no reply, as between exchanges.
type draft struct {
	header  sparkjob.Push
	options easgd.PushOptions
	wait    *wait
	hurry   func() // if the caller has begun to wait
}

// sweep takes its turn at the window. With the last fragment of a draft, it sends that.
func (l *Link) sweep(now float64, s sweep, last bool) []Action {
	return l.event(now, func() error {
		l.do(Swept{})
		d := l.draft
		if s.adding {
			l.replica.Give(s.fragment, s.share)
		}
		if s.adding || d == nil {
			return nil
		}
		if l.replica.Take(s.fragment, d.options); !last {
			return nil
		}
		l.draft, l.wait = nil, d.wait
		l.redial()
		err := l.send(d.header, d.options)
		if err == nil && d.hurry != nil {
			d.hurry()
		}
		return err
	})
}
