package exchange

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// caller plays a Worker's caller and its link by hand.
type caller struct {
	*Worker
	t *testing.T
}

var paced = Outcome{pacing: sparkjob.Pacing{Period: 10, Density: 0.3}, pause: 2, sent: true, published: true}

func newCaller(t *testing.T, staleness *int, options WorkerOptions) caller {
	settings := sparkjob.DefaultSettings()
	settings.Rule, settings.Workers, settings.Staleness = sparkjob.RuleWhiten, 2, staleness
	w, _ := NewWorker(settings, matrices, sparkjob.Identity{}, "job", make([]float32, matrices.Len()), options)
	c := caller{w, t}
	c.want(w.Join(0), "links")
	c.want(w.Settled(0, 0, Outcome{pacing: paced.pacing, position: sparkjob.Position{Steps: 100}}), "links; train to 110")
	return c
}

func (c caller) push(now float64, steps int64) []Action {
	return c.Copied(now, Copied{Report: sparkjob.Report{Steps: steps}})
}

func (c caller) want(actions []Action, want string) {
	c.t.Helper()
	var got []string
	for _, action := range actions {
		o, isOrder := action.(Order)
		say := func(when bool, format string, args ...any) {
			if when {
				got = append(got, fmt.Sprintf(format, args...))
			}
		}
		say(!isOrder, "links")
		say(o.Add, "add %.1f", o.Share)
		say(o.Copy, "copy")
		say(o.Whole, "whole")
		say(o.Final && o.Step < 1<<60, "train to %d", o.Step)
		say(o.Seconds > 0, "for %g s", o.Seconds)
	}
	if text := strings.Join(got, "; "); text != want {
		c.t.Fatalf("got %q, want %q", text, want)
	}
}

func TestAWorkerTrainsBesideItsExchangeAndThenForItsPause(t *testing.T) {
	c := newCaller(t, nil, WorkerOptions{})
	c.want(c.Ask(1, Train, 110), "copy; train to 150")
	c.want(c.push(1, 10), "links")
	c.want(c.Settled(1.25, 0, paced), "add 0.2; for 2 s")
	c.want(c.Ask(3.25, Train, 125), "copy; train to 165")
	c.want(c.push(3.25, 15), "links")
	c.want(c.Ask(4, Leave, 130), "links")
	c.want(c.Settled(4, 0, Outcome{pacing: paced.pacing}), "add 0.0; copy; whole")
	c.want(c.push(4, 5), "links; links")
	c.want(c.Settled(5, 0, Outcome{pacing: paced.pacing}), "train to 140")
}

func TestAnOverdueExchangeIsWaitedForUnlessAnAcceleratorWouldStandIdle(t *testing.T) {
	for _, accelerated := range []bool{false, true} {
		c := newCaller(t, nil, WorkerOptions{Accelerated: accelerated})
		c.Ask(1, Train, 110)
		if c.push(1, 10); accelerated {
			c.want(c.Ask(5, Train, 150), "for 6 s")
		}
		c.want(c.Ask(11, Train, 150), "links")
		c.want(c.Settled(12, 0, Outcome{pacing: sparkjob.Pacing{Period: 100}}), "add 0.0; copy; train to 550")
	}
}

func TestInLockstepAWorkerWaitsForEachRound(t *testing.T) {
	c := newCaller(t, new(0), WorkerOptions{})
	c.want(c.Ask(1, Train, 110), "copy")
	c.want(c.push(1, 10), "links; links")
	c.want(c.Settled(2, 0, paced), "add 0.0; train to 120")
}
