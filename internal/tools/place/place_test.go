package place

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sparsewire/sparsewire/internal/history"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
	"github.com/sparsewire/sparsewire/sparkjob/submit"
)

const threeHosts = "hosts:\n- {name: a, slots: 2, memory: 8g}\n- {name: b, slots: 2}\n- {name: c, slots: 0}\n"

func file(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// record writes a run of ten seconds, in the nth minute.
func record(t testing.TB, folder string, n int, model string, speed float64, workers []string, neighbors ...string) {
	t.Helper()
	start := time.Unix(1e9+60*int64(n), 0)
	r := placement.Record{Format: 1, Job: fmt.Sprint("job-", n), Names: []string{model + ".py"}, Start: start, End: start.Add(10 * time.Second), Speed: speed}
	r.Model, r.Workers = model, workers
	for _, other := range neighbors {
		r.Neighbors = append(r.Neighbors, placement.Overlap{Footprint: placement.Footprint{Signature: placement.Signature{Model: other}, Workers: workers[:1]}, Share: 1})
	}
	if err := history.Write(folder, storage.Hadoop{}, r); err != nil {
		t.Fatal(err)
	}
}

func plan(t testing.TB, hosts, jobs, folder string) (*Plan, error) {
	t.Helper()
	requests, err := ReadJobs(file(t, jobs))
	if err != nil {
		return nil, err
	}
	return MakePlan(t.Context(), Question{Hosts: file(t, hosts), History: folder, Jobs: requests})
}

func TestAPlanFallsBackAndThenLearns(t *testing.T) {
	const jobs = `[{"name": "one", "model": "heavy.py", "hosts": ["a"]}, {"name": "two", "model": "light", "hosts": ["b"]},
		{"name": "heavy.py", "workers": 1}, {"name": "wide\u001b", "workers": 4}]`
	folder := t.TempDir()
	p, err := plan(t, threeHosts, jobs, folder)
	if err != nil || p.Policy != placement.LoadBalance || !strings.Contains(fmt.Sprint(p.Notes), "Falling back") || p.Jobs[2].Slowdown != 0 {
		t.Fatalf("got %+v, %v", p, err)
	}
	for n := 0; n < 12; n += 4 {
		record(t, folder, n, "heavy", 100, []string{"a"})
		record(t, folder, n+1, "heavy", 50, []string{"a"}, "heavy")
		record(t, folder, n+2, "heavy", 90, []string{"b"}, "light")
		record(t, folder, n+3, "light", 7, []string{"b"}, "heavy")
		record(t, folder, n+20, "light", 7, []string{"b"})
	}
	if p, err = plan(t, threeHosts, jobs, folder); err != nil {
		t.Fatal(err)
	}
	var text bytes.Buffer
	err = p.WriteText(&text, "")
	got := strings.Join(strings.Fields(text.String()), " ")
	for _, want := range []string{"Policy search", "heavy.py start 1 on b - 1.1", `wide\x1b wait`, "--conf spark.yarn.exclude.nodes=a,c", "operator: In values: - b"} {
		if !strings.Contains(got, want) || err != nil {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}

func TestAMistakeNamesTheLineOrTheJob(t *testing.T) {
	const job = "- {name: j, workers: 1}\n"
	for _, c := range [][3]string{
		{threeHosts, job + "- {name: big, workers: 5}", `job "big" fits nowhere`},
		{"- {name: a, slots: 9, memory: 1g}", "- {name: fat, workers: 1, memory: 2GiB}", `job "fat" fits nowhere`},
		{threeHosts, "- {name: j, hosts: [z]}", `job "j" runs on "z"`},
		{threeHosts, "- {name: j, workers: 2, hosts: [a]}", `job "j" has 2 workers and servers, but names 1`},
		{threeHosts, job + job, "line 2: each job needs a name of its own"},
		{threeHosts, job + "- {name: k, worker: 1}", `line 2: jobs have name, model`},
		{threeHosts, job + "- {name: k, workers: 1.5}", `line 2: expected a whole number`},
		{threeHosts, job + "- {name: k, workers: 1, memory: 512}", `line 2: memory must be a size`},
		{threeHosts, job + "---\n" + job, `more follows`},
		{threeHosts, job + "- {name: [\n", "line 2: did not find"},
		{threeHosts + "- {name: 'x,y', slots: 1}", job, "line 5: a host needs a name"},
		{threeHosts + "- {name: d}", job, `line 5: host "d" needs slots`},
		{threeHosts, "```yaml\n" + job, "line 1: found character"},
		{"", job, "line 1: expected a list"},
	} {
		if _, err := plan(t, c[0], c[1], history.Off); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("want %q, got %v", c[2], err)
		}
	}
}

func TestSubmitTakesTheConstraintsOfItsManager(t *testing.T) {
	t.Setenv(history.Variable, history.Off)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	apply := func(flags string) (submit.Request, error) {
		r, _ := submit.Parse(strings.Fields("--executor-memory 16g --place " + file(t, threeHosts) + " " + flags + " train.py"))
		return r, Apply(t.Context(), &r, new(bytes.Buffer))
	}
	if r, err := apply("--master yarn --num-executors 2 -c spark.yarn.exclude.nodes=z"); err != nil || r.Get(ExcludeNodes) != "z,a,c" {
		t.Errorf("got %q, %v", r.Arguments(""), err)
	}
	r, err := apply("--master k8s://127.0.0.1:1 --num-executors 1")
	if template, _ := os.ReadFile(r.Get(PodTemplateFile)); err != nil || !strings.Contains(string(template), "- b\n") {
		t.Errorf("got %s, %v", template, err)
	}
	for flags, want := range map[string]string{"--master local": "needs --master yarn", "--master yarn": "needs --num-executors", "--master yarn --num-executors 3": "fits nowhere"} {
		if _, err := apply(flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", flags, err)
		}
	}
}

func TestFewerNodesAreExcludedThanAreLive(t *testing.T) {
	t.Setenv(history.Variable, history.Off)
	manager := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var nodes []string
		for _, node := range []string{"a LOST", "a RUNNING", "b RUNNING", "b SHUTDOWN", "c LOST", "d UNHEALTHY", "e DECOMMISSIONED"} {
			name, state, _ := strings.Cut(node, " ")
			nodes = append(nodes, fmt.Sprintf(`{"nodeHostName":%q,"state":%q,"availableVirtualCores":8,"availMemoryMB":9000}`, name, state))
		}
		fmt.Fprintf(w, `{"nodes":{"node":[%s]}}`, strings.Join(nodes, ","))
	}))
	defer manager.Close()
	for _, barred := range []string{"a", "b"} {
		r, _ := submit.Parse([]string{"--master=yarn", "--num-executors=1", "--place", manager.URL, "-c", ExcludeNodes + "=" + barred, "t.py"})
		if err := Apply(t.Context(), &r, new(bytes.Buffer)); err != nil || r.Get(ExcludeNodes) != barred+","+barred {
			t.Errorf("with %s barred, %q are excluded: %v", barred, r.Get(ExcludeNodes), err)
		}
	}
}

// speeds is a small table in which jobs of the same parity slow each other down.
func speeds() string {
	table := map[string]map[string]map[string]any{"old": {}, "new": {}}
	for name, jobs := range table {
		for i := range 6 {
			alone := float64(len(name) + i)
			row := map[string]any{"null": alone}
			for k := range 6 {
				row[fmt.Sprintf("('m%d', 1)", k)] = []float64{alone * []float64{0.3, 0.95}[(i+k)%2], 1}
			}
			jobs[fmt.Sprintf("('m%d', 1)", i)] = row
		}
	}
	data, _ := json.Marshal(table)
	return string(data)
}

func TestEvaluateCountsRowsWithoutASpeedAndFindsTheInterference(t *testing.T) {
	rng, trace := rand.New(rand.NewPCG(1, 1)), "\ufeffworkers,job_type,steps,arrival_s\r\n1,unknown,5,0\r\n2,m0,5,0\r\n"
	for i := range 300 {
		trace += fmt.Sprintf("1,m%d,%d,%d\r\n", rng.IntN(6), 100+rng.IntN(900), 10*i)
	}
	x := Experiment{Speeds: file(t, speeds()), Trace: file(t, trace), Cluster: Uniform, Hosts: 1, Lengths: Noisy, Policies: []string{placement.LoadBalance, placement.Packing, placement.Search}}
	e, err := Evaluate(t.Context(), x)
	if err != nil || e.Jobs != 300 || e.Unmeasured != 2 || e.Model.HeldOut == 0 || e.MeanJCT[e.Default] > 0.84*min(e.MeanJCT[placement.LoadBalance], e.MeanJCT[placement.Packing]) {
		t.Fatalf("got %+v, %v", e, err)
	}
	for text, want := range map[string]string{
		trace + "1,m0,many,0": `line 304: steps must be a number, got "many"`,
		trace + "1,m0":        "line 304: it has 2 values, the header has 4",
		trace + "1,m0,,5":     "line 304: each job needs",
		trace + "1,m0,0,5":    "line 304: steps must be from 1",
		"a;b":                 "a table with the columns job_type, steps, arrival_s, workers",
		"job_type;steps;arrival_s;workers\nm0;1.000;0;1":        `steps: "1.000" could have a decimal mark or a thousands separator`,
		"job_type,steps,arrival_s,workers\nm0,100,2024-01-31,1": "line 2: arrival_s must be a number",
		"job_type,steps,steps,arrival_s,workers\nm0,1,2,0,1":    `two columns are named "steps"`,
	} {
		x.Trace = file(t, text)
		if _, err := Evaluate(t.Context(), x); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestEveryFormOfATraceReadsAlike(t *testing.T) {
	want, err := parseTrace([]byte("job_type,steps,arrival_s,workers\nm0,1500,0.5,1\n7,20,3,2\n"))
	if err != nil || want[0].Work != 1500 || want[0].Seconds != 0.5 || want[1].Workers != 2 {
		t.Fatalf("got %+v, %v", want, err)
	}
	const first, second = `{"job_type": "m0", "steps": 1500, "arrival_s": 0.5, "workers": 1, "user": "x"}`, `{"job_type": "7", "steps": 20, "arrival_s": 3, "workers": 2}`
	for _, text := range []string{
		"Jobs of May\r\n\r\nJob Type;Steps;Arrival_s;Workers;Note\r\nm0;1.500;0,5;1;\r\n7;20;3;2;late\r\n;;;;\r\n",
		"workers\tjob_type\tsteps\tarrival_s\n2\t7\t20\t3\n1\tm0\t1,500\t0.5",
		"job_type,steps,arrival_s,workers\nm0\u00a0,1500,0.5,1\n7,20,3,2\nTotal,1520,,3\n",
		"- {job_type: m0, steps: 1500, arrival_s: 0.5, workers: '1'}\n- " + second,
		"[\n\t" + first + ",\n\t" + second + "\n]",
		`{"jobs": [` + first + "," + second + "]}",
		first + "\r\n" + second + "\r\n",
	} {
		if got, err := parseTrace([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestHostsMayBeATableAndSizesMeanWhatTheyDoInSpark(t *testing.T) {
	for _, size := range []string{"1536m", "1.5g", "1,5 GB", "1.5 GiB", "1 536 MB", "1.5Gi", "1.5 gigabytes", "1610612736"} {
		i, err := parseHosts([]byte("Name;Slots;Memory\n007;2;" + size + "\nb;4;\n"))
		if err != nil || !slices.Equal(i.hosts, []placement.Host{{Name: "007", Type: "default", Devices: 1, Slots: 2, Memory: 1536}, {Name: "b", Type: "default", Devices: 1, Slots: 4}}) {
			t.Errorf("%s: got %+v, %v", size, i.hosts, err)
		}
	}
	if _, err := mebibytes("1,024 GB"); err == nil || !strings.Contains(err.Error(), "decimal mark or a thousands separator") {
		t.Errorf("got %v", err)
	}
}

// FuzzParsers requires that whatever is accepted can be planned with.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{
		threeHosts, "jobs: [{name: j, workers: 2, servers: 1, memory: 1g, kind: all-reduce}]", speeds(), "job_type,steps,arrival_s,workers\nm,1,0,1",
		`{"nodes": {"node": [{"nodeHostName": "a", "state": "RUNNING", "availableVirtualCores": 2}]}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range []func([]byte) (inventory, error){parseHosts, parseNodes} {
			if i, err := parse(data); err == nil && slices.ContainsFunc(i.hosts, func(h placement.Host) bool { return h.Devices < 1 || h.Slots < 0 || strings.Contains(h.Name, ",") }) {
				t.Errorf("hosts %+v", i.hosts)
			}
		}
		jobs, err := parseJobs(data)
		arrivals, _ := parseTrace(data)
		for _, a := range arrivals {
			jobs = append(jobs, Request{Job: a.Job})
		}
		if err == nil && slices.ContainsFunc(jobs, func(j Request) bool { return j.Workers < 1 || j.Slots < 1 || !(j.Work >= 0) }) {
			t.Errorf("jobs %+v", jobs)
		}
		if table, err := parseTable(data); err == nil && slices.ContainsFunc(table.observations, func(o placement.Observation) bool { return !(o.Speed > 0) }) {
			t.Error("a speed is not above 0")
		}
	})
}

// BenchmarkPlan reads 200 hosts, 50 jobs and 1,000 run records, learns, and plans.
func BenchmarkPlan(b *testing.B) {
	rng, folder := rand.New(rand.NewPCG(2, 2)), b.TempDir()
	var hosts, jobs strings.Builder
	for i := range 200 {
		fmt.Fprintf(&hosts, "- {name: h%d, type: t%d, slots: 16, memory: 64g}\n", i, i%4)
	}
	for i := range 50 {
		fmt.Fprintf(&jobs, "- {name: j%d, model: m%d, workers: %d, servers: 1, slots: 2, memory: 4g, samples: 1e7}\n", i, i%20, 2<<(i%4))
	}
	for n := range 1000 {
		var workers []string
		for range 2 << (n % 4) {
			workers = append(workers, fmt.Sprint("h", rng.IntN(200)))
		}
		record(b, folder, n, fmt.Sprint("m", rng.IntN(20)), float64(len(workers))*(100+50*rng.Float64()), workers, fmt.Sprint("m", rng.IntN(20)))
	}
	for b.Loop() {
		if p, err := plan(b, hosts.String(), jobs.String(), folder); err != nil || p.Policy != placement.Default {
			b.Fatal(err)
		}
	}
}
