package exchange

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

var (
	schedules = flag.Int("schedules", 100, "how many random schedules to simulate")
	onlySeed  = flag.Int("seed", -1, "simulate only this schedule")
	lines     = flag.Int("lines", 60, "how much of a failure's transcript to print")
)

const (
	// Each of two shards is large enough to be pruned to signs.
	weights                            = 8192
	epochs, periodsPerEpoch, bestEpoch = 4, 8, 2
	// Only last pushes move the marks, which follow those weights.
	marks = 64
)

// The head is exchanged row by row if the settings say so.
var layout = sparkjob.Layout{
	{Name: "body", Shape: []int{weights - 192}, Kind: sparkjob.Weight},
	{Name: "head", Shape: []int{24, 8}, Kind: sparkjob.Weight},
	{Name: "marks", Shape: []int{marks}, Kind: sparkjob.Weight},
	{Name: "count", Shape: []int{1}, Kind: sparkjob.Buffer},
}

// matrices is the same flat vector, in shapes that give each of two shards a band to whiten.
var matrices = slices.Concat(sparkjob.Layout{
	{Name: "wide", Shape: []int{20, 200}, Kind: sparkjob.Weight},
	{Name: "tall", Shape: []int{250, 16}, Kind: sparkjob.Weight},
}, layout[1:])

func layoutFor(settings sparkjob.Settings) sparkjob.Layout {
	if settings.Rule == sparkjob.RuleWhiten {
		return matrices
	}
	return layout
}

// simulation is one job, from its start to its end, under a schedule of faults that its seed
// decides. All the time it checks that
//
//   - each session's pushes are applied in order, once, and never after a newer attempt has joined;
//   - a last push is in the centre once, through restarts too, and no publication takes from it;
//   - a worker that has left counts as a peer for two periods more, and a smaller quota gives two periods' notice;
//   - a worker that takes over a rank goes on from a step whose weights and rows were pushed;
//   - a replica holds exactly what was published under its version;
//   - a restart goes on from the newest replica;
//   - a worker that is alive and connected keeps its lease, however slow its steps;
//   - slow readers stay within the server's memory.
//
// At the end every worker has finished, each step is counted once, in the tables too, each restart is counted,
// every shard has the same best epoch, the centre is at the target, and it and each
// worker's extra state outlive one more crash.
type simulation struct {
	*clock
	settings                   sparkjob.Settings
	layout                     sparkjob.Layout
	initial, target, noise     []float32
	duplicates                 float64           // the share of the pushes that are sent twice
	period                     int64             // the steps that go half of the way to the target
	epochs                     int               // if there are more than usual, they are not validated
	pushed                     map[[2]int64]bool // each rank and step at which it has handed over its weights
	tables                     []sparkjob.KeyedTable
	folders                    []string
	accelerated, hasExtraState bool
	window                     int // the values in each worker's, if it has one
	servers                    []*server
	trainers                   []*trainer // each rank's latest attempt
	attempts                   map[int][]*trainer
	unfinished                 int
	leaving                    func() // follows a last push
}

// plan is each rank's samples.
// A narrow link makes pushes rare and sparse, so that job is longer.
func (s *simulation) plan() int64 {
	return epochs * periodsPerEpoch * s.period * batchSize * int64(1+min(1, len(s.settings.Bandwidth)))
}

func normal(rng *rand.Rand, n int, scale float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(scale * rng.NormFloat64())
	}
	return x
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func newSimulation(seed uint64, settings sparkjob.Settings) *simulation {
	s := &simulation{clock: &clock{rng: rand.New(rand.NewPCG(seed, 1))}, settings: settings, unfinished: settings.Workers, epochs: epochs, pushed: map[[2]int64]bool{}}
	s.layout, s.period = layoutFor(settings), int64(settings.Pacing().Period)
	s.tables, s.attempts = settings.RowTables(s.layout), map[int][]*trainer{}
	if seed%3 == 2 && settings.ExchangeRule().Fragmented {
		settings.Staggered = settings.Staleness == nil && !settings.Unpruned()
		s.settings = settings
		for _, span := range slices.Concat(settings.Split(s.layout)...) {
			s.window = max(s.window, span.Len)
		}
	}
	s.initial, s.target, s.noise = normal(s.rng, layout.Len(), 1), normal(s.rng, weights, 1), normal(s.rng, 2*weights, 0.01)
	s.trainers = make([]*trainer, settings.Workers)
	for i, shard := range settings.Split(s.layout) {
		srv := &server{clock: s.clock, name: fmt.Sprint("shard ", i), published: map[uint64]uint32{}, budget: pick[int64](s.rng, 200*int64(settings.Workers), 1<<30)}
		srv.spare = srv.budget
		s.giveRows(srv)
		srv.expired = func(rank int) {
			if t := s.trainers[rank]; !t.frozen && s.now > t.disturbed+2*settings.Lease {
				s.fail("%v lost its lease, although it is alive", t)
			}
		}
		state := State{Description: sparkjob.Description{Job: "job", Shard: i, Settings: settings, Layout: s.layout}}
		srv.start(must(NewCenter(state, slices.Concat(shard.View(s.initial)...), Options{Stores: true, Budget: srv})), (*Center).Checkpoint)
		srv.notePublished()
		s.servers = append(s.servers, srv)
	}
	return s
}

var fastRoute = route{latency: 0.001, upRate: 1e7, downRate: 1e7}

// launch starts a rank's next attempt after so many seconds.
func (s *simulation) launch(rank int, delay, periodSeconds float64, by route) *trainer {
	t := &trainer{simulation: s, agent: agent{route: by}, rank: rank, attempt: 1, periodSeconds: periodSeconds, disturbed: math.Inf(-1)}
	if old := s.trainers[rank]; old != nil {
		t.attempt, t.disturbed = old.attempt+1, s.now+delay
	}
	s.trainers[rank], s.attempts[rank] = t, append(s.attempts[rank], t)
	s.after(delay, t.ifAlive(t.join))
	return t
}

func (s *simulation) retry(t *trainer, delay float64) {
	s.launch(t.rank, delay, t.periodSeconds, t.route)
}

// strike brings about one fault.
func (s *simulation) strike() {
	t, srv, soon := pick(s.rng, s.trainers...), pick(s.rng, s.servers...), pick(s.rng, 0, 0.1, 5.0)
	if t.finished || t.links == nil || t.frozen {
		return
	}
	t.disturbed = s.now + soon
	switch s.rng.IntN(7) {
	case 0:
		if w := pick(s.rng, t.wires...); w != nil {
			s.note("a stream of %v is cut", t)
			w.cut(soon)
		}
	case 1:
		s.note("%v is killed", t)
		t.die(pick(s.rng, 0, 10.0))
		s.retry(t, soon)
	case 2:
		s.note("%v is run a second time", t)
		s.retry(t, 0)
	case 3:
		t.freeze(pick(s.rng, 5.0, 100))
	case 4:
		s.note("%v is killed", t)
		t.die(0)
		s.retry(t, soon)
		fallthrough
	default:
		srv.kill(pick(s.rng, 0.1, 3, 20.0))
	}
}

// randomSimulation mostly has few workers, and the default settings of the given rule.
func randomSimulation(seed uint64, rule string) *simulation {
	rng, settings := rand.New(rand.NewPCG(seed, 0)), sparkjob.DefaultSettings()
	settings.Rule = rule
	switch settings.Workers = 1 + rng.IntN(6); {
	case seed%1000 == 99:
		settings.Workers = 1000
	case seed%25 == 0:
		settings.Workers = 8 << rng.IntN(4)
	}
	settings.Shards, settings.Patience = 1+rng.IntN(2), pick(rng, nil, new(10))
	if settings.Workers < 1000 && rng.IntN(3) == 0 {
		settings.Staleness = pick(rng, nil, new(0), new(2))
		settings.Rule = pick(rng, rule, rule, sparkjob.RulePruned, sparkjob.RuleEASGD)
	}
	settings.Lone = settings.Workers == 1
	if seed%3 == 0 && settings.Rowwise() {
		settings.Tables, settings.Keyed = fmt.Sprint(len(layoutFor(settings))-3), counter
	}
	return randomFaults(seed, rng, settings)
}

func randomFaults(seed uint64, rng *rand.Rand, settings sparkjob.Settings) *simulation {
	duplicates, period := pick(rng, 0, 0.1), pick(rng, 0.05, 1, 1, 100) // the last is longer than the lease
	features := rand.New(rand.NewPCG(seed, 2))
	if features.IntN(2) == 0 {
		settings.BatchSize = batchSize
	}
	if features.IntN(3) == 0 && settings.Rule == sparkjob.RuleWhiten && period <= 1 && settings.Workers <= 64 {
		settings.Bandwidth = fmt.Sprint(100/period, "kbit")
	}
	if seed%4 == 1 {
		settings.Shared = fmt.Sprint(len(layoutFor(settings)) - 1)
	}
	s := newSimulation(seed, settings)
	s.duplicates, s.accelerated, s.hasExtraState = duplicates, features.IntN(4) == 0, features.IntN(2) == 0
	if settings.Bandwidth != "" { // it leaves room for a period of about so many steps
		s.period = 200
	} else if features.IntN(4) == 0 && settings.Rule == sparkjob.RuleWhiten && settings.Workers <= 64 {
		s.period = 60 // so the run is long enough for its own period to grow
	}
	if features.IntN(3) == 0 && settings.Patience == nil && settings.Workers <= 64 {
		s.epochs = 64
	}
	for rank := range s.trainers {
		by := fastRoute
		switch rng.IntN(10) {
		case 0:
			by.latency = min(2, period/2)
		case 1:
			by.downRate = 2000 / min(1, period) // a few publications a period, and a snapshot in 16
		case 2:
			by.upRate = 1000 / min(1, period)
		}
		s.launch(rank, rng.Float64()*min(10, 3*period), period*pick(rng, 1, 1, 1.2, 2), by)
	}
	for range rng.IntN(8) {
		s.after(rng.Float64()*period*epochs*periodsPerEpoch, s.strike)
	}
	if features.IntN(3) == 0 { // the moments around a last push are too short to be met by chance
		s.leaving = func() {
			s.leaving = nil
			s.after(pick(s.rng, 0.002, 0.02, 0.2)*s.rng.Float64(), s.strike)
		}
	}
	return s
}

// center returns the model, once every shard can be read.
func (s *simulation) center() []float32 {
	flat := make([]float32, layout.Len())
	for _, srv := range s.servers {
		if !s.runUntil(200, func() bool { return srv.center != nil && !srv.center.Recovering() }) {
			s.fail("%s never recovered", srv.name)
			return flat
		}
		for id, view := range srv.center.Shard.View(flat) {
			copy(view, srv.center.values.AppendBlock(nil, id))
		}
	}
	s.overlay(flat)
	return flat
}

func distance(a, b []float32) float64 {
	var squares float64
	n := min(weights, len(a), len(b))
	for i := range n {
		squares += float64((a[i] - b[i]) * (a[i] - b[i]))
	}
	return math.Sqrt(squares / float64(n))
}

// run returns how far the centre ends from the target, as a share of how far it began.
func (s *simulation) run() float64 {
	if !s.runUntil(1e5, func() bool { return s.unfinished == 0 }) {
		s.fail("%d workers never finished", s.unfinished)
	}
	s.runUntil(1, func() bool { return false })
	center := s.center()
	left := distance(center, s.target) / distance(s.initial, s.target)
	bound := 0.1
	for _, srv := range s.servers { // long outages may leave a short job too few rounds for that
		bound = max(bound, math.Pow(0.8, float64(srv.publications)))
	}
	if !(left < bound) {
		s.fail("the centre ended at %.2f of its first distance from the target", left)
	}
	if s.settings.Lone && !slices.Equal(center, s.trainers[0].x) {
		s.fail("the centre is %.3g from the lone worker's weights", distance(center, s.trainers[0].x))
	}
	if head := distance(center[weights-192:], s.target[weights-192:]); s.settings.Tables != "" && !(head < 0.2) {
		s.fail("the table ended %.2f from its target", head)
	}
	for _, srv := range s.servers {
		srv.checkMarks()
		srv.kill(0)
	}
	if again := s.center(); s.failure == nil && !slices.Equal(again, center) {
		s.fail("the finished job's centre changed by %.3g in a restart", distance(again, center))
	}
	for _, srv := range s.servers {
		if s.failure == nil {
			s.checkCounts(srv)
		}
	}
	s.checkRows()
	return left
}

func (s *simulation) checkCounts(srv *server) {
	status, steps := srv.center.Status(0, false), int64(0)
	for _, t := range s.trainers {
		steps += t.at.Steps
		note, err := srv.center.ReadNote(sparkjob.Request{Note: &sparkjob.NotePart{Note: sparkjob.Note{Rank: t.rank}}})
		if s.hasExtraState && srv == s.servers[0] && !slices.Equal(note.Data, []byte{byte(s.epochs)}) {
			s.fail("the extra state of %v is that of epoch %v: %v", t, note.Data, err)
		}
	}
	if planned := int64(s.settings.Workers) * s.plan(); s.servers[0].kills == 0 && status.Samples < planned || s.settings.BatchSize == 0 && status.Samples != planned {
		s.fail("%s counts %d of %d samples", srv.name, status.Samples, planned)
	}
	if status.Steps != steps || status.Restarts != srv.kills || status.Epochs != s.epochs {
		s.fail("%s counts %d of %d steps, %d of %d epochs and %d of %d restarts", srv.name, status.Steps, steps, status.Epochs, s.epochs, status.Restarts, srv.kills)
	}
	var inHistory int64
	for _, epoch := range srv.center.progress.History() {
		inHistory += epoch.Samples
	}
	if unhurt := !slices.ContainsFunc(s.servers, func(srv *server) bool { return srv.kills > 1 }); unhurt && s.settings.BatchSize == 0 && inHistory != status.Samples {
		s.fail("the history of %s has %d of %d samples", srv.name, inHistory, status.Samples)
	}
	if _, err := srv.center.Best(bestEpoch); s.settings.Patience != nil && (err != nil || status.BestEpoch != bestEpoch) {
		s.fail("%s has the best epoch %d: %v", srv.name, status.BestEpoch, err)
	}
}

func (s *simulation) report(t *testing.T, name string) {
	t.Helper()
	if s.failure != nil {
		t.Errorf("%s, with the settings %s: %v\n%s", name, must(json.Marshal(s.settings)), s.failure, s.lastLines(*lines))
	}
}

func TestRandomSchedulesKeepTheGuarantees(t *testing.T) {
	var next, workers, failures atomic.Int64
	var group sync.WaitGroup
	left := make([]float64, *schedules)
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() {
			for seed := next.Add(1) - 1; seed < int64(max(*schedules, *onlySeed+1)) && failures.Load() < 10; seed = next.Add(1) - 1 {
				if *onlySeed >= 0 && seed != int64(*onlySeed) {
					continue
				}
				s := randomSimulation(uint64(seed), []string{sparkjob.RuleWhiten, sparkjob.RuleFollow}[(seed+seed/1000+seed/100+1)%2])
				left[seed%int64(len(left))] = s.run()
				if workers.Add(int64(s.settings.Workers)); s.failure != nil {
					failures.Add(1)
					s.report(t, fmt.Sprintf("-seed %d", seed))
				}
			}
		})
	}
	group.Wait()
	slices.Sort(left)
	t.Logf("%d schedules with %d workers; the distance left is %.4f in the median and %.4f at most", len(left), workers.Load(), left[len(left)/2], left[len(left)-1])
}
