package exchange

import (
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func pacedSimulation(workers int) *simulation {
	settings := sparkjob.DefaultSettings()
	settings.Rule, settings.Workers = sparkjob.RuleWhiten, workers
	return newSimulation(1, settings)
}

// All times here are simulated.
func TestRoundsLineUpWhateverTheWorkersStartsSpeedsAndLinks(t *testing.T) {
	s := pacedSimulation(4)
	for rank, period := range []float64{1, 1, 1.5, 2} {
		s.launch(rank, 0.3*float64(rank), period, route{latency: []float64{0.001, 0.05}[rank%2], upRate: 1e7, downRate: 1e7})
	}
	s.runUntil(1e4, func() bool { return s.trainers[0].at.Epochs == 1 })
	var before []trainer
	for _, w := range s.trainers {
		before = append(before, *w)
	}
	began := s.now
	s.runUntil(1e4, func() bool { return s.trainers[0].at.Epochs == epochs })
	var steps, pushes float64
	for rank, w := range s.trainers {
		steps, pushes = steps+float64(w.at.Steps-before[rank].at.Steps), pushes+float64(w.pushes-before[rank].pushes)
		if late := (w.late - before[rank].late) / (s.now - began); late > 0.4 {
			t.Errorf("%v awaited replies for %.2f of the time", w, late)
		}
	}
	if period := steps / pushes; period < 10 || period > 14 {
		t.Errorf("the mean period was %.1f steps", period)
	}
	s.run()
	s.report(t, "differing workers")
}

func TestRoundsGoOnWithoutAFrozenWorkerLongBeforeItsLeaseEnds(t *testing.T) {
	s := pacedSimulation(3)
	for rank := range s.trainers {
		s.launch(rank, 0, 1, fastRoute)
	}
	s.runUntil(1e4, func() bool { return s.trainers[0].pushes == 5 })
	s.trainers[2].freeze(20)
	s.trainers[2].disturbed = s.now
	version := s.servers[0].center.values.Version()
	s.runUntil(15, func() bool { return false })
	if rounds := s.servers[0].center.values.Version() - version; rounds < 12 {
		t.Errorf("%d rounds ended in 15 periods", rounds)
	}
	s.run()
	s.report(t, "a frozen worker")
}

func TestAJobsTablesCountAgainstItsBandwidth(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Rule, settings.Workers, settings.Bandwidth, settings.Tables = sparkjob.RuleWhiten, 2, "100kbit", "1,2"
	settings.Keyed = counter
	s := newSimulation(1, settings)
	s.period = 600
	first := s.launch(0, 0, 2, fastRoute)
	s.launch(1, 0, 2, fastRoute)
	s.runUntil(1e4, func() bool { return first.at.Epochs == 1 })
	began, bytes := s.now, first.wires[0].bytes+first.rowBytes
	s.runUntil(1e4, func() bool { return first.at.Epochs == epochs })
	if used := 8 * float64(first.wires[0].bytes+first.rowBytes-bytes) / (s.now - began) / 1e5; used < 0.3 || used > 0.55 {
		t.Errorf("a worker's exchanges took %.2f of its link, and are to take about half", used)
	}
	s.run()
	s.report(t, "tables on a narrow link")
}

func TestASlowWorkersQuotaGivesNoticeInTheCurrentPeriod(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Rule, settings.Workers, settings.Bandwidth, settings.BatchSize = sparkjob.RuleWhiten, 3, "100kbit", batchSize
	s := newSimulation(1, settings)
	s.period = 200
	for rank, period := range []float64{0.5, 0.5, 60} {
		s.launch(rank, 0, period, fastRoute)
	}
	s.run()
	s.report(t, "a slow worker on a narrow link")
	if slow := s.trainers[2]; slow.quota > s.plan()/2 {
		t.Errorf("%v has kept %d of %d samples", slow, slow.quota, s.plan())
	}
}
