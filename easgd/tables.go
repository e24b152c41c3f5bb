package easgd

import (
	"errors"

	"github.com/sparsewire/sparsewire/sparse"
)

// A table's blocks hold only the values that it began the job with, for the workers that lack them. How far its
// rows have moved since is no business of the rule's; see internal/keyed.

var errTable = errors.New("it is part of a table, whose rows travel by themselves")

// workerTables is a worker's end of those blocks. They are in the staging copy alone, and only a snapshot writes them.
type workerTables struct {
	x [][]float32
	v sparse.Vector
}

func newWorkerTables(r *Replica, _ []int) workerPart { return &workerTables{x: r.x} }

func (*workerTables) push(u Update, _ PushOptions) (Update, error) { return u, nil }
func (*workerTables) release(bool)                                 {}

func (t *workerTables) receive(id int, body []byte, snapshot bool) error {
	if !snapshot {
		return errTable
	}
	return replay(&t.v, t.x[id], body, true)
}

// centerTables is a server's end of them.
type centerTables [][]float32

func newCenterTables(c *Center, _ []int) centerPart { return centerTables(c.c) }

func (centerTables) decode(*sparse.Vector, int, []byte) error { return errTable }
func (centerTables) absorb(int, *sparse.Vector, Origin)       {}
func (centerTables) publish(PublishOptions) (Update, error)   { return nil, nil }
func (t centerTables) read(dst []float32, id int) []float32   { return append(dst, t[id]...) }
