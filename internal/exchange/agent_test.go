package exchange

import (
	"errors"
	"slices"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// agent is the process that drives a trainer's Worker and Links, as bridge/agent does.
type agent struct {
	route
	worker *Worker
	links  []*Link
	wires  []*wire // by shard; nil while it dials
	dials  []int   // counts them, so that an old stream is not heard
	alarms []float64
}

func (t *trainer) startAgent() {
	id := sparkjob.Identity{Rank: t.rank, Attempt: t.attempt, Session: t.String()}
	options := WorkerOptions{Quorum: t.settings.Workers, QuorumWait: 30, Accelerated: t.accelerated, Window: make([]float32, t.window)}
	t.worker, t.links = NewWorker(t.settings, t.layout, id, "job", t.staging, options)
	n := len(t.links)
	t.wires, t.dials, t.alarms = make([]*wire, n), make([]int, n), make([]float64, n)
	for i := range t.worker.Fragments() {
		t.worker.Fill(i+1, t.x)
		t.worker.Prime(i + 1)
	}
	t.toWorker(t.worker.Join(t.now))
}

func (t *trainer) toWorker(actions []Action) {
	for _, action := range actions {
		switch a := action.(type) {
		case ToLinks:
			t.toLinks(a.Event)
		case Order:
			t.hear(a)
		}
	}
}

func (t *trainer) toLinks(event func(*Link, float64) []Action) {
	for shard, l := range t.links {
		t.do(shard, event(l, t.now))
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
			t.transmit(t.wires[shard], a)
		case Wake:
			t.alarms[shard] = a.At
			t.clock.at(a.At, func() {
				if !t.dead && t.alarms[shard] == a.At {
					t.do(shard, l.Tick(t.now))
				}
			})
		case Swept:
			t.after(0, func() {
				if !t.dead {
					t.toWorker(t.worker.Swept(t.now))
				}
			})
		case Settle:
			t.after(0, func() { t.settled(shard, a.Outcome) })
		case Fail:
			t.after(0, func() { t.failed(shard, a.Err) })
		}
	}
	if w := t.wires[shard]; w != nil && len(w.toWorker) > 0 {
		t.after(0, w.deliver)
	}
}

// transmit holds a packet back until the shards have the rows of the steps that it counts.
func (t *trainer) transmit(w *wire, packet Transmit) {
	packet.Update = easgd.Update{slices.Concat(packet.Update...)}
	t.afterRows(t.needed, func() {
		if w.transmit(packet); packet.Header.Seq > 0 && t.rng.Float64() < t.duplicates {
			w.transmit(packet)
		}
	})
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

func (t *trainer) settled(shard int, outcome Outcome) {
	if t.dead {
		return
	}
	if l := t.links[shard]; !t.settings.Lone && checksum(must(l.replica.Snapshot(false)), l.shard) != t.servers[shard].published[l.state.Version] {
		t.fail("the replica of %v is not version %d of shard %d", t, l.state.Version, shard)
	}
	if t.worker.unsettled == 1 && t.worker.joined {
		t.late += t.now - t.worker.began
	}
	t.toWorker(t.worker.Settled(t.now, shard, outcome))
}

func (t *trainer) failed(shard int, err error) {
	switch refusal, _ := errors.AsType[*Error](err); {
	case t.dead:
	case refusal != nil && refusal.Kind == Fenced && t.trainers[t.rank] != t:
		t.note("%v is fenced", t)
		t.die(0)
	default:
		t.fail("%v failed on shard %d: %v", t, shard, err)
	}
}

func (t *trainer) hangUp(unnoticed float64) {
	for shard, w := range t.wires {
		if t.dials[shard]++; w != nil {
			w.cut(unnoticed)
		}
	}
}
