package easgd

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// workerPart is a worker's end of some blocks that travel in one way.
type workerPart interface {
	// push appends to u what is to be sent, and turns the weights in x into a correction.
	push(u Update, o PushOptions) (Update, error)
	// receive applies one block of a publication or of a snapshot.
	receive(id int, body []byte, snapshot bool) error
	// release ends the oldest unpublished push. If that is in the centre, the correction takes it
	// out of the weights. Otherwise it stays in them, and so is sent again.
	release(inCenter bool)
}

// fragmentedPart is a workerPart of dense weights that need not all be staged at once. Its push then touches none of them.
type fragmentedPart interface {
	// take reads one fragment's weights from x, for the push that follows. That reports any error.
	take(fragment int, o PushOptions)
	// owes reports whether a fragment's correction waits for give.
	owes(fragment int) bool
	// give writes one fragment's correction to x. With a share, it writes a target as [Replica.Target] does.
	give(fragment int, share float32)
}

// centerPart is a server's end of such blocks. All but publish are called under the block's lock.
type centerPart interface {
	// decode reads one block of a push into v, and needs no lock.
	decode(v *sparse.Vector, id int, body []byte) error
	// absorb adds that block to the centre.
	absorb(id int, q *sparse.Vector, from Origin)
	// publish moves p, and returns the move. That is valid until the next call.
	publish(o PublishOptions) (Update, error)
	// read appends the centre's values of one block to dst.
	read(dst []float32, id int) []float32
}

// kinds are a shard's blocks, by the way that they travel.
type kinds struct{ dense, tables, buffers, shared []int }

func partition(blocks []Block) (k kinds) {
	for id, b := range blocks {
		switch {
		case b.Shared:
			k.shared = append(k.shared, id)
		case b.Buffer:
			k.buffers = append(k.buffers, id)
		case b.Width > 0:
			k.tables = append(k.tables, id)
		default:
			k.dense = append(k.dense, id)
		}
	}
	return k
}

// weights are the blocks that a replica holds of the published centre.
func (k kinds) weights() []int { return slices.Concat(k.dense, k.tables) }

// untrained are the others.
func (k kinds) untrained() []int { return slices.Concat(k.buffers, k.shared) }

// parts lists those of one end of a shard.
type parts[P any] struct {
	all     []P
	byBlock []P
}

func addPart[End, P any](p *parts[P], end End, ids []int, newPart func(End, []int) P) {
	if len(ids) == 0 {
		return
	}
	part := newPart(end, ids)
	for _, id := range ids {
		p.byBlock[id] = part
	}
	p.all = append(p.all, part)
}

// unpublished are a follower's pushes, oldest first. Each stays in its weights until a publication has
// carried it back. Taking it out sooner would have the worker learn it a second time and send it
// again, which makes a slow link unstable.
type unpublished struct {
	runs  Update
	spare []byte // storage of a released push
}

func (p *unpublished) add(push Update) {
	run := p.spare[:0]
	if size := push.Size(); size > cap(run) {
		run = make([]byte, 0, size+size/4) // sampling makes sizes vary by some percent
	}
	for _, part := range push {
		run = append(run, part...)
	}
	p.runs, p.spare = append(p.runs, run), nil
}

// pop returns the oldest, which is valid until the next add.
func (p *unpublished) pop() []byte {
	p.spare = p.runs[0]
	p.runs = slices.Delete(p.runs, 0, 1)
	return p.spare
}
