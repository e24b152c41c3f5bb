package control

import (
	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var workerMessages = []message{
	{Prepare{}, Prepared{}},
	{Prime{}, nil},
	{Join{}, Joined{}},
	{Stage{}, nil},
	// These are not answered one for one. Orders come instead, as the worker gives them.
	{Ask{}, agent.Order{}},
	{Copied{}, nil},
	{Passed{}, nil},
	{Beat{}, nil},
}

// Prepare makes a worker. The staging file has its flat vector, and then room for its window.
type Prepare struct {
	Ticket agent.Ticket    `json:"ticket"`
	Layout sparkjob.Layout `json:"layout"`
	agent.Options
	// Rows is the inherited descriptor of the socket for tables, or 0; see serveRows.
	Rows int `json:"rows"`
}

// Prepared says how the worker's weights travel.
type Prepared struct {
	// Tables are the places in the layout of those that are exchanged row by row.
	Tables    []int               `json:"tables"`
	Fragments []sparkjob.Fragment `json:"fragments"`
}

// Prime is [agent.Worker.Prime].
type Prime struct {
	Fragment int `json:"fragment"`
}

// Join enters the job, and leaves the published centre in the staging file.
type Join struct{}

// Joined says where the worker goes on from.
type Joined struct {
	sparkjob.Position
	Order agent.Order `json:"order"`
}

// Ask is [agent.Worker.Ask].
type Ask struct {
	Need  agent.Need `json:"need"`
	Steps int64      `json:"steps"`
}

// Copied is [agent.Worker.Copied].
type Copied struct {
	Report sparkjob.Report `json:"report"`
	// AfterRows is for [agent.Worker.AfterRows].
	AfterRows int64 `json:"after_rows"`
}

// Passed is [agent.Worker.Passed].
type Passed struct{}

// Stage is [agent.Worker.Stage].
type Stage struct {
	Fragment int `json:"fragment"`
}

// Beat says that the worker is alive. It may come at any time.
type Beat struct{}
