// Package place is "sparsewire place": it reads hosts, jobs, speeds and traces, hands
// them to package placement, and words the result.
package place

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sparsewire/sparsewire/sparkjob"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

const (
	maxFileSize = 64 << 20
	maxDevices  = 64
)

// load parses a file of text, which a byte order mark may declare as UTF-8 or UTF-16.
func load[T any](path string, parse func([]byte) (T, error)) (result T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return result, err
	case len(data) > maxFileSize:
		err = fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	case !utf8.Valid(data):
		err = errors.New("it is not text in UTF-8")
	default:
		result, err = parse(data)
	}
	if err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

// inventory is hosts, and what is known to be in use on each.
type inventory struct {
	hosts []placement.Host
	used  map[string]usage
	// gone are those that YARN no longer counts as part of the cluster.
	gone map[string]bool
}

type usage struct{ slots, memory int }

// hostName admits nothing that could split one of Spark's lists.
var hostName = regexp.MustCompile(`^[\w.:-]{1,253}$`)

func parseHosts(data []byte) (i inventory, err error) {
	type entry struct {
		Name    string `yaml:"name"`
		Type    string `yaml:"type"`
		Slots   *whole `yaml:"slots"`
		Devices whole  `yaml:"devices"`
		Memory  string `yaml:"memory"`
	}
	seen := map[string]bool{}
	err = entries(data, "hosts", refuseOthers, func(e *entry) error {
		memory, err := mebibytes(e.Memory)
		switch {
		case !hostName.MatchString(e.Name):
			return fmt.Errorf("a host needs a name of letters, digits, '.', '-', '_' and ':', got %q", e.Name)
		case seen[e.Name]:
			return fmt.Errorf("host %q is listed twice", e.Name)
		case e.Slots == nil || e.Devices > maxDevices:
			return fmt.Errorf("host %q needs slots, and at most %d devices", e.Name, maxDevices)
		}
		seen[e.Name] = true
		i.hosts = append(i.hosts, placement.Host{Name: e.Name, Type: cmp.Or(e.Type, "default"), Devices: max(1, int(e.Devices)), Slots: int(*e.Slots), Memory: memory})
		return err
	})
	if err == nil && len(i.hosts) == 0 {
		err = errors.New("it lists no hosts")
	}
	return i, err
}

// Request is a job to place or, with Hosts, one that runs.
type Request struct {
	placement.Job
	Hosts []string
}

// ReadJobs reads a file of jobs.
func ReadJobs(path string) ([]Request, error) { return load(path, parseJobs) }

func parseJobs(data []byte) (jobs []Request, err error) {
	type entry struct {
		Name    string   `yaml:"name"`
		Model   string   `yaml:"model"`
		Batch   whole    `yaml:"batch_size"`
		Kind    string   `yaml:"kind"`
		Workers *whole   `yaml:"workers"`
		Servers whole    `yaml:"servers"`
		Slots   whole    `yaml:"slots"`
		Memory  string   `yaml:"memory"`
		Samples float64  `yaml:"samples"`
		Hosts   []string `yaml:"hosts"`
	}
	seen := map[string]bool{}
	err = entries(data, "jobs", refuseOthers, func(e *entry) error {
		memory, err := mebibytes(e.Memory)
		workers := int(*cmp.Or(e.Workers, new(whole(len(e.Hosts))-e.Servers)))
		switch {
		case e.Name == "" || seen[e.Name]:
			return fmt.Errorf("each job needs a name of its own, got %q", e.Name)
		case workers < 1 || workers > sparkjob.MaxWorkers || e.Servers > sparkjob.MaxShards:
			return fmt.Errorf("job %q needs from 1 to %d workers, and at most %d servers", e.Name, sparkjob.MaxWorkers, sparkjob.MaxShards)
		case !slices.Contains([]string{"", "parameter-server", "all-reduce"}, e.Kind):
			return fmt.Errorf(`the kind of job %q must be "parameter-server" or "all-reduce", got %q`, e.Name, e.Kind)
		case !(e.Samples >= 0 && e.Samples <= 1e18):
			return fmt.Errorf("the samples of job %q must be from 0 to 1e18, got %g", e.Name, e.Samples)
		}
		seen[e.Name] = true
		jobs = append(jobs, Request{placement.Job{
			Name: e.Name, Signature: placement.Signature{Model: cmp.Or(e.Model, e.Name), Batch: int(e.Batch)}, AllReduce: e.Kind == "all-reduce",
			Workers: workers, Servers: int(e.Servers), Slots: max(1, int(e.Slots)), Memory: memory, Work: e.Samples,
		}, e.Hosts})
		return err
	})
	return jobs, err
}
