package easgd

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// Replica is a worker's side of one shard. It belongs to one goroutine at a time.
//
// It never touches the weights that are being trained. It works on a staging
// copy x: the worker writes its weights there, and Push turns them into the
// correction that the worker owes them, to which Receive and Release add. Training goes on
// meanwhile, and the worker adds the correction when it suits.
type Replica struct {
	// Plain keeps pushes to the codings that a server of the first release can read.
	Plain bool

	rule   Rule
	law    law
	sender sender
	blocks []Block
	x, r   [][]float32
	differ *differ
	tables *workerTables
	a      float32 // the pull of the push in progress
	held   []heldPush
	v      sparse.Vector
}

// heldPush is a follower's q, which stays in its weights until version due has
// carried it back. Taking it out sooner would have the worker learn it a second
// time and send it again, which makes a slow link unstable.
type heldPush struct {
	run  []byte // nil if the sender keeps it
	due  uint64 // 0 until Release
	rows Update // of the tables
}

// NewReplica starts from the weights now in x, which has one slice a block and
// is the staging copy from then on.
func NewReplica(rule Rule, blocks []Block, x [][]float32) *Replica {
	r := &Replica{rule: rule, law: rule.law(), blocks: blocks, x: x, r: clone(x)}
	r.differ = newDiffer(blocks, r.x, r.r, true, func(id int, q *sparse.Vector) {
		if r.a != 0 {
			q.AddTo(r.x[id], -r.a)
		}
	})
	r.sender, r.tables = r.law.sender(r), newWorkerTables(blocks, r.x, r.r)
	return r
}

// SetDensity changes the share of the weights that later pushes carry.
func (r *Replica) SetDensity(up float64) { r.rule.Up = up }

// Digest identifies the replica's values; compare [Center.InitialDigest].
func (r *Replica) Digest() string { return digest(r.r) }

// Push encodes q for a job of so many live workers. It leaves -a*q in x or, for a
// follower, zeros until Release. The update is valid until the next Push.
func (r *Replica) Push(workers int, last bool) (Update, error) {
	rows, err := r.tables.push(r.held, last)
	if err != nil {
		return nil, err
	}
	if r.rule.Lone {
		r.tables.each(rows, func(id int, q *sparse.Vector) { q.AddTo(r.r[id], 1) })
	}
	if r.rule.Whiten { // its new push takes the place of the one that it holds
		for _, h := range r.held {
			r.tables.giveUp(h)
		}
	}
	u, err := r.sender.push(workers, last)
	if len(r.held) > 0 && !last {
		r.held[len(r.held)-1].rows = rows
	}
	return append(u, rows...), err
}

// Awaits reports whether the rule allows no push but the last, because the one before is
// not in a version yet. Call Skip instead.
func (r *Replica) Awaits(version uint64) bool {
	return r.rule.Whiten && len(r.held) > 0 && r.held[0].due > version
}

// Target turns the correction in x into weights, so that a worker which moves the given share
// of the way there takes the whole correction, and also drops that share of what it has
// learnt since its Push. That push must have been under [Whiten], and must have been released.
// The rows of tables keep their plain correction.
func (r *Replica) Target(share float32) {
	beyond := 1/share - 1
	for id, b := range r.blocks {
		if x := r.x[id]; b.ruled() {
			for i, p := range r.r[id][:len(x)] {
				x[i] = p + beyond*x[i]
			}
		}
	}
}

// Release ends an exchange. due is the first version that takes its push into
// account, and version is the replica's. It adds -q to x for each of a follower's
// pushes that has now been published.
func (r *Replica) Release(due, version uint64) {
	if len(r.held) > 0 {
		r.held[len(r.held)-1].due = due
	}
	for len(r.held) > 0 && r.held[0].due <= version {
		r.releaseOldest()
	}
}

// Published is Release for an exchange whose own push is not acknowledged yet.
func (r *Replica) Published(version uint64) {
	for len(r.held) > 0 && r.held[0].due != 0 && r.held[0].due <= version {
		r.releaseOldest()
	}
}

func (r *Replica) releaseOldest() {
	r.giveUp(r.held[0])
	r.held = slices.Delete(r.held, 0, 1)
}

func (r *Replica) giveUp(h heldPush) {
	r.sender.giveUp(h)
	r.tables.giveUp(h)
}

// Restarted settles the held pushes after the server has lost all that came after
// version restored. Those that were lost stay in the weights, and so are sent again.
// A push that has not been released yet is left alone.
func (r *Replica) Restarted(restored uint64) {
	r.held = slices.DeleteFunc(r.held, func(h heldPush) bool {
		if h.due != 0 && h.due <= restored {
			r.giveUp(h)
		}
		return h.due != 0
	})
}

// Skip stands in for Push when nothing can be sent: it leaves a correction of zero.
func (r *Replica) Skip() {
	r.tables.skip()
	for id, x := range r.x {
		if r.blocks[id].Width == 0 {
			clear(x)
		}
	}
}

// Snapshot returns the replica's weights whole.
func (r *Replica) Snapshot() (Update, error) { return r.differ.whole() }

// AppendBuffers adds to a push the buffers in x that have changed since they last travelled.
func (r *Replica) AppendBuffers(push Update) (Update, error) {
	return appendWhole(push, r.differ.stripes, func(id int) []float32 {
		if !r.blocks[id].Buffer || slices.Equal(r.x[id], r.r[id]) {
			return nil
		}
		copy(r.r[id], r.x[id])
		return r.r[id]
	})
}

// Receive replays publications, or takes a snapshot's values as they are. Under a
// rule that follows, it also adds the move to x, which must hold a correction.
// After an error the replica is of no further use.
func (r *Replica) Receive(u Update, snapshot bool) error {
	r.tables.expect(r.held)
	return u.Each(len(r.blocks), func(id int, body []byte) error {
		x, replica, d := r.x[id], r.r[id], &r.v
		if share := sparse.Decay(body); share > 0 && r.blocks[id].Width > 0 && !snapshot {
			r.tables.receive(id, decayed(d, replica, share), false)
			return nil
		}
		whole := snapshot || r.blocks[id].Buffer
		if err := decode(d, body, len(replica), whole); err != nil {
			return err
		}
		if r.blocks[id].Width > 0 {
			r.tables.receive(id, d, snapshot)
			return nil
		}
		follow := r.law.follows() && !r.blocks[id].Buffer
		if whole {
			if follow {
				for i, p := range d.Values {
					x[i] += p - replica[i]
				}
			}
			copy(replica, d.Values)
			return nil
		}
		d.AddTo(replica, 1)
		if follow {
			d.AddTo(x, 1)
		}
		return nil
	})
}

// Stage overwrites x with the replica's values.
func (r *Replica) Stage() {
	for id, x := range r.x {
		copy(x, r.r[id])
	}
}
