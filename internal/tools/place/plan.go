package place

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sparsewire/sparsewire/internal/history"
	"github.com/sparsewire/sparsewire/internal/terminal"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// Question is what to plan.
type Question struct {
	// Hosts is a file or a ResourceManager's URL, and History a folder of run records.
	Hosts, History, Policy string
	Jobs                   []Request
	// Barred are hosts that the jobs may not use.
	Barred []string
}

// Plan is the answer.
type Plan struct {
	Policy  string       `json:"policy"`
	Records int          `json:"records"`
	Notes   []string     `json:"notes"`
	Jobs    []PlannedJob `json:"jobs"`
}

// PlannedJob says where a job goes.
type PlannedJob struct {
	Name string `json:"name"`
	// State is "running", "start" or "wait".
	State   string   `json:"state"`
	Workers []string `json:"workers"`
	Servers []string `json:"servers"`
	// Slowdown is predicted, and 0 without a model. Speed also needs earlier runs of the job's own model.
	Slowdown     float64 `json:"slowdown,omitempty"`
	Speed        float64 `json:"samples_per_second,omitempty"`
	*Constraints `json:"constraints,omitempty"`
}

// planner holds what has been read.
type planner struct {
	Plan
	cluster *placement.Cluster
	gone    map[string]bool
	records []placement.Record // the newest first
}

func newPlanner(ctx context.Context, hosts, folder string) (*planner, inventory, error) {
	i, err := readHosts(ctx, hosts)
	if err != nil {
		return nil, i, err
	}
	p := &planner{cluster: placement.NewCluster(i.hosts), gone: i.gone, Plan: Plan{Notes: []string{}}}
	p.records, err = history.Read(folder, func(err error) { p.note("%v", err) })
	return p, i, err
}

func (p *planner) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) observations() (observations []placement.Observation) {
	for _, r := range p.records {
		if !r.Failed {
			observations = append(observations, p.cluster.Observe(r))
		}
	}
	return observations
}

// MakePlan places the jobs that do not run yet. Those that run records show to be running count too.
func MakePlan(ctx context.Context, q Question) (*Plan, error) {
	p, inventory, err := newPlanner(ctx, q.Hosts, q.History)
	if err != nil {
		return nil, err
	}
	requests := slices.Concat(p.runningNow(q.Jobs), q.Jobs)
	known := make([]bool, len(requests))
	var waiting []*placement.Job
	for i := range requests {
		j := &requests[i]
		if known[i] = p.identify(&j.Job); len(j.Hosts) > 0 {
			err = p.cluster.Adopt(&j.Job, j.Hosts)
		} else if waiting = append(waiting, &j.Job); !p.cluster.Fits(&j.Job) {
			err = fmt.Errorf("job %q fits nowhere, even on an idle cluster: it has %d tasks, each of %d slots and %d MiB", j.Name, j.Workers+j.Servers, j.Slots, j.Memory)
		}
		if err != nil {
			return nil, err
		}
	}
	for h, host := range inventory.hosts {
		used := inventory.used[host.Name]
		if slices.Contains(q.Barred, host.Name) {
			used.slots = host.Slots * host.Devices
		}
		p.cluster.Occupy(h, used.slots, used.memory)
	}

	observations := p.observations()
	p.Policy, p.Records = cmp.Or(q.Policy, placement.Default), len(observations)
	var model *placement.Model
	if p.Records >= placement.MinObservations {
		model = placement.Learn(observations)
	} else if p.note("There are %d run records, and predictions need %d.", p.Records, placement.MinObservations); p.Policy != placement.Packing && p.Policy != placement.PackingWait && slices.Contains(placement.Policies, p.Policy) {
		p.Policy = placement.LoadBalance
		p.note("Falling back to load balancing.")
	}
	policy, err := placement.NewPolicy(p.Policy, model, p.cluster, 1)
	if err != nil {
		return nil, err
	}
	policy.Place(p.cluster, waiting)
	for i := range requests {
		if err := p.report(&requests[i], model, known[i]); err != nil {
			return nil, err
		}
	}
	return &p.Plan, nil
}

// runningNow returns the running jobs that have left a record on these hosts, unless they are listed.
func (p *planner) runningNow(listed []Request) (running []Request) {
	gone := func(name string) bool {
		return !slices.ContainsFunc(p.cluster.Hosts, func(h placement.Host) bool { return h.Name == name })
	}
	for _, r := range p.records {
		if !history.Live(r, time.Now()) || slices.ContainsFunc(listed, func(j Request) bool { return len(j.Hosts) > 0 && (j.Name == r.Job || slices.Contains(r.Names, j.Name)) }) {
			continue
		}
		if workers := slices.DeleteFunc(slices.Clone(r.Workers), gone); len(workers) > 0 {
			running = append(running, Request{placement.Job{Name: r.Job, Signature: r.Signature, AllReduce: r.AllReduce, Workers: len(workers), Slots: 1}, workers})
		}
	}
	return running
}

// identify replaces a name of an earlier run by the signature of what it trained.
func (p *planner) identify(j *placement.Job) (known bool) {
	for _, r := range p.records {
		if r.Model == j.Model || slices.Contains(r.Names, j.Model) {
			j.Model, j.Batch = r.Model, cmp.Or(j.Batch, r.Batch)
			return true
		}
	}
	return false
}

func (p *planner) report(j *Request, model *placement.Model, known bool) error {
	planned := PlannedJob{Name: j.Name, State: "wait"}
	if j.Placed() {
		hosts := p.cluster.HostsOf(&j.Job)
		planned.State, planned.Workers, planned.Servers = "running", hosts[:j.Workers], hosts[j.Workers:]
		if len(j.Hosts) == 0 {
			constraints, err := constrain(p.cluster.Hosts, p.gone, hosts)
			if err != nil {
				return err
			}
			planned.State, planned.Constraints = "start", &constraints
		}
	}
	if j.Placed() && model != nil {
		if planned.Slowdown = p.cluster.Slowdown(model, &j.Job); known {
			planned.Speed = p.cluster.Speed(model, &j.Job)
		} else {
			p.note("Job %q has no earlier run, so it counts as an average one.", j.Name)
		}
	}
	p.Jobs = append(p.Jobs, planned)
	return nil
}

// WriteText prints a plan for a terminal, with the settings for "yarn", for "kubernetes" or for both.
func (p *Plan) WriteText(w io.Writer, manager string) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "Policy %s, with %d run records.\n", p.Policy, p.Records)
	for _, note := range p.Notes {
		fmt.Fprintln(out, terminal.Plain(note))
	}
	fmt.Fprintln(out, "\nJOB\tSTATE\tWORKERS\tSERVERS\tPREDICTED SLOWDOWN\tPREDICTED SAMPLES/S")
	for _, j := range p.Jobs {
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\n", terminal.Plain(j.Name), j.State, Tally(j.Workers), Tally(j.Servers), figure("%.2fx", j.Slowdown), figure("%.0f", j.Speed))
	}
	for _, j := range p.Jobs {
		if j.Constraints != nil && manager != "kubernetes" {
			fmt.Fprintf(out, "\n# %s, on YARN\n--conf %s=%s\n", terminal.Plain(j.Name), ExcludeNodes, j.Excluded)
		}
		if j.Constraints != nil && manager != "yarn" {
			fmt.Fprintf(out, "\n# %s, on Kubernetes: save this, and pass --conf %s=FILE\n%s", terminal.Plain(j.Name), PodTemplateFile, j.PodTemplate)
		}
	}
	return out.Flush()
}

func figure(format string, x float64) string {
	if x == 0 {
		return "-"
	}
	return fmt.Sprintf(format, x)
}

// Tally words a list of hosts, with the number of tasks on each.
func Tally(hosts []string) string {
	var parts []string
	for sorted := slices.Sorted(slices.Values(hosts)); len(sorted) > 0; {
		n := 1
		for n < len(sorted) && sorted[n] == sorted[0] {
			n++
		}
		parts, sorted = append(parts, fmt.Sprintf("%d on %s", n, terminal.Plain(sorted[0]))), sorted[n:]
	}
	return cmp.Or(strings.Join(parts, ", "), "-")
}
