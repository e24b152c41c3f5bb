package easgd

import "slices"

// Replica is a worker's side of one shard. It belongs to one goroutine at a time.
//
// It never touches the weights that are being trained. It works on a staging
// copy x: the worker writes its weights there, and Push turns them into the
// correction that the worker owes them, to which Receive and Release add. Training goes on
// meanwhile, and the worker adds the correction when it suits.
//
// Blocks that have a Fragment share their place in x with other fragments', and none of those methods touches it. The
// worker stages one fragment at a time instead: for [Replica.Prime] at first, and in each exchange for [Replica.Take]
// before Push, and for [Replica.Give] after Release.
type Replica struct {
	rule   Rule
	blocks []Block
	kinds  kinds
	parts  parts[workerPart]
	x, r   [][]float32
	update Update
	// fragmented is the part of the dense weights, if they have fragments.
	fragmented fragmentedPart
	// due has, for each unpublished push, the first version that takes it into account, or 0 until Release.
	due []uint64

	adopted bool
}

// NewReplica starts from the weights now in x, which has one slice a block and
// is the staging copy from then on.
func NewReplica(rule Rule, blocks []Block, x [][]float32) *Replica {
	r := &Replica{rule: rule, blocks: blocks, kinds: partition(blocks), x: x}
	r.r = perWeight[float32](blocks, slices.Concat(r.kinds.dense, r.kinds.untrained()))
	for _, id := range r.kinds.tables {
		r.r[id] = x[id]
	}
	r.Prime(0)
	r.parts.byBlock = make([]workerPart, len(blocks))
	addPart(&r.parts, r, r.kinds.dense, rule.workerDense)
	addPart(&r.parts, r, r.kinds.tables, newWorkerTables)
	addPart(&r.parts, r, r.kinds.buffers, newWorkerBuffers)
	addPart(&r.parts, r, r.kinds.shared, newWorkerShared)
	if dense := r.kinds.dense; len(dense) > 0 && blocks[dense[0]].Fragment > 0 {
		r.fragmented = r.parts.byBlock[dense[0]].(fragmentedPart)
	}
	return r
}

// Prime starts a fragment from the weights now in x.
func (r *Replica) Prime(fragment int) {
	for id, b := range r.blocks {
		if b.Fragment == fragment && b.Width == 0 {
			copy(r.r[id], r.x[id])
		}
	}
}

// Take reads a fragment's weights from x. The next Push that is no Skip, which has the same options, carries
// those that were taken. Fragments that share a band must be taken for the same one.
func (r *Replica) Take(fragment int, o PushOptions) {
	if r.fragmented != nil {
		r.fragmented.take(fragment, o)
	}
}

// Owes reports whether a fragment has a correction. It must then be given before it is next taken.
func (r *Replica) Owes(fragment int) bool { return r.fragmented != nil && r.fragmented.owes(fragment) }

// Give writes a fragment's correction to x or, with a share above 0, its [Replica.Target].
func (r *Replica) Give(fragment int, share float32) {
	if r.fragmented != nil {
		r.fragmented.give(fragment, share)
	}
}

// Digest identifies the replica's values; compare [Center.InitialDigest].
func (r *Replica) Digest() string { return digest(r.r) }

// PushOptions say what a push carries.
type PushOptions struct {
	// Workers is how many are live, and Density the share of the dense weights to send.
	Workers int
	Density float64
	// Last hands over all that is left.
	Last bool
	// Skip sends no weights, and leaves a correction of zero.
	Skip bool
	// Values, under a rule that Copies, sends the weights that the centre lacks as they are.
	Values bool
	// Buffers adds those that have changed since they last travelled, and Shared only the shared ones.
	Buffers, Shared bool
}

// Push encodes q. It leaves -a*q in x or, for a follower, zeros until Release. The update is valid until the next Push that is no Skip.
func (r *Replica) Push(o PushOptions) (u Update, err error) {
	if !o.Skip {
		u = r.update[:0]
	}
	for _, part := range r.parts.all {
		if u, err = part.push(u, o); err != nil {
			return nil, err
		}
	}
	if o.Skip {
		return u, nil
	}
	if r.update = u; !o.Last {
		r.due = append(r.due, 0)
	}
	for r.rule.Rounds && len(r.due) > 1 { // the new push takes its place
		r.releaseOldest(true)
	}
	return u, nil
}

// Awaits reports whether the rule allows no push but the last, because the one before is not in a version yet.
func (r *Replica) Awaits(version uint64) bool {
	return r.rule.Rounds && len(r.due) > 0 && r.due[0] > version
}

// Receive replays publications, or takes a snapshot's values as they are. Under a
// rule that follows, it also adds the move to x, which must hold a correction.
// After an error the replica is of no further use.
func (r *Replica) Receive(u Update, snapshot bool) error {
	return u.Each(len(r.blocks), func(id int, body []byte) error { return r.parts.byBlock[id].receive(id, body, snapshot) })
}

// Release ends an exchange. due is the first version that takes its push into account, or 0 if that is
// not known yet, and version is the replica's. It adds -q to x for each of a follower's pushes that has now been published.
func (r *Replica) Release(due, version uint64) {
	if len(r.due) > 0 && due > 0 {
		r.due[len(r.due)-1] = due
	}
	for len(r.due) > 0 && r.due[0] > 0 && r.due[0] <= version {
		r.releaseOldest(true)
	}
}

// Restarted ends the acknowledged pushes after the server has lost all that came after
// version restored. Those that were lost stay in the weights, and so are sent again.
func (r *Replica) Restarted(restored uint64) {
	for len(r.due) > 0 && r.due[0] > 0 {
		r.releaseOldest(r.due[0] <= restored)
	}
}

func (r *Replica) releaseOldest(inCenter bool) {
	r.due = slices.Delete(r.due, 0, 1)
	for _, part := range r.parts.all {
		part.release(inCenter)
	}
}

// Target turns the correction in x into weights, so that a worker which moves the given share
// of the way there takes the whole correction, and also drops that share of what it has
// learnt since its Push. That push must have been under a rule with Rounds, and must have been released.
func (r *Replica) Target(share float32) {
	for _, id := range r.kinds.dense {
		if r.fragmented == nil {
			toTarget(r.x[id], r.r[id], share)
		}
	}
}

func toTarget(x, replica []float32, share float32) {
	beyond := 1/share - 1
	for i, p := range replica[:len(x)] {
		x[i] = p + beyond*x[i]
	}
}

// TakeAdopted reports whether, since it was last called, x has taken another worker's shared buffers. They replace the worker's own.
func (r *Replica) TakeAdopted() (adopted bool) {
	adopted, r.adopted = r.adopted, false
	return adopted
}

// Snapshot returns the replica's dense weights whole, and if asked its buffers.
func (r *Replica) Snapshot(buffers bool) (Update, error) {
	ids := slices.Clip(r.kinds.dense)
	if buffers {
		ids = append(ids, r.kinds.untrained()...)
	}
	return appendWhole(nil, r.blocks, ids, func(id int) []float32 { return r.r[id] })
}

// Stage overwrites x with the replica's values of a fragment or, given 0, of the blocks that have none.
func (r *Replica) Stage(fragment int) {
	for id, b := range r.blocks {
		if b.Fragment == fragment && b.Width == 0 {
			copy(r.x[id], r.r[id])
		}
	}
}
