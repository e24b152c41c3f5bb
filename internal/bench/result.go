package bench

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"

	"github.com/sparsewire/sparsewire/internal/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/bench/trainer"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// Result is all that an invocation measured. Its JSON is the output of --json.
type Result struct {
	Format     int    `json:"format"`
	Config     Config `json:"config"`
	Data       string `json:"data"`
	Hardware   string `json:"hardware"`
	Parameters int    `json:"parameters"`
	// Step is the time of a step on one core, if workers were slowed.
	Step *trainer.Cost `json:"step,omitempty"`
	// Goal is what the rows' Reached refers to, in words.
	Goal string `json:"goal,omitempty"`
	Rows []Row  `json:"rows"`
	Runs []Run  `json:"runs"`
}

// Point is a run's state at one mark. Quality is on held-out rows.
type Point struct {
	Steps    float64  `json:"steps"` // of the mean worker, at the workload's batch size
	Bytes    float64  `json:"bytes"` // of all workers, each byte on the wire once
	Seconds  float64  `json:"seconds"`
	Loss     float64  `json:"loss"`
	Accuracy *float64 `json:"accuracy,omitempty"`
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
	// Paces are kept if the workers' speeds were set.
	Paces []sparkjob.Pace `json:"paces,omitempty"`
	Curve []Point         `json:"curve"`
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
	// Best marks the method's rate with the lowest loss.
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
var Baselines = []string{sparkjob.RuleEASGD, "ddp"}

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
		row.Best = !row.Diverged && !slices.ContainsFunc(r.Rows, func(other Row) bool {
			return other.Method == row.Method && !other.Diverged && other.Loss < row.Loss
		})
		if at := slices.IndexFunc(row.Curve, reaches); at >= 0 {
			row.Reached = &row.Curve[at]
		}
		row.Reduction = map[string]float64{}
		for _, name := range Baselines {
			if baseline := r.First(name); baseline != nil && baseline.Bytes > 0 && row.Bytes > 0 {
				row.Reduction[name] = baseline.Bytes / row.Bytes
			}
		}
	}
}

// First returns the first row of a method that did not diverge, or nil.
func (r *Result) First(method string) *Row {
	if i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Method == method && !row.Diverged }); i >= 0 {
		return &r.Rows[i]
	}
	return nil
}

func (r *Result) goal() func(Point) bool {
	if target := r.Config.Target; target > 0 {
		r.Goal = fmt.Sprintf("%g%% accuracy", target)
		return func(p Point) bool { return p.Accuracy != nil && *p.Accuracy >= target/100 }
	}
	if dense := r.First(sparkjob.RuleEASGD); dense != nil {
		r.Goal = fmt.Sprintf("the final loss of easgd at rate %gx", dense.Rate)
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
	if q.Accuracy != nil {
		if p.Accuracy == nil {
			p.Accuracy = new(float64)
		}
		*p.Accuracy += *q.Accuracy / n
	}
}
