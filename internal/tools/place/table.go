package place

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// table is measured speeds, in the format of Gavel's throughput files: by type of GPU, by
// "('job type', workers)", and then under "null" the speed alone, or under another job's key
// the speeds of both on one GPU. A type's twin TYPE_unconsolidated has workers on several hosts.
type table struct {
	types  []string
	alone  map[setting]float64
	shared map[pair]float64
	// observations are all its speeds above 0, in a fixed order.
	observations []placement.Observation
}

type shape struct {
	placement.Signature
	workers int
}

type setting struct {
	shape
	hostType string
	spread   bool
}

type pair struct {
	victim, neighbor placement.Signature
	hostType         string
}

var (
	jobKey    = regexp.MustCompile(`^\('(.+)', ([1-9][0-9]{0,3})\)$`)
	batchSize = regexp.MustCompile(`^(.+) \(batch size ([1-9][0-9]{0,8})\)$`)
)

func signatureOf(jobType string) placement.Signature {
	if match := batchSize.FindStringSubmatch(jobType); match != nil {
		batch, _ := strconv.Atoi(match[2])
		return placement.Signature{Model: match[1], Batch: batch}
	}
	return placement.Signature{Model: jobType}
}

func shapeOf(key string) (shape, error) {
	match := jobKey.FindStringSubmatch(key)
	if match == nil {
		return shape{}, fmt.Errorf("%q is not of the form ('job type', workers)", key)
	}
	workers, err := strconv.Atoi(match[2])
	return shape{signatureOf(match[1]), workers}, err
}

func parseTable(data []byte) (*table, error) {
	var file map[string]map[string]map[string]json.RawMessage
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, atLine(data, err)
	}
	t := &table{alone: map[setting]float64{}, shared: map[pair]float64{}}
	for _, name := range slices.Sorted(maps.Keys(file)) {
		hostType, spread := strings.CutSuffix(name, "_unconsolidated")
		if !spread {
			t.types = append(t.types, hostType)
		}
		for _, key := range slices.Sorted(maps.Keys(file[name])) {
			if err := t.add(hostType, spread, key, file[name][key]); err != nil {
				return nil, fmt.Errorf("%q, %q: %w", name, key, err)
			}
		}
	}
	if len(t.types) == 0 || len(t.observations) < placement.MinObservations {
		return nil, fmt.Errorf("it has %d speeds, and a model needs %d", len(t.observations), placement.MinObservations)
	}
	return t, nil
}

func (t *table) add(hostType string, spread bool, key string, speeds map[string]json.RawMessage) error {
	job, err := shapeOf(key)
	if err != nil || spread && job.workers == 1 { // those repeat the other table's, and would leak into the held-out part
		return err
	}
	for _, other := range slices.Sorted(maps.Keys(speeds)) {
		site, both := placement.Site{Type: hostType}, make([]float64, 1)
		if other == "null" {
			err = json.Unmarshal(speeds[other], &both[0])
		} else {
			err = json.Unmarshal(speeds[other], &both)
		}
		if err != nil || len(both) == 0 || !(both[0] == 0 || both[0] > 1e-9 && both[0] < 1e12) {
			return fmt.Errorf("%q must be a speed or a pair of them, got %.50s", other, speeds[other])
		}
		if other == "null" {
			t.alone[setting{job, hostType, spread}] = both[0]
		} else if neighbor, err := shapeOf(other); err != nil {
			return err
		} else if job.workers > 1 || neighbor.workers > 1 {
			continue
		} else {
			t.shared[pair{job.Signature, neighbor.Signature, hostType}] = both[0]
			site.Neighbors = []placement.Neighbor{{Signature: neighbor.Signature, Load: 1}}
		}
		if both[0] > 0 {
			s := placement.Situation{Signature: job.Signature, AllReduce: true, Workers: job.workers, Spread: spread, Sites: []placement.Site{site}}
			t.observations = append(t.observations, placement.Observation{Situation: s, Speed: both[0]})
		}
	}
	return nil
}

// atLine adds the line to an error of JSON's.
func atLine(data []byte, err error) error {
	var offset int64
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset, err = wrong.Offset, fmt.Errorf("expected an object, got %s", cmp.Or(wrong.Value, "something else"))
	}
	return fmt.Errorf("line %d: %w", 1+strings.Count(string(data[:min(offset, int64(len(data)))]), "\n"), err)
}

// Speed implements [placement.Speeds], for the placements that canRun and canShare allow.
func (t *table) Speed(s placement.Situation) float64 {
	site := s.Sites[0]
	if len(site.Neighbors) > 0 {
		return t.shared[pair{s.Signature, site.Neighbors[0].Signature, site.Type}]
	}
	return t.alone[setting{shape{s.Signature, s.Workers}, site.Type, s.Spread}]
}

func (t *table) canRun(j *placement.Job, hostType string) bool {
	job := shape{j.Signature, j.Workers}
	return t.alone[setting{job, hostType, false}] > 0 && (j.Workers == 1 || t.alone[setting{job, hostType, true}] > 0)
}

func (t *table) canShare(a, b *placement.Job, hostType string) bool {
	return a.Workers == 1 && b.Workers == 1 &&
		t.shared[pair{a.Signature, b.Signature, hostType}] > 0 && t.shared[pair{b.Signature, a.Signature, hostType}] > 0
}
