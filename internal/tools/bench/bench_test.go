package bench

import (
	"strings"
	"testing"
)

func TestABadFlagIsNamed(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"--workers must be from 1":      func(c *Config) { c.Workers = 0 },
		"--link must be a rate":         func(c *Config) { c.Link = "fast" },
		"cannot reach --servers":        func(c *Config) { c.Link, c.Servers = "1gbit", []string{"127.0.0.1:1"} },
		"rates must be above 0":         func(c *Config) { c.Rates = []float64{1, 0} },
		"the methods are averaging":     func(c *Config) { c.Methods = []string{"sync"} },
		"ddp needs a PyTorch workload":  func(c *Config) { c.Methods = []string{"ddp"} },
		`solo has no setting "period"`:  func(c *Config) { c.Methods = []string{"solo:period=2"} },
		"period must be a whole number": func(c *Config) { c.Methods = []string{"follow:period=2.5"} },
		`rule "easgd" is dense`:         func(c *Config) { c.Methods = []string{"easgd:density=0.5"} },
		"momentum must be at least 0":   func(c *Config) { c.Workload, c.Methods = "cnn", []string{"diloco:momentum=1"} },
		"from 1 to 1e9, got 0":          func(c *Config) { c.Workload, c.Methods = "cnn", []string{"diloco:period=0"} },
		"diloco cannot survive --kill":  func(c *Config) { c.Workload, c.Kill, c.Methods = "cnn", 1, []string{"diloco"} },
		"--kill needs a method":         func(c *Config) { c.Kill, c.Methods = 1, []string{"solo"} },
	} {
		c := Config{Workload: GoWorkload, Rates: []float64{1}, Workers: 1, Steps: 1, Seeds: 1, Marks: 1, Shards: 1}
		change(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheDefaultMethodsAreValid(t *testing.T) {
	for _, c := range []Config{{Workload: GoWorkload}, {Workload: "cnn"}, {Workload: "cnn", Kill: 1}} {
		c.Workers = 2
		if _, err := c.methods(); err != nil {
			t.Error(err)
		}
	}
}

func run(method string, rate, bytes float64, losses ...float64) Run {
	r := Run{Method: method, Rate: rate, Diverged: len(losses) == 0}
	for i, loss := range losses {
		r.Curve = append(r.Curve, Point{Steps: float64(10 * (i + 1)), Bytes: bytes, Loss: loss})
	}
	return r
}

func TestBaselinesAndTheGoalAreAtTheRateThatRanOnAllSeeds(t *testing.T) {
	r := Result{Unfinished: []string{"follow"}, Runs: []Run{
		run("easgd", 1, 50, 9), run("ddp", 1, 100, 3), run("ddp", 2, 200, 2), run("follow", 1, 2, 5, 3.5, 3),
		run("ddp", 2, 200, 6),
	}}
	r.summarize()
	if follow := r.Rows[3]; follow.Reduction["ddp"] != 100 || follow.Reached.Steps != 20 || r.Goal != "the final loss of ddp at rate 2x" {
		t.Errorf("got %+v, with the goal %q", follow, r.Goal)
	}
	if table := r.Table(); len(table) != 4 || table[2][1] != "2x" || table[2][2] != "4.0000" {
		t.Errorf("got %q", table)
	}
	if notes := strings.Join(r.Notes(), " "); !strings.Contains(notes, "follow: the search for a rate reached its bound") {
		t.Errorf("got %q", notes)
	}
}

func TestRowsAverageSeedsAndNeverHideADivergence(t *testing.T) {
	r := Result{Runs: []Run{
		run("follow", 1, 1, 3, 1), run("pruned", 2, 1, 0.1, 0.1), run("easgd", 1, 300, 5, 2), run("pruned", 1, 1, 4, 4),
		run("follow", 1, 3, 1, 2), run("pruned", 2, 1), run("easgd", 1, 300, 5, 2),
	}}
	r.summarize()
	steady, wild := r.Rows[0], r.Rows[1]
	if steady.Loss != 1.5 || steady.Reduction["easgd"] != 150 || !steady.Best || steady.Reached.Steps != 10 {
		t.Errorf("got %+v", steady)
	}
	if !wild.Diverged || wild.Best || r.Table()[2][2] != "diverged" {
		t.Errorf("got %+v", wild)
	}
}
