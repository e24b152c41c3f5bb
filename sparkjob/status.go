package sparkjob

// WorkerStatus is the state of one rank.
type WorkerStatus struct {
	Rank    int    `json:"rank"`
	Attempt int64  `json:"attempt"`
	Host    string `json:"host"`
	// State is "live", "finished", "lost" (disconnected) or "expired" (silent beyond its lease).
	State string `json:"state"`
	// Staleness is how many exchanges it is behind the fastest.
	Staleness int `json:"staleness"`
	// Silent is the seconds since it was last heard from.
	Silent float64  `json:"silent"`
	Steps  int64    `json:"steps"`
	Loss   *float32 `json:"loss"`
}

// WorkerSpeed is how fast a rank goes, and how much it has done.
type WorkerSpeed struct {
	Rank        int     `json:"rank"`
	Batch       int     `json:"batch"`
	StepSeconds float64 `json:"step_seconds"`
	// Speed is relative to the job's mean worker at the same batch. 0 is unknown.
	Speed   float64  `json:"speed"`
	Slow    bool     `json:"slow"`
	Rows    int64    `json:"rows"`
	Samples int64    `json:"samples"`
	Timings []Timing `json:"timings,omitempty"`
}

// Timing is a worker's batch and step time, so many seconds into the job.
type Timing struct {
	Seconds     float64 `json:"seconds"`
	Batch       int     `json:"batch"`
	StepSeconds float64 `json:"step_seconds"`
}

// Traffic counts bytes from workers to servers, and back.
type Traffic struct {
	Up   int64 `json:"bytes_up"`
	Down int64 `json:"bytes_down"`
}

// Add adds other to t.
func (t *Traffic) Add(other Traffic) {
	t.Up += other.Up
	t.Down += other.Down
}

// Total is the bytes in both directions.
func (t Traffic) Total() int64 { return t.Up + t.Down }

// Status is a job's state on one shard.
type Status struct {
	Job   string `json:"job"`
	Shard int    `json:"shard"`
	// Restarts counts the times that a server took the job up again from its state folder.
	Restarts int            `json:"restarts"`
	Workers  []WorkerStatus `json:"workers"`
	// Speeds come from shard 0.
	Speeds  []WorkerSpeed `json:"paces,omitempty"`
	Live    int           `json:"live"`
	Joined  int           `json:"joined"`
	Version uint64        `json:"version"`
	Seconds float64       `json:"seconds"`
	// Began and Latest are the seconds at which its first step began and its latest push came.
	Began  float64 `json:"began"`
	Latest float64 `json:"latest"`
	// Hosts are those of its servers.
	Hosts []string `json:"hosts"`
	Totals
	// Epochs counts the lines of the history.
	Epochs int `json:"epochs"`
	// Traffic is counted at the workers' sockets, TLS and start-up included.
	Traffic
	// DenseBytes is computed: what rule easgd would have sent, without framing.
	DenseBytes int64 `json:"dense_bytes"`
	// Pacing is what the job uses now.
	Pacing Pacing `json:"tempo,omitzero"`
	// Failure says why the job was aborted.
	Failure string  `json:"failure,omitempty"`
	History []Epoch `json:"history,omitempty"`
	// Tensors holds the bytes of each tensor's encoded blocks, without framing.
	Tensors map[string]Traffic `json:"tensors,omitempty"`
}

// Merge adds another shard's traffic to s. Every shard hears the same reports, but one
// that restarted has lost some, so the rest comes from the one with fewest restarts.
func (s *Status) Merge(shard Status) {
	if shard.Restarts < s.Restarts {
		*s, shard = shard, *s
	}
	s.Restarts += shard.Restarts
	s.Hosts = append(s.Hosts, shard.Hosts...)
	s.Speeds = append(s.Speeds, shard.Speeds...)
	s.Add(shard.Traffic)
	s.DenseBytes += shard.DenseBytes
	s.Diverged = s.Diverged || shard.Diverged
	if s.Failure == "" {
		s.Failure = shard.Failure
	}
	for name, traffic := range shard.Tensors {
		if s.Tensors == nil {
			s.Tensors = map[string]Traffic{}
		}
		traffic.Add(s.Tensors[name])
		s.Tensors[name] = traffic
	}
}

// Staleness returns how many exchanges the slowest live worker is behind the fastest.
func (s Status) Staleness() (most int) {
	for _, w := range s.Workers {
		most = max(most, w.Staleness)
	}
	return most
}
