package control

import (
	"encoding/json"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// This file defines the pipe's messages, once. Python's are generated from it.
//
//go:generate go test -run TestPythonHasTheSameMessages -update

// Version must rise with any change to the messages. Each end refuses another than its own,
// which it can meet if the binary was built apart from the Python package.
const Version = 12

// line is a command as it travels. Op is the name of its type.
type line struct {
	Op        string          `json:"op"`
	Arguments json.RawMessage `json:"arguments"`
}

type answer struct {
	Result any    `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	// Kind is "setting" for a bad argument, "transient" for a fault that leaves the job sound,
	// and "host" for the loss of a shard's host.
	Kind string `json:"kind,omitempty"`
	// Working comes alone, before the answer, each second in which a long transfer has advanced.
	Working bool `json:"working,omitempty"`
}

// message pairs a command with its result, which is nil if it has none.
type message struct{ command, result any }

var messages = append(jobMessages, workerMessages...)

var jobMessages = []message{
	{Check{}, Checked{}},
	{Invite{}, private.Invitation{}},
	{Host{}, nil},
	{Create{}, Created{}},
	{Status{}, Figures{}},
	{Checkpoint{}, nil},
	{Conclude{}, nil},
	{Salvage{}, ""},
	{Stop{}, nil},
	{Pull{}, []sparkjob.Note{}},
	{Abort{}, nil},
	{Post{}, nil},
	{Notes{}, []sparkjob.Note{}},
}

// JobRequest is all that a user has said about a job.
type JobRequest struct {
	Settings      json.RawMessage `json:"settings"`
	Servers       []string        `json:"servers"`
	Address       private.Address `json:"address"`
	CheckpointDir string          `json:"checkpoint_dir"`
	Hadoop        storage.Hadoop  `json:"hadoop"`
	Names         []string        `json:"names"`
	// These are those of [sparkjob.Settings], which no user sets.
	Keyed  []sparkjob.KeyedTable `json:"keyed"`
	Tables string                `json:"tables"`
	Shared string                `json:"shared"`
}

// Check refuses bad settings.
type Check struct {
	Job JobRequest `json:"job"`
	// Layout, which may be empty, bears on the rule that a job takes if it names none.
	Layout sparkjob.Layout `json:"layout"`
}

// Checked has the values that are in force.
type Checked struct {
	Timeout float64 `json:"timeout"`
	Period  int     `json:"period"`
	Density float64 `json:"density"`
}

// Invite has the shards of the job that is created next run on the hosts that take up the invitation.
type Invite struct {
	Job JobRequest `json:"job"`
}

// Host runs a shard until its job ends.
type Host struct {
	Invitation private.Invitation `json:"invitation"`
	Shard      int                `json:"shard"`
}

// Create starts a job from the values in the staging file.
type Create struct {
	Job    JobRequest      `json:"job"`
	Layout sparkjob.Layout `json:"layout"`
	Run    Identity        `json:"run"`
	// Tables has a file of rows for each keyed table, or "" for one that starts empty.
	Tables []string `json:"tables"`
}

// Identity says what a fit trains, so that it goes on from no other run's checkpoint. It is zero for a job that
// goes on from whatever its folder holds.
type Identity struct {
	// Rows identifies the rows, and ID, in hexadecimal, those and all else that decides the result.
	Rows string `json:"rows"`
	ID   string `json:"id"`
	// Length is in epochs or in steps. A run goes on from one that was no longer.
	Length int64 `json:"length"`
}

// Created says what the job goes on from.
type Created struct {
	Ticket agent.Ticket `json:"ticket"`
	Steps  int64        `json:"steps"`
	// Folder is where its checkpoints go.
	Folder string `json:"folder"`
	// Restored is set if the values are a checkpoint's.
	Restored bool `json:"restored"`
}

// Status asks how the job stands.
type Status struct {
	Detail bool `json:"detail"`
}

// Figures are the job's status, and the owner's own traffic.
type Figures struct {
	Status      sparkjob.Status `json:"status"`
	DriverBytes int64           `json:"driver_bytes"`
}

// Checkpoint writes one now. A job without a folder of its own takes Dir from then on, unless that is empty.
type Checkpoint struct {
	Dir string `json:"dir"`
}

// Conclude writes a checkpoint with the values in the staging file, which the owner has made from the centre or, if
// Best is set, from the best epoch.
type Conclude struct {
	Best bool `json:"best"`
}

// Salvage asks for the file with the last sound model of a job that has diverged, which is "" if there
// is none. If it must be written, a job without a folder of its own takes Dir.
type Salvage struct {
	Dir string `json:"dir"`
}

// Stop ends training as if patience had run out.
type Stop struct{}

// Pull reads the centre into the staging file, and returns the notes that hold the rest of that model.
type Pull struct {
	Layout sparkjob.Layout `json:"layout"`
	Best   bool            `json:"best"`
	// Tables names a file to write for each keyed table.
	Tables []string `json:"tables"`
}

// Abort fails a job.
type Abort struct {
	Ticket agent.Ticket `json:"ticket"`
	Reason string       `json:"reason"`
}

// Post leaves a note with a job.
type Post struct {
	Ticket agent.Ticket  `json:"ticket"`
	Note   sparkjob.Note `json:"note"`
}

// Notes fetches those of an epoch.
type Notes struct {
	Ticket agent.Ticket `json:"ticket"`
	Epoch  int          `json:"epoch"`
}
