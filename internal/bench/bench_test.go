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
	} {
		c := Config{Workload: GoWorkload, Rates: []float64{1}, Workers: 1, Steps: 1, Seeds: 1, Marks: 1, Shards: 1}
		change(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRowsAverageSeedsAndNeverHideADivergence(t *testing.T) {
	run := func(method string, rate, bytes float64, losses ...float64) Run {
		r := Run{Method: method, Rate: rate, Diverged: len(losses) == 0}
		for i, loss := range losses {
			r.Curve = append(r.Curve, Point{Steps: float64(10 * (i + 1)), Bytes: bytes, Loss: loss})
		}
		return r
	}
	r := Result{Runs: []Run{
		run("follow", 1, 1, 3, 1), run("follow", 2, 1, 0.1, 0.1), run("easgd", 1, 300, 5, 2),
		run("follow", 1, 3, 1, 2), run("follow", 2, 1), run("easgd", 1, 300, 5, 2),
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
