package exchange

import (
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// sweep takes some fragments through the window, one after another: out of the weights at the start of an exchange, or
// into them at its end. The caller and the links alternate at the window, and training may go on in between.
type sweep struct {
	fragment int // 0 between sweeps
	left     []int
	adding   bool
	drop     float32 // the [Order.Share] of those that were in the latest exchange
	busy     int     // links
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
	case len(s.left) == 0 && s.adding:
		s.fragment, w.unsettled = 0, 0
		w.order()
	case len(s.left) == 0:
		s.fragment = 0
		w.settle()
	case s.adding:
		s.fragment, s.left = s.left[0], s.left[1:]
		w.toLinks()
	default:
		s.fragment, s.left = s.left[0], s.left[1:]
		w.next.CopyFragment = s.fragment
		w.answer(false)
	}
}

func (w *Worker) share() float32 {
	if !w.turns[w.sweep.fragment-1].latest {
		return 0
	}
	return w.sweep.drop
}

func (w *Worker) toLinks() {
	s, share := w.sweep, w.share()
	w.sweep.busy = len(w.links)
	w.do(ToLinks{func(l *Link, now float64) []Action { return l.sweep(now, s, share) }})
}

// Passed follows an order with a fragment.
func (w *Worker) Passed(now float64) []Action {
	if w.now = now; w.sweep.adding {
		w.nextFragment()
	} else {
		w.toLinks()
	}
	return w.take()
}

// Swept takes a link's [Swept].
func (w *Worker) Swept(now float64) []Action {
	w.now, w.sweep.busy = now, w.sweep.busy-1
	switch {
	case w.sweep.busy > 0:
	case w.sweep.adding:
		w.next.AddFragment, w.next.Share = w.sweep.fragment, w.share()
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

// sweep works on the window. With the last fragment of a draft, it sends that.
func (l *Link) sweep(now float64, s sweep, share float32) []Action {
	return l.event(now, func() error {
		l.do(Swept{})
		d := l.draft
		if s.adding {
			l.replica.Give(s.fragment, share)
		}
		if s.adding || d == nil {
			return nil
		}
		if l.replica.Take(s.fragment, d.options); len(s.left) > 0 {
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
