package sparkjob

import (
	"fmt"
	"regexp"
)

// This file holds the JSON messages of the wire protocol; docs/protocol.md says
// which call carries each. Readers ignore fields they do not know.

// Description says what a job is and which part of it a server holds.
type Description struct {
	Job      string   `json:"job"`
	Shard    int      `json:"shard"`
	Settings Settings `json:"settings"`
	Layout   Layout   `json:"layout"`
}

// Spec creates one shard of a job.
type Spec struct {
	Description
	// Token will open this job and no other.
	Token string `json:"token"`
	// Progress is set if the job goes on from a checkpoint.
	Progress Record `json:"progress,omitzero"`
}

var jobName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// Validate names the first thing wrong with a description.
func (d Description) Validate() error {
	if !jobName.MatchString(d.Job) {
		return fmt.Errorf("job name %q must be 1 to 64 letters, digits, '_', '.' or '-', and start with a letter or digit", d.Job)
	}
	if err := d.Settings.Validate(); err != nil {
		return err
	}
	if d.Shard < 0 || d.Shard >= d.Settings.Shards {
		return fmt.Errorf("shard must be from 0 to %d, got %d", d.Settings.Shards-1, d.Shard)
	}
	return d.Layout.Validate()
}

// Request names the job that an action or a read is about.
type Request struct {
	Job string `json:"job"`
	// Best reads the centre as it was at the best epoch.
	Best bool `json:"best,omitempty"`
	// Detail adds the history and the traffic of each tensor to a status.
	Detail bool `json:"detail,omitempty"`
	// Reason says why a job is aborted.
	Reason string `json:"reason,omitempty"`
}

// The actions of a server.
const (
	ActionDescribe = "describe" // returns a Manifest
	ActionStatus   = "status"   // returns a Status
	ActionProgress = "progress" // returns a Record
	ActionAbort    = "abort"    // fails the job and all its workers
	ActionDelete   = "delete"   // forgets the job; needs the server's own token
)

// Manifest is a description with all that a client would otherwise have to derive.
type Manifest struct {
	Description
	LayoutDigest string `json:"layout_digest"`
	Blocks       Shard  `json:"blocks"`
}

// Hello opens a worker's exchange stream.
type Hello struct {
	Job   string `json:"job"`
	Shard int    `json:"shard"`
	Identity
	LayoutDigest string `json:"layout_digest"`
	// Digest identifies the values that a new worker holds.
	Digest string `json:"digest,omitempty"`
	// Resume is set by a worker that reconnects.
	Resume *Resume `json:"resume,omitempty"`
}

// Resume is what a worker last heard from a server, which may have forgotten it since.
type Resume struct {
	Version  uint64   `json:"version"`
	Acked    uint64   `json:"acked"`
	Live     int      `json:"live"`
	Position Position `json:"position"`
}

// Push heads a worker's update.
type Push struct {
	Seq uint64 `json:"seq"`
	// Version is that of the replica which the update is relative to.
	Version uint64 `json:"version"`
	Last    bool   `json:"last,omitempty"`
	Report
}

// Reply heads everything that a server sends on an exchange stream.
type Reply struct {
	// Version is that of a replica which has taken in the reply's blocks.
	Version  uint64 `json:"version"`
	Snapshot bool   `json:"snapshot,omitempty"`
	// Ack is the worker's latest push that is in the centre, and Due the first
	// version that takes it into account. An ack is held back while the worker is
	// beyond the staleness bound.
	Ack uint64 `json:"ack,omitempty"`
	Due uint64 `json:"due,omitempty"`
	// Live counts the live workers. Joined counts the ranks that have ever been
	// held, and is sent until the worker's first push.
	Live   int  `json:"live"`
	Joined int  `json:"joined,omitempty"`
	Stop   bool `json:"stop,omitempty"`
	// Position is in the first reply alone.
	Position *Position `json:"position,omitempty"`
	// Upload comes before that from a server that has restarted. It asks for the
	// worker's replica, and says nothing else.
	Upload bool `json:"upload,omitempty"`
	// Restored is in the first reply after a restart. Pushes that were due by this
	// version are in the centre, and later ones are not.
	Restored *uint64 `json:"restored,omitempty"`
}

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
	Live     int            `json:"live"`
	Joined   int            `json:"joined"`
	Version  uint64         `json:"version"`
	Seconds  float64        `json:"seconds"`
	Totals
	// Traffic is counted at the workers' sockets, TLS and start-up included.
	Traffic
	// DenseBytes is computed: what rule easgd would have sent, without framing.
	DenseBytes int64 `json:"dense_bytes"`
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
	s.Add(shard.Traffic)
	s.DenseBytes += shard.DenseBytes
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
