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
	c.want(w.Settled(0, 0, Outcome{pacing: paced.pacing, trail: sparkjob.Position{Steps: 100}.Trail()}), "links; train to 110; for 50 s")
	return c
}

func (c caller) push(now float64, steps int64) []Action {
	return c.Copied(now, sparkjob.Report{Steps: steps})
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
		say(o.Copy && c.interim, "interim")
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
	c.want(c.Settled(4, 0, Outcome{pacing: paced.pacing}), "add 0.0; copy")
	c.want(c.push(4, 5), "links; links")
	c.want(c.Settled(5, 0, Outcome{pacing: paced.pacing}), "train to 140; for 49 s")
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
	c.want(c.Settled(2, 0, paced), "add 0.0; train to 120; for 49 s")
}

func TestUnderAGrownPeriodAWorkerReportsBetweenItsExchanges(t *testing.T) {
	c, grown := newCaller(t, nil, WorkerOptions{}), Outcome{pacing: sparkjob.Pacing{Period: 100}}
	c.Ask(1, Train, 110)
	c.push(1, 10)
	c.want(c.Settled(1.5, 0, Outcome{pacing: grown.pacing, pause: 4, sent: true, published: true}), "add 0.4; for 4 s")
	c.want(c.Ask(1.75, Train, 122), "train to 510; for 0.25 s")
	c.want(c.Ask(2, Train, 130), "copy; interim; train to 510; for 3.5 s")
	c.push(2, 20)
	c.want(c.Settled(2.5, 0, grown), "add 0.0; for 3 s")
	c.want(c.Ask(5, Train, 142), "train to 510; for 0.5 s") // the weights are about to follow
	c.want(c.Ask(5.5, Train, 144), "copy; train to 544")
}

func TestSlowStepsArePushedWithinAMinute(t *testing.T) {
	c := newCaller(t, nil, WorkerOptions{})
	c.want(c.Ask(30, Train, 101), "train to 110; for 20 s")
	c.want(c.Ask(60, Train, 102), "copy; train to 142")
}

func TestOnlyTheFirstEpochsEndWithAnExchange(t *testing.T) {
	c := newCaller(t, nil, WorkerOptions{})
	for epoch := range 20 {
		c.Ask(float64(epoch), EndEpoch, int64(101+epoch))
		// The period's tenth step is due in any case.
		if want := epoch >= youngEpochs && epoch != youngEpochs+9; c.interim != want {
			t.Errorf("epoch %d ends without weights: %v", epoch+1, c.interim)
		}
		c.Copied(float64(epoch), sparkjob.Report{Steps: 1, EpochEnd: &sparkjob.EpochEnd{}})
		c.Settled(float64(epoch), 0, Outcome{pacing: paced.pacing})
	}
}
