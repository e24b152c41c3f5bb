package exchange

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// trainer is one attempt of a worker. It drives its Links as bridge/agent does, from a
// training loop like Python's, on a bowl whose bottom is the job's target.
type trainer struct {
	*simulation
	route
	rank          int
	attempt       int64
	periodSeconds float64

	x, staging     []float32
	links          []*Link
	wires          []*wire // by shard; nil while it dials
	dials          []int   // counts them, so that an old stream is not heard
	alarms         []float64
	unsettled      int
	then           func() // follows the turn in progress
	at             sparkjob.Position
	steps          int64   // since its latest push
	collected      float64 // when its latest turn ended
	pushes         int
	touched, named [headRows]bool // the table's rows that have moved, and those of the latest push
	late           float64        // the seconds that its exchanges took, in all

	dead, frozen, finished bool
	thawed                 []func()
	disturbed              float64 // when a fault last came between it and a server
}

func (t *trainer) String() string { return fmt.Sprintf("worker %d.%d", t.rank, t.attempt) }

func (t *trainer) join() {
	t.x = slices.Clone(t.initial)
	t.staging = slices.Clone(t.x)
	hello := sparkjob.Hello{Job: "job", LayoutDigest: t.layout.Digest(), Beats: true}
	hello.Rank, hello.Attempt, hello.Session = t.rank, t.attempt, t.String()
	for i, shard := range t.settings.Split(t.layout) {
		hello.Shard = i
		t.links = append(t.links, NewLink(t.settings, hello, shard, t.staging))
	}
	n := len(t.links)
	t.wires, t.dials, t.alarms = make([]*wire, n), make([]int, n), make([]float64, n)
	t.turn(func(l *Link) []Action { return l.Join(t.now, t.settings.Workers, 30) })
	t.then = func() {
		t.at = Agree(t.links)
		for _, l := range t.links {
			l.Stage()
		}
		copy(t.x, t.staging)
		t.note("%v goes on from step %d", t, t.at.Steps)
		t.train()
	}
	t.beat()
}

func (t *trainer) beat() {
	t.after(t.settings.Lease/4, t.ifAlive(func() {
		t.each(func(l *Link) []Action { return l.Beat(t.now) })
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

func (t *trainer) train() {
	period := int64(t.settings.Pacing().Period)
	switch {
	case t.at.EpochSteps+t.steps >= periodsPerEpoch*period:
		loss := math.Abs(float64(t.at.Epochs+1-bestEpoch)) + 0.1*t.rng.Float64()
		report := t.takeSteps()
		report.EpochEnd = &sparkjob.EpochEnd{Loss: loss, Weight: 1}
		t.exchange(report, false)
	case t.at.Epochs >= epochs:
		t.exchange(sparkjob.Report{}, true)
	case t.heedsCadence():
		t.learn(period/6, 0.11, func() {
			if t.due() {
				t.exchange(t.takeSteps(), false)
			} else {
				t.train()
			}
		})
	default:
		t.learn(period, 0.5, func() { t.exchange(t.takeSteps(), false) })
	}
}

// heedsCadence leaves some workers to exchange after every period, as a program may that drives an agent itself.
func (t *trainer) heedsCadence() bool { return t.settings.Paced() && (t.allHeed || t.rank%3 != 1) }

// learn takes some steps, which go a share of the way to the target.
func (t *trainer) learn(steps int64, share float32, then func()) {
	t.after(t.periodSeconds*float64(steps)/float64(t.settings.Pacing().Period)*(0.8+0.4*t.rng.Float64()), t.ifAlive(func() {
		noise := t.noise[t.rng.IntN(len(t.noise)-weights):]
		for i, target := range t.target {
			if t.settings.Tables != "" && i >= headStart {
				row := (i - headStart) / headWidth
				if noise[row] < -0.004 { // a third of the rows are not in these steps
					continue
				}
				t.touched[row] = true
			}
			t.x[i] += share * (target - t.x[i] + 2*noise[i])
		}
		t.x[weights], t.steps = float32(t.at.Steps), t.steps+steps
		then()
	}))
}

func (t *trainer) due() bool {
	switch cadence := t.links[0].Cadence(); {
	case t.steps >= int64(cadence.Longest):
		return true
	case t.unsettled > 0:
		return false
	case cadence.Pause > 0:
		return t.now-t.collected >= cadence.Pause
	default:
		return t.steps >= int64(cadence.Period)
	}
}

func (t *trainer) takeSteps() (report sparkjob.Report) {
	if t.steps > 0 {
		report = sparkjob.Report{Steps: t.steps, Samples: 32 * t.steps, Loss: new(float32(1))}
	}
	t.steps = 0
	return report
}

// exchange ends the exchange that is under way, and begins the next.
func (t *trainer) exchange(report sparkjob.Report, last bool) {
	t.collect(report.Steps > 0 && report.EpochEnd == nil && !t.settings.Lockstep(), func() {
		t.note("%v pushes at step %d, last: %v", t, t.at.Steps+report.Steps, last)
		t.at.Advance(report)
		copy(t.staging, t.x)
		if t.pushes++; t.settings.Tables != "" && !last {
			t.nameRows()
		}
		t.turn(func(l *Link) []Action { return l.Begin(t.now, report, last) })
		switch {
		case last:
			t.collect(false, t.finish)
		case t.settings.Lockstep():
			t.collect(false, t.train)
		default:
			t.train()
		}
	})
}

// nameRows also spoils the others, which the exchange must not read.
func (t *trainer) nameRows() {
	var starts []int64
	t.named, t.touched = t.touched, [headRows]bool{}
	for row, named := range t.named {
		if start := headStart + row*headWidth; named {
			starts = append(starts, int64(start))
		} else {
			t.staging[start] = float32(math.NaN())
		}
	}
	for _, l := range t.links {
		l.Only(starts)
	}
}

func (t *trainer) collect(maySkip bool, then func()) {
	if t.unsettled == 0 {
		then()
		return
	}
	t.then = then
	t.each(func(l *Link) []Action { return l.Hurry(t.now, maySkip) })
}

func (t *trainer) finish() {
	t.note("%v has finished", t)
	if t.finished = true; t.trainers[t.rank] == t {
		t.unfinished--
	}
	t.hangUp(0)
}

func (t *trainer) hangUp(unnoticed float64) {
	for shard, w := range t.wires {
		if t.dials[shard]++; w != nil {
			w.cut(unnoticed)
		}
	}
}

func (t *trainer) turn(event func(*Link) []Action) {
	t.unsettled = len(t.links)
	t.each(event)
}

func (t *trainer) each(event func(*Link) []Action) {
	for shard, l := range t.links {
		t.do(shard, event(l))
	}
}

func (t *trainer) do(shard int, actions []Action) {
	l := t.links[shard]
	for _, action := range actions {
		switch a := action.(type) {
		case Dial:
			t.dials[shard]++
			t.wires[shard] = nil
			t.dial(shard, t.dials[shard], a.Hello)
		case Transmit:
			if t.wires[shard].transmit(a); a.Header.Seq > 0 && t.rng.Float64() < t.duplicates {
				t.wires[shard].transmit(a)
			}
		case Wake:
			t.alarms[shard] = a.At
			t.clock.at(a.At, func() {
				if !t.dead && t.alarms[shard] == a.At {
					t.do(shard, l.Tick(t.now))
				}
			})
		case Settle:
			t.after(0, func() { t.settled(shard, a.Err) })
		}
	}
	if w := t.wires[shard]; w != nil && len(w.toWorker) > 0 {
		t.after(0, w.deliver)
	}
}

func (t *trainer) dial(shard, number int, hello sparkjob.Hello) {
	l, current := t.links[shard], func() bool { return !t.dead && t.dials[shard] == number }
	again := func() { t.after(0.5, func() { t.dial(shard, number, hello) }) }
	t.after(t.latency, func() {
		if !current() {
			return
		}
		t.wires[shard] = t.servers[shard].open(&wire{
			route: t.route, hello: hello, redial: again,
			wants: func() bool { return current() && l.Listening() },
			hear:  func(p Packet) { t.do(shard, l.Hear(t.now, p)) },
		})
		if t.wires[shard] == nil {
			again()
		}
	})
}

func (t *trainer) settled(shard int, err error) {
	l := t.links[shard]
	refusal, _ := errors.AsType[*Error](err)
	switch {
	case t.dead:
		return
	case refusal != nil && refusal.Kind == Fenced && t.trainers[t.rank] != t:
		t.note("%v is fenced", t)
		t.die(0)
		return
	case err != nil:
		t.fail("%v failed on shard %d: %v", t, shard, err)
	case !t.settings.Lone && checksum(must(l.replica.Snapshot(false))) != t.servers[shard].published[l.state.Version]:
		t.fail("the replica of %v is not version %d of shard %d", t, l.state.Version, shard)
	}
	if t.unsettled--; t.unsettled > 0 {
		return
	}
	if t.collected = t.now; l.seq > 0 {
		t.correct()
	}
	if then := t.then; then != nil {
		t.then = nil
		t.ifAlive(then)()
	}
}

func (t *trainer) correct() {
	var share float32
	if t.late += t.now - t.links[0].lap.began; t.heedsCadence() {
		share = Retarget(t.links)
	}
	ruled := weights
	if t.settings.Tables != "" {
		ruled = headStart
		starts, taken := Corrected(t.links)
		for _, start := range starts {
			for i := start; i < start+headWidth; i++ {
				t.x[i] += t.staging[i]
			}
		}
		for row, named := range t.named {
			t.touched[row] = t.touched[row] || named && !taken
		}
	}
	for i, x := range t.staging[:ruled] {
		if share > 0 {
			x = share * (x - t.x[i])
		}
		t.x[i] += x
	}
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
