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

// MaxReasonLen bounds the reason for an abort, which may hold a traceback. The rest is cut off.
const MaxReasonLen = 32 << 10

// Request names the job that an action or a read is about.
type Request struct {
	Job string `json:"job"`
	// Best reads the centre, or the notes without an epoch, as it was at the best epoch.
	Best bool `json:"best,omitempty"`
	// Epoch, if set, is the epoch that that must be.
	Epoch int `json:"epoch,omitempty"`
	// Detail adds the history and the traffic of each tensor to a status.
	Detail bool `json:"detail,omitempty"`
	// Reason says why a job is aborted.
	Reason string `json:"reason,omitempty"`
	// Note is the argument of the actions on notes.
	Note *NotePart `json:"note,omitempty"`
}

// The actions of a server.
const (
	ActionDescribe  = "describe"   // returns a Manifest
	ActionStatus    = "status"     // returns a Status
	ActionProgress  = "progress"   // returns a Record
	ActionAbort     = "abort"      // fails the job and all its workers
	ActionStop      = "stop"       // ends training as if patience had run out
	ActionPostNote  = "post_note"  // adds a NotePart
	ActionListNotes = "list_notes" // returns the ranks that have a note for an epoch
	ActionReadNote  = "read_note"  // returns a NotePart
	ActionDelete    = "delete"     // forgets the job; needs the server's own token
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
	// Rows opens a stream for the job's keyed tables instead, and nothing but Job and Shard is read.
	Rows bool `json:"rows,omitempty"`
	// Resume is set by a worker that reconnects.
	Resume *Resume `json:"resume,omitempty"`
}

// Resume is what a worker last heard from a server, which may have forgotten it since.
type Resume struct {
	Version uint64 `json:"version"`
	Acked   uint64 `json:"acked"`
	Live    int    `json:"live"`
	// Rounded says that the replica began with a snapshot that was.
	Rounded bool `json:"rounded,omitempty"`
	Trail
}

// Push heads a worker's update.
type Push struct {
	Seq uint64 `json:"seq"`
	// Version is that of the replica which the update is relative to.
	Version uint64 `json:"version"`
	Last    bool   `json:"last,omitempty"`
	// Beat makes it a sign of life and nothing else.
	Beat bool `json:"beat,omitempty"`
	// Early says that it has no weights, because the push before is not published yet. It takes no part in a round.
	Early bool `json:"held,omitempty"`
	// Values says that its blocks hold weights and not their moves. That is only for a job that is [Settings.Lone].
	Values bool `json:"values,omitempty"`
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
	// Pause comes from shard 0 with the version that is due. It is the microseconds for which
	// the worker should train before its next push. Without it the worker counts steps.
	Pause int64 `json:"pause,omitempty"`
	// Pacing comes at first and whenever it changes. Workers take the period from shard 0.
	Pacing *Pacing `json:"tempo,omitempty"`
	// Through, in a job that is [Settings.Staggered], counts periods. The next push has the fragments whose
	// turns, which are spread evenly over each period, have come by then. Workers take it from shard 0.
	Through float64 `json:"through,omitempty"`
	// Assignment comes from shard 0, at first and whenever it changes.
	Assignment *Assignment `json:"assignment,omitempty"`
	// Position is in the first reply alone.
	Position *Position `json:"position,omitempty"`
	// Upload comes before that from a server that has restarted. It asks for the
	// worker's replica, and says nothing else.
	Upload bool `json:"upload,omitempty"`
	// Restored is in the first reply after a restart. Pushes that were due by this
	// version are in the centre, and later ones are not.
	Restored *uint64 `json:"restored,omitempty"`
}

// Assignment is a worker's part of the job.
type Assignment struct {
	// Batch is the size of its batches, and Quota the samples of its rank in all. 0 is unknown.
	Batch int   `json:"batch,omitempty"`
	Quota int64 `json:"quota,omitempty"`
	// From and To are its [Progress.Range].
	From float64 `json:"from,omitempty"`
	To   float64 `json:"to"`
	// Damping is the factor on its learning rate; see [Pacer.Damping].
	Damping float64 `json:"damping"`
}
