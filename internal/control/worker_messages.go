package control

import (
	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var workerMessages = []message{
	{Join{}, Joined{}},
	{Push{}, News{}},
	{Stage{}, nil},
	// These two are not answered.
	{Hurry{}, nil},
	{Beat{}, nil},
}

// Join enters a job as a worker, and leaves the published centre in the staging file.
type Join struct {
	Ticket     agent.Ticket    `json:"ticket"`
	Layout     sparkjob.Layout `json:"layout"`
	Rank       int             `json:"rank"`
	Attempt    int64           `json:"attempt"`
	Quorum     int             `json:"quorum"`
	QuorumWait float64         `json:"quorum_wait"`
}

// Joined says where the worker goes on from.
type Joined struct {
	sparkjob.Position
	Lockstep bool `json:"lockstep"`
	// Lone says that corrections are zero. WholeEpochs says that a push which ends an epoch must not be partial.
	Lone        bool `json:"lone"`
	WholeEpochs bool `json:"whole_epochs"`
	News        News `json:"news"`
}

// Push exchanges the weights in the staging file. It is answered when that holds the correction.
type Push struct {
	Report sparkjob.Report `json:"report"`
	Last   bool            `json:"last"`
	// Partial says that of the tables, the file holds only Rows: where each starts, as little-endian int64.
	Partial bool   `json:"partial"`
	Rows    []byte `json:"rows"`
}

// News is what a worker learns from each exchange. A Batch or a Quota of 0 is unknown.
type News struct {
	Batch int   `json:"batch"`
	Quota int64 `json:"quota"`
	// Begins and Ends are the part of the job over which its work lies.
	Begins float64 `json:"begins"`
	Ends   float64 `json:"ends"`
	Stop   bool    `json:"stop"`
	sparkjob.Cadence
	// Share, unless it is 0, says that the staging file holds no correction, but weights to move so far towards.
	Share float64 `json:"share"`
	// After a partial push, the tables hold a correction only in Rows. Unless the pushed rows were Taken, they must come again.
	Rows  []byte `json:"rows"`
	Taken bool   `json:"taken"`
}

// Stage replaces the worker's weights in the staging file by the job's model: the published centre, unless it trains alone.
type Stage struct{}

// Hurry asks for the answer to a Push as soon as possible.
type Hurry struct {
	// MaySkip lets it leave a shard behind that is out of reach.
	MaySkip bool `json:"may_skip"`
}

// Beat says that the worker is alive. It may come at any time.
type Beat struct{}
