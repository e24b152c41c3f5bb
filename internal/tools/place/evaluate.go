package place

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"text/tabwriter"

	"gonum.org/v1/gonum/stat"

	"github.com/sparsewire/sparsewire/internal/terminal"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// The clusters that need no file. Their hosts have eight GPUs, as those that were measured.
const (
	Mixed   = "mixed"   // hosts of every type
	Uniform = "uniform" // hosts of the fastest type
)

// What the policies know of each job's length.
const (
	Exact   = "exact"
	Noisy   = "noisy" // times a log-normal factor, whose one standard deviation is 2
	Unknown = "unknown"
)

// learnedShare is the part of the measured speeds that the policies' model may see.
const learnedShare = 0.7

// Experiment is what to simulate.
type Experiment struct {
	// Speeds and Trace are files. Cluster is Mixed, Uniform or a file of hosts.
	Speeds, Trace, Cluster string
	// Hosts is how many of each type Mixed and Uniform have.
	Hosts int
	// Lengths is Exact, Noisy or Unknown.
	Lengths  string
	Policies []string
	Seed     uint64
}

// Evaluation is its result. Times are simulated seconds.
type Evaluation struct {
	Default    string             `json:"default"`
	MeanJCT    map[string]float64 `json:"mean_jct"`
	LongestJCT map[string]float64 `json:"p99_jct"`
	Simulated  bool               `json:"simulated"`
	Cluster    string             `json:"cluster"`
	Lengths    string             `json:"lengths"`
	Jobs       int                `json:"jobs"`
	// Unmeasured rows have no speed in the table, and TooLarge ones fit no hosts. Both are left out.
	Unmeasured int                `json:"rows_without_speed"`
	TooLarge   int                `json:"rows_too_large"`
	Model      placement.Accuracy `json:"model"`
}

// Evaluate replays a trace under each policy. Jobs go at the table's speeds.
func Evaluate(ctx context.Context, x Experiment) (*Evaluation, error) {
	truth, err := load(x.Speeds, parseTable)
	if err != nil {
		return nil, err
	}
	rows, err := load(x.Trace, parseTrace)
	if err != nil {
		return nil, err
	}
	c, err := truth.cluster(x.Cluster, x.Hosts)
	if err != nil {
		return nil, err
	}
	e := &Evaluation{Default: placement.Default, MeanJCT: map[string]float64{}, LongestJCT: map[string]float64{}, Simulated: true, Cluster: describe(c.Hosts), Lengths: x.Lengths}
	var arrivals []placement.Arrival
	for _, row := range rows {
		switch {
		case !slices.ContainsFunc(c.Hosts, func(h placement.Host) bool { return truth.canRun(&row.Job, h.Type) }):
			e.Unmeasured++
		case !c.Fits(&row.Job):
			e.TooLarge++
		default:
			arrivals = append(arrivals, row)
		}
	}
	if e.Jobs = len(arrivals); e.Jobs == 0 {
		return nil, fmt.Errorf("%s has no job to simulate: %d rows have no measured speed, and %d are too large for the cluster", x.Trace, e.Unmeasured, e.TooLarge)
	}
	estimates, err := estimate(arrivals, x.Lengths, x.Seed)
	if err != nil {
		return nil, err
	}
	var model *placement.Model
	model, e.Model = placement.Validate(truth.observations, learnedShare, x.Seed)
	for _, name := range x.Policies {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		policy, err := placement.NewPolicy(name, model, c, x.Seed)
		if err != nil {
			return nil, err
		}
		times, err := placement.SimulateEstimated(c, truth, policy, arrivals, estimates)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		slices.Sort(times)
		e.MeanJCT[name], e.LongestJCT[name] = stat.Mean(times, nil), stat.Quantile(0.99, stat.Empirical, times, nil)
	}
	return e, nil
}

// estimate returns what every policy is told of each job's work.
func estimate(arrivals []placement.Arrival, lengths string, seed uint64) ([]float64, error) {
	rng, estimates := rand.New(rand.NewPCG(seed, 4)), make([]float64, len(arrivals))
	for i, a := range arrivals {
		switch lengths {
		case Exact:
			estimates[i] = a.Work
		case Noisy:
			estimates[i] = a.Work * math.Exp2(rng.NormFloat64())
		case Unknown:
		default:
			return nil, fmt.Errorf("--lengths must be %s, %s or %s, got %q", Exact, Noisy, Unknown, lengths)
		}
	}
	return estimates, nil
}

func (t *table) cluster(name string, n int) (*placement.Cluster, error) {
	if n < 1 || n > 100 {
		return nil, fmt.Errorf("--hosts-per-type must be from 1 to 100, got %d", n)
	}
	var hosts []placement.Host
	add := func(hostType string) {
		for i := range n {
			hosts = append(hosts, placement.Host{Name: fmt.Sprint(hostType, "-", i), Type: hostType, Devices: 8, Slots: 2})
		}
	}
	switch name {
	case Mixed:
		for _, hostType := range t.types {
			add(hostType)
		}
	case Uniform:
		add(t.fastest())
	default:
		inventory, err := load(name, parseHosts)
		if err != nil {
			return nil, err
		}
		hosts = inventory.hosts
	}
	for _, host := range hosts {
		if !slices.Contains(t.types, host.Type) || host.Slots > 2 {
			return nil, fmt.Errorf("host %q must have at most 2 slots a device, and one of the table's types, %q", host.Name, t.types)
		}
	}
	c := placement.NewCluster(hosts)
	c.CanRun, c.CanShare = t.canRun, t.canShare
	return c, nil
}

// fastest returns the type with the highest geometric mean speed.
func (t *table) fastest() string {
	mean := func(hostType string) float64 {
		var speeds []float64
		for _, o := range t.observations {
			if o.Sites[0].Type == hostType && len(o.Sites[0].Neighbors) == 0 && !o.Spread {
				speeds = append(speeds, o.Speed)
			}
		}
		return stat.GeometricMean(speeds, nil)
	}
	return slices.MaxFunc(t.types, func(a, b string) int { return cmp.Compare(mean(a), mean(b)) })
}

func describe(hosts []placement.Host) string {
	var parts []string
	devices := map[string]int{}
	for _, host := range hosts {
		if devices[host.Type] == 0 {
			parts = append(parts, host.Type)
		}
		devices[host.Type] += host.Devices
	}
	for i, hostType := range parts {
		parts[i] = fmt.Sprintf("%d %s", devices[hostType], terminal.Plain(hostType))
	}
	return fmt.Sprintf("%s on %d hosts", strings.Join(parts, ", "), len(hosts))
}

// WriteText prints an evaluation for a terminal.
func (e *Evaluation) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "Simulated: %d jobs on %s, with %s lengths. Rows left out: %d with no measured speed, %d too large.\n", e.Jobs, e.Cluster, e.Lengths, e.Unmeasured, e.TooLarge)
	fmt.Fprintf(out, "%s\n\npolicy\tmean completion\t99th percentile\tmean against the best baseline\n", accuracyText(e.Model))
	baseline := math.Inf(1)
	for _, name := range placement.Baselines {
		baseline = min(baseline, cmp.Or(e.MeanJCT[name], baseline))
	}
	for _, name := range placement.Policies {
		mean, ran := e.MeanJCT[name]
		if !ran {
			continue
		}
		label, change := name, "-"
		if name == e.Default {
			label += " (default)"
		}
		if !math.IsInf(baseline, 1) {
			change = fmt.Sprintf("%+.1f%%", 100*(mean/baseline-1))
		}
		fmt.Fprintf(out, "%s\t%.0f s\t%.0f s\t%s\n", label, mean, e.LongestJCT[name], change)
	}
	return out.Flush()
}

func accuracyText(a placement.Accuracy) string {
	return fmt.Sprintf("The speed model learned from %d speeds. On %d others it is off by %.1f%%, and without interference by %.1f%%.",
		a.Trained, a.HeldOut, 100*a.Error, 100*a.NoInterference)
}
