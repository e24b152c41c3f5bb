package exchange

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const batchSize = 32

// trainer is one attempt of a worker. It obeys a Worker's orders as Python does, and trains on a
// bowl whose bottom is the job's target. agent_test.go has its side of the network.
type trainer struct {
	*simulation
	agent
	rowClient
	rank          int
	attempt       int64
	periodSeconds float64

	x, staging []float32
	at         sparkjob.Position
	report     sparkjob.Report // since its latest push
	order      Order           // the latest
	obeyed     float64
	orders     []Order // that it has yet to obey
	need       Need
	then       func() // follows the final order that it waits for
	quota      int64
	pushes     int
	late       float64 // the seconds that its exchanges took, in all

	dead, frozen, finished bool
	thawed                 []func()
	disturbed              float64 // when a fault last came between it and a server
}

func (t *trainer) String() string { return fmt.Sprintf("worker %d.%d", t.rank, t.attempt) }

func (t *trainer) join() {
	t.x, t.staging = slices.Clone(t.initial), slices.Clone(t.initial)
	t.then = func() {
		copy(t.x, t.staging)
		for i := range t.worker.Fragments() {
			t.worker.Load(i+1, t.x)
		}
		t.at, t.quota = t.worker.Position(), cmp.Or(t.quota, t.plan())
		t.report = sparkjob.Report{Planned: t.quota}
		if t.note("%v goes on from step %d", t, t.at.Steps); t.at.Steps > 0 && !t.pushed[[2]int64{int64(t.rank), t.at.Steps}] {
			t.fail("%v goes on from step %d, whose weights were never pushed", t, t.at.Steps)
		}
		t.joinRows(t.train)
	}
	t.startAgent()
	t.beat()
}

func (t *trainer) beat() {
	t.after(t.settings.Lease/4, t.ifAlive(func() {
		t.toLinks((*Link).Beat)
		t.beat()
	}))
}

// ifAlive wraps what the worker's own process does. Its agent is another, and does not freeze with it.
func (t *trainer) ifAlive(f func()) func() {
	return func() {
		if t.frozen {
			t.thawed = append(t.thawed, f)
		} else if !t.dead && !t.finished {
			f()
		}
	}
}

// train takes some steps, which are a sixth of a period at most. An epoch is a part of the quota.
func (t *trainer) train() {
	batch, left := int64(cmp.Or(t.order.Batch, batchSize)), t.quota*int64(t.at.Epochs+1)/int64(t.epochs)-t.at.Samples
	switch {
	case t.at.Epochs >= t.epochs:
		t.ask(Leave, t.finish)
		return
	case left <= 0 && t.epochs > epochs:
		t.report.EpochEnd = &sparkjob.EpochEnd{}
		t.at.Advance(sparkjob.Report{EpochEnd: t.report.EpochEnd})
		t.ask(EndEpoch, t.train)
		return
	case left <= 0:
		t.report.EpochEnd = &sparkjob.EpochEnd{Loss: math.Abs(float64(t.at.Epochs+1-bestEpoch)) + 0.1*t.rng.Float64(), Weight: 1}
		t.at.Advance(sparkjob.Report{EpochEnd: t.report.EpochEnd})
		t.ask(Exchange, t.train)
		return
	}
	steps := max(1, min(t.period/6, t.order.Step-t.at.Steps, (left+batch-1)/batch))
	stepSeconds := t.periodSeconds / float64(t.period) * float64(batch) / batchSize * (0.8 + 0.4*t.rng.Float64())
	t.after(float64(steps)*stepSeconds, t.ifAlive(func() {
		t.learn(1 - float32(math.Pow(0.5, float64(steps*batch)/float64(t.period*batchSize))))
		report := sparkjob.Report{Steps: steps, Samples: steps * batch, Loss: new(float32(1)), Batch: int(batch), StepSeconds: stepSeconds}
		t.at.Advance(report)
		t.report.Merge(report)
		if o := t.order; t.at.Steps >= o.Step || o.Seconds > 0 && t.now >= t.obeyed+o.Seconds {
			t.ask(Train, t.train)
		} else {
			t.obey()
			t.train()
		}
	}))
}

// learn goes a share of the way to the target.
func (t *trainer) learn(share float32) {
	x, target, noise := t.x[:weights], t.target[:weights], t.noise[t.rng.IntN(len(t.noise)-weights):][:weights]
	for i := range x {
		x[i] += share * (target[i] - x[i] + 2*noise[i])
	}
	t.x[len(t.x)-1] = float32(t.at.Steps)
}

func (t *trainer) ask(need Need, then func()) {
	t.need, t.then = need, then
	t.toWorker(t.worker.Ask(t.now, need, t.at.Steps))
	t.obey()
}

// hear takes an order. One that came unasked waits for the end of a step.
func (t *trainer) hear(orders ...Order) {
	t.orders = append(t.orders, orders...)
	t.after(0, t.ifAlive(func() {
		if t.then != nil {
			t.obey()
		}
	}))
}

func (t *trainer) obey() {
	for len(t.orders) > 0 {
		o := t.orders[0]
		t.orders, t.order, t.obeyed, t.quota = t.orders[1:], o, t.now, cmp.Or(o.Quota, t.quota)
		t.worker.Add(o, t.x)
		if t.worker.Fill(o.CopyFragment, t.x); o.AddFragment+o.CopyFragment > 0 {
			t.toWorker(t.worker.Passed(t.now))
		}
		then := t.then
		resume := func() {
			if o.Copy {
				t.copyOut()
			}
			if t.then = then; o.Final {
				t.then = nil
				then()
			}
		}
		if t.then = nil; o.Copy && (t.need == Exchange || t.need == EndEpoch) && t.hasExtraState {
			t.flushRows(func() { t.postExtraState(resume) })
			return
		} else if o.Copy && t.need != Train && len(t.tables) > 0 {
			t.flushRows(func() { resume(); t.hear() })
			return
		}
		if resume(); o.Final {
			return
		}
	}
}

func (t *trainer) copyOut() {
	t.note("%v pushes at step %d, for %q", t, t.at.Steps, t.need)
	if t.need == Leave {
		for i := range marks {
			t.x[weights+i] += t.target[(i+t.rank)%weights]
		}
	}
	report := t.report
	t.pushes, t.report = t.pushes+1, sparkjob.Report{}
	report.RowsPending = t.need == Train && !t.handOverRows()
	if copy(t.staging, t.x); !t.worker.interim && !report.RowsPending {
		t.pushed[[2]int64{int64(t.rank), t.at.Steps}] = true
	}
	for _, table := range t.tables { // their first values stay in staging
		copy(t.staging[table.Offset:], t.initial[table.Offset:][:table.Rows*table.Width])
	}
	if t.toWorker(t.worker.Copied(t.now, report)); t.need == Leave && t.leaving != nil && t.rng.IntN(t.unfinished+1) <= 1 {
		t.leaving()
	}
}

// postExtraState leaves the worker's epochs with shard 0. It does not repeat what that has taken.
func (t *trainer) postExtraState(then func()) {
	note, srv := sparkjob.Note{Rank: t.rank, Data: []byte{byte(t.at.Epochs)}}, t.servers[0]
	srv.post(note, func(taken bool) {
		t.after(t.latency+0.1, t.ifAlive(func() {
			if taken {
				then()
			} else {
				t.postExtraState(then)
			}
		}))
	})
}

func (t *trainer) finish() {
	t.note("%v has finished", t)
	if t.finished = true; t.trainers[t.rank] == t {
		t.unfinished--
	}
	t.hangUp(0)
}

func (t *trainer) die(unnoticed float64) {
	t.dead = true
	t.hangUp(unnoticed)
}

func (t *trainer) freeze(seconds float64) {
	t.note("%v freezes for %.0f s", t, seconds)
	t.frozen = true
	t.after(seconds, func() {
		waiting := t.thawed
		t.frozen, t.thawed, t.disturbed = false, nil, t.now
		for _, f := range waiting {
			t.ifAlive(f)()
		}
	})
}
