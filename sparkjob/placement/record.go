package placement

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// RecordFormat is the version of [Record] that this package writes, and the newest that it reads.
const RecordFormat = 1

// Record is what one run leaves for the model to learn from. It is stored as JSON.
type Record struct {
	Format int    `json:"format"`
	Job    string `json:"job"`
	// Names are what a user may call it: its Spark application's and its script's.
	Names []string `json:"names"`
	Footprint
	AllReduce bool `json:"all_reduce"`
	// Start and End bound its training. End moves on while it is Running.
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	Running bool      `json:"running"`
	Failed  bool      `json:"failed"`
	// Speed is in samples a second, or in steps if the workers count no samples.
	Speed float64 `json:"samples_per_second"`
	sparkjob.Traffic
	Neighbors []Overlap `json:"neighbors"`
}

// Footprint is what a job trains, and the host of each of its workers and servers.
type Footprint struct {
	Signature
	Workers []string `json:"workers"`
	Servers []string `json:"servers"`
}

// Overlap is another job on some of the same hosts, for a Share of a run's time.
type Overlap struct {
	Job string `json:"job"`
	Footprint
	Share float64 `json:"share"`
}

// Validate refuses a record that cannot be learned from.
func (r Record) Validate() error {
	switch {
	case r.Format > RecordFormat:
		return fmt.Errorf("it has format %d, and this Sparsewire reads up to %d: upgrade it", r.Format, RecordFormat)
	case r.Format < 1 || len(r.Workers) == 0 || r.Batch < 0 || !(r.Speed > 1e-12 && r.Speed < 1e15):
		return errors.New("it lacks a format, workers or a speed")
	case slices.ContainsFunc(r.Neighbors, func(o Overlap) bool { return !(o.Share >= 0 && o.Share <= 1) }):
		return errors.New("a neighbour's share is not from 0 to 1")
	}
	return nil
}

// Meet adds another run to the neighbours, if it was on the same hosts at the same time.
func (r *Record) Meet(other Record) {
	from, to := max(0, other.Start.Sub(r.Start)), min(r.End.Sub(r.Start), other.End.Sub(r.Start))
	elsewhere := func(host string) bool { return !slices.Contains(r.Workers, host) }
	near := Footprint{other.Signature, slices.DeleteFunc(slices.Clone(other.Workers), elsewhere), slices.DeleteFunc(slices.Clone(other.Servers), elsewhere)}
	if other.Job != r.Job && from < to && len(near.Workers)+len(near.Servers) > 0 {
		r.Neighbors = append(r.Neighbors, Overlap{other.Job, near, float64(to-from) / float64(r.End.Sub(r.Start))})
	}
}

// Observe turns a valid record into an observation. A record does not say which of a
// host's devices a task had, so its neighbours count as spread evenly over them.
func (c *Cluster) Observe(r Record) Observation {
	s := Situation{Signature: r.Signature, AllReduce: r.AllReduce, Workers: len(r.Workers), Servers: len(r.Servers)}
	for _, name := range r.Workers {
		host := &Host{Devices: 1} // one that has left the cluster is of a type of its own
		if h := slices.IndexFunc(c.Hosts, func(h Host) bool { return h.Name == name }); h >= 0 {
			host = &c.Hosts[h]
		}
		site := Site{Type: host.Type, NearServer: slices.Contains(r.Servers, name)}
		add := func(signature Signature, hosts []string, share, itself float64) {
			tasks := -itself
			for _, other := range hosts {
				if other == name {
					tasks++
				}
			}
			if tasks > 0 {
				site.Neighbors = append(site.Neighbors, Neighbor{signature, tasks * share * loadOfTask(host) / float64(host.Devices)})
			}
		}
		add(r.Signature, r.Workers, 1, 1)
		add(serverSignature, r.Servers, 1, 0)
		for _, o := range r.Neighbors {
			add(o.Signature, o.Workers, o.Share, 0)
			add(serverSignature, o.Servers, o.Share, 0)
		}
		s.Sites, s.Spread = append(s.Sites, site), s.Spread || name != r.Workers[0]
	}
	return Observation{s, r.Speed}
}
