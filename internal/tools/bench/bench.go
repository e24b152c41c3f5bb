// Package bench trains one model under several methods, on the same data, steps
// and seeds, and compares their quality, bytes and time.
//
// Every worker is a process with real sockets. While a run lasts, its model is only
// copied at some marks. The copies are scored afterwards, so that scoring does not
// disturb the timing.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/internal/tools/bench/dataset"
	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

// GoWorkload is the workload that needs no Python.
const GoWorkload = "mlp"

// Config is what the command's flags say.
type Config struct {
	Workload string    `json:"workload"`
	Data     string    `json:"-"`
	Label    string    `json:"-"`
	Methods  []string  `json:"methods,omitempty"`
	Rates    []float64 `json:"rates"`
	Workers  int       `json:"workers"`
	Steps    int       `json:"steps"`
	// BatchSize replaces the workload's own.
	BatchSize int      `json:"batch_size,omitempty"`
	Seeds     int      `json:"seeds"`
	Marks     int      `json:"marks"`
	Shards    int      `json:"shards"`
	Servers   []string `json:"servers,omitempty"`
	Link      string   `json:"link,omitempty"`
	// Kill replaces the last worker so many times, at even intervals, in each run through servers.
	Kill int `json:"kill,omitempty"`
	// Speeds are the workers' relative speeds, and LaterSpeeds those in the second half of a run.
	Speeds      []float64 `json:"speeds,omitempty"`
	LaterSpeeds []float64 `json:"later_speeds,omitempty"`
	// Target is an accuracy in percent. Without it, the target is the final loss of ddp, or else of easgd.
	Target float64 `json:"target,omitempty"`
	Python string  `json:"-"`
}

func (c Config) torch() bool { return c.Workload != GoWorkload }

// Validate names the first flag that is wrong.
func (c Config) Validate() error {
	for _, flag := range []struct {
		name        string
		value, most int
	}{{"workers", c.Workers, 256}, {"steps", c.Steps, 1e9}, {"seeds", c.Seeds, 1000}, {"marks", c.Marks, 1000}, {"shards", c.Shards, 256}} {
		if flag.value < 1 || flag.value > flag.most {
			return fmt.Errorf("--%s must be from 1 to %d, got %d", flag.name, flag.most, flag.value)
		}
	}
	if c.BatchSize < 0 || c.BatchSize > 1<<16 {
		return fmt.Errorf("--batch-size must be from 1 to 65536, got %d", c.BatchSize)
	}
	if !(c.Target >= 0 && c.Target <= 100) {
		return fmt.Errorf("--target must be an accuracy in percent, got %g", c.Target)
	}
	if c.Link != "" && len(c.Servers) > 0 {
		return errors.New("--link builds a network of its own, so it cannot reach --servers")
	}
	if c.Link != "" {
		if _, err := netlab.ParseLink(c.Link); err != nil {
			return err
		}
	}
	if err := c.validateSpeeds(); err != nil {
		return err
	}
	methods, err := c.methods()
	if c.Kill < 0 || c.Kill > mostKills {
		return fmt.Errorf("--kill must be from 1 to %d, got %d", mostKills, c.Kill)
	}
	if err == nil && c.Kill > 0 && !slices.ContainsFunc(methods, func(m method) bool { return m.settings != nil }) {
		return errors.New("--kill needs a method that runs through servers, such as follow")
	}
	return err
}

func (c Config) methods() (methods []method, err error) {
	if len(c.Methods) == 0 {
		c.Methods = defaultMethods(c)
	}
	for _, text := range c.Methods {
		m, err := parseMethod(text, c)
		if err != nil {
			return nil, fmt.Errorf("--method %q: %w", text, err)
		}
		methods = append(methods, m)
	}
	return methods, nil
}

// session is what the runs of one invocation share.
type session struct {
	Config
	dir     string
	lab     *netlab.Lab
	cluster agent.Cluster
	pool    *pool
	runs    int           // that have begun to train
	step    *trainer.Cost // of one core, if workers are slowed
}

// Measure makes all runs, and reports each on log. After an error the result
// holds the runs that were finished.
func Measure(ctx context.Context, c Config, log io.Writer) (*Result, error) {
	c.Marks = min(c.Marks, c.Steps)
	result := newResult(c)
	methods, err := c.methods()
	if err != nil {
		return result, err
	}
	s := &session{Config: c}
	if s.dir, err = os.MkdirTemp("", "sparsewire-bench-"); err != nil {
		return result, err
	}
	defer os.RemoveAll(s.dir)
	if err = s.prepareData(ctx, result); err != nil {
		return result, err
	}
	stop, err := s.startServers()
	if err != nil {
		return result, err
	}
	defer stop()
	size := 1
	for _, m := range methods {
		size = max(size, m.processes(c))
	}
	if s.pool, err = startPool(ctx, s, size); err != nil {
		return result, err
	}
	defer s.pool.stop()
	if len(c.Speeds) > 0 {
		if s.step, err = s.calibrate(); err != nil {
			return result, err
		}
		result.Step = s.step
	}

	defer result.summarize()
	return result, s.runAll(ctx, methods, result, log)
}

// runAll finds each method's best rate on the first seed, and runs the other seeds at that rate.
func (s *session) runAll(ctx context.Context, methods []method, result *Result, log io.Writer) error {
	loss := func(m method, rate float64, seed uint64) (float64, error) {
		i := slices.IndexFunc(result.Runs, func(r Run) bool { return r.Method == m.text && r.Rate == rate && r.Seed == seed })
		if i < 0 {
			run, parameters, err := s.run(ctx, m, rate, seed)
			if err != nil {
				return 0, fmt.Errorf("%s: %w", m.text, err)
			}
			i, result.Runs, result.Parameters = len(result.Runs), append(result.Runs, run), parameters
			fmt.Fprintln(log, run)
		}
		if run := result.Runs[i]; !run.Diverged {
			return run.Curve[len(run.Curve)-1].Loss, nil
		}
		return math.Inf(1), nil
	}
	rates := make([]float64, len(methods))
	for i, m := range methods {
		best, atEdge, err := search(m.rates, m.tuned, func(rate float64) (float64, error) { return loss(m, rate, 0) })
		if rates[i] = best; atEdge || err != nil && m.tuned {
			result.Unfinished = append(result.Unfinished, m.text)
		}
		if err != nil {
			return err
		}
	}
	for seed := uint64(1); seed < uint64(s.Seeds); seed++ {
		for i, m := range methods {
			if _, err := loss(m, rates[i], seed); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepareData describes the data in the result. For the Go model it parses the data once, for all trainers.
func (s *session) prepareData(ctx context.Context, result *Result) error {
	if s.torch() {
		result.Data = filepath.Base(cmp.Or(s.Data, "the workload's own"))
		return nil
	}
	set, source := (*dataset.Set)(nil), "generated"
	if s.Data == "" {
		set = dataset.Generate()
	} else {
		var err error
		if set, err = dataset.Read(ctx, s.Data, s.Label); err != nil {
			return err
		}
		source = filepath.Base(s.Data)
	}
	s.Data = filepath.Join(s.dir, "data")
	result.Data, result.DataNotes = fmt.Sprintf("%s (%v)", source, set), set.Notes
	return trainer.Save(s.Data, set)
}

func (s *session) startServers() (stop func(), err error) {
	if len(s.Servers) > 0 {
		s.cluster, err = agent.Standing(s.Servers)
		return func() {}, err
	}
	address := private.Address{Host: "127.0.0.1"}
	if s.Link != "" {
		link, _ := netlab.ParseLink(s.Link)
		if s.lab, err = netlab.New(link); err != nil {
			return nil, fmt.Errorf("--link: %w", err)
		}
		address.Host = netlab.ServerHost
	}
	servers, err := private.Launch(s.Shards, address)
	if err != nil {
		return nil, err
	}
	s.cluster = servers.Cluster
	return servers.Stop, nil
}
