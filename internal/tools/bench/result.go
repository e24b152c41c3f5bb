package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"

	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Result is all that an invocation measured. Its JSON is the output of --json.
type Result struct {
	Format int    `json:"format"`
	Config Config `json:"config"`
	Data   string `json:"data"`
	// DataNotes say how each column of a table was used, and which rows were not.
	DataNotes  []string `json:"data_notes,omitempty"`
	Hardware   string   `json:"hardware"`
	Parameters int      `json:"parameters"`
	// Step is the time of a step on one core, if workers were slowed.
	Step *trainer.Cost `json:"step,omitempty"`
	// Goal is what the rows' Reached refers to, in words.
	Goal string `json:"goal,omitempty"`
	// Unfinished are the methods whose search for a rate ended with the best at an edge.
	Unfinished []string `json:"unfinished_searches,omitempty"`
	Rows       []Row    `json:"rows"`
	Runs       []Run    `json:"runs"`
}

// Point is a run's state at one mark. Quality is on held-out rows.
type Point struct {
	Steps    float64  `json:"steps"` // of the mean worker, at the workload's batch size
	Bytes    float64  `json:"bytes"` // of all workers, each byte on the wire once
	Seconds  float64  `json:"seconds"`
	Loss     float64  `json:"loss"`
	Accuracy *float64 `json:"accuracy,omitempty"`
	// AUC is by the part of the held-out rows.
	AUC map[string]float64 `json:"auc,omitempty"`
}

// Run is one method at one rate and seed.
type Run struct {
	Method   string  `json:"method"`
	Rate     float64 `json:"rate"`
	Seed     uint64  `json:"seed"`
	Diverged bool    `json:"diverged,omitempty"`
	// Traffic and Tensors are nil for a method without servers, which has no directions.
	*sparkjob.Traffic
	Tensors map[string]sparkjob.Traffic `json:"tensors,omitempty"`
	Kernel  *netlab.Counters            `json:"kernel,omitempty"`
	// Stall is the share of the training loop's time that went to exchanges through servers.
	Stall float64 `json:"stall"`
	Speed
	// Speeds are kept if the workers' speeds were set.
	Speeds      []sparkjob.WorkerSpeed `json:"paces,omitempty"`
	Replacement *Replacement           `json:"replacement,omitempty"`
	Curve       []Point                `json:"curve"`
}

// Speed is in samples a second.
type Speed struct {
	// Throughput is the whole run's.
	Throughput float64 `json:"throughput"`
	// OwnSpeeds is the sum of the workers', each over the time in which it did not wait.
	OwnSpeeds float64 `json:"own_speeds"`
}

func (r Run) String() string {
	title := fmt.Sprintf("%s, rate %gx, seed %d", r.Method, r.Rate, r.Seed)
	if r.Diverged {
		return title + ": diverged"
	}
	end := r.Curve[len(r.Curve)-1]
	return fmt.Sprintf("%s: loss %.4f, %s, %.1f s", title, end.Loss, Bytes(end.Bytes), end.Seconds)
}

// Row is the mean over the seeds of one method at one rate.
type Row struct {
	Method string  `json:"method"`
	Rate   float64 `json:"rate"`
	Seeds  int     `json:"seeds"`
	// Diverged is set if any seed did, and the row then has no figures.
	Diverged bool `json:"diverged,omitempty"`
	// Best marks the method's rate with the lowest loss, of those that ran on the most seeds.
	Best bool `json:"best"`
	Point
	Speed
	Up    float64 `json:"bytes_up,omitempty"`
	Down  float64 `json:"bytes_down,omitempty"`
	Stall float64 `json:"stall,omitempty"`
	// Reduction is how many times fewer bytes it sent than easgd and ddp, where those ran.
	Reduction map[string]float64 `json:"reduction,omitempty"`
	// Reached is the first mark at which the mean curve meets the goal.
	Reached *Point  `json:"reached,omitempty"`
	Curve   []Point `json:"-"`
}

// Baselines are the methods that reductions refer to.
var Baselines = []string{sparkjob.RuleEASGD, ddp}

func newResult(c Config) *Result {
	return &Result{Format: 1, Config: c, Hardware: Hardware()}
}

// Hardware describes this machine in a line.
func Hardware() string {
	text := fmt.Sprintf("%d cores, %s/%s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); model != nil {
		return string(model[1]) + ", " + text
	}
	return text
}

func (r *Result) summarize() {
	for _, run := range r.Runs {
		if !slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Method == run.Method && row.Rate == run.Rate }) {
			r.Rows = append(r.Rows, meanOf(slices.DeleteFunc(slices.Clone(r.Runs), func(other Run) bool {
				return other.Method != run.Method || other.Rate != run.Rate
			})))
		}
	}
	reaches := r.goal()
	for i := range r.Rows {
		row := &r.Rows[i]
		row.Best = row == r.best(row.Method)
		if at := slices.IndexFunc(row.Curve, reaches); at >= 0 {
			row.Reached = &row.Curve[at]
		}
		row.Reduction = map[string]float64{}
		for _, name := range Baselines {
			if baseline := r.best(name); baseline != nil && baseline.Bytes > 0 && row.Bytes > 0 {
				row.Reduction[name] = baseline.Bytes / row.Bytes
			}
		}
	}
}

// Chosen returns the row that stands for each method: that of its best rate. A rate that
// diverged on a later seed is not swapped for one that was only tried on the first.
func (r *Result) Chosen() (rows []*Row) {
	for i := range r.Rows {
		row := &r.Rows[i]
		at := slices.IndexFunc(rows, func(other *Row) bool { return other.Method == row.Method })
		if at < 0 {
			rows = append(rows, row)
		} else if old := rows[at]; cmp.Or(cmp.Compare(old.Seeds, row.Seeds), cmp.Compare(row.score(), old.score()), cmp.Compare(row.Rate, old.Rate)) < 0 {
			rows[at] = row
		}
	}
	return rows
}

func (row *Row) score() float64 {
	if row.Diverged {
		return math.Inf(1)
	}
	return row.Loss
}

// best returns a method's chosen row, or nil if it did not run or diverged.
func (r *Result) best(method string) *Row {
	for _, row := range r.Chosen() {
		if row.Method == method && !row.Diverged {
			return row
		}
	}
	return nil
}

func (r *Result) goal() func(Point) bool {
	if target := r.Config.Target; target > 0 {
		r.Goal = fmt.Sprintf("%g%% accuracy", target)
		return func(p Point) bool { return p.Accuracy != nil && *p.Accuracy >= target/100 }
	}
	if dense := cmp.Or(r.best(ddp), r.best(sparkjob.RuleEASGD)); dense != nil {
		r.Goal = fmt.Sprintf("the final loss of %s at rate %gx", dense.Method, dense.Rate)
		return func(p Point) bool { return p.Loss <= dense.Loss }
	}
	return func(Point) bool { return false }
}

func meanOf(runs []Run) Row {
	row := Row{Method: runs[0].Method, Rate: runs[0].Rate, Seeds: len(runs)}
	if row.Diverged = slices.ContainsFunc(runs, func(r Run) bool { return r.Diverged }); row.Diverged {
		return row
	}
	n := float64(len(runs))
	row.Curve = make([]Point, len(runs[0].Curve))
	for _, run := range runs {
		for i, p := range run.Curve {
			row.Curve[i].addShare(p, n)
		}
		if run.Traffic != nil {
			row.Up += float64(run.Up) / n
			row.Down += float64(run.Down) / n
		}
		row.Stall += run.Stall / n
		row.Throughput += run.Throughput / n
		row.OwnSpeeds += run.OwnSpeeds / n
	}
	row.Point = row.Curve[len(row.Curve)-1]
	return row
}

func (p *Point) addShare(q Point, n float64) {
	p.Steps += q.Steps / n
	p.Bytes += q.Bytes / n
	p.Seconds += q.Seconds / n
	p.Loss += q.Loss / n
	for part, auc := range q.AUC {
		if p.AUC == nil {
			p.AUC = map[string]float64{}
		}
		p.AUC[part] += auc / n
	}
	if q.Accuracy != nil {
		if p.Accuracy == nil {
			p.Accuracy = new(float64)
		}
		*p.Accuracy += *q.Accuracy / n
	}
}
