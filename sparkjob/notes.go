package sparkjob

import (
	"errors"
	"fmt"
	"slices"
)

// Limits on a job's notes.
const (
	// MaxNotePart is the most bytes of a note that one message carries.
	MaxNotePart = 1 << 20
	// MaxNoteBytes bounds all the notes that a job holds at one time.
	MaxNoteBytes = 256 << 20
	// noteOverhead is what a note counts beside its bytes, so that empty ones cannot pile up.
	noteOverhead = 64
)

// ErrNotesFull reports that a note would take a job beyond [MaxNoteBytes].
var ErrNotesFull = fmt.Errorf("a job's workers may leave at most %d MiB of validation scores and module state on the server", MaxNoteBytes>>20)

// Note is bytes that a worker leaves on shard 0 for other clients. Servers never look inside.
//
// A note with an Epoch holds the worker's validation scores, and is dropped once that
// epoch is in the history. One without holds the part of its model that cannot be
// averaged, and is kept in checkpoints. The job's owner has the rank [MaxWorkers].
type Note struct {
	Epoch int    `json:"epoch,omitempty"`
	Rank  int    `json:"rank"`
	Data  []byte `json:"data,omitempty"`
}

// NotePart is a piece of a note on its way, or a request for one.
type NotePart struct {
	Note
	Offset int  `json:"offset,omitempty"`
	More   bool `json:"more,omitempty"`
	// Serial changes when a note is replaced, so that a reader does not mix two.
	Serial int `json:"serial,omitempty"`
}

// Notes holds each rank's latest note for each epoch. The zero value is empty.
type Notes struct {
	epochs map[int][]NotePart // oldest first; one that has More is still arriving
	serial int
	bytes  int
}

// Post adds a part. The last one makes its note replace the rank's earlier one.
func (n *Notes) Post(part NotePart) error {
	if part.Rank < 0 || part.Rank > MaxWorkers || part.Epoch < 0 || part.Epoch > MaxEpochs {
		return errors.New("the note's rank or epoch is impossible")
	}
	if n.Size(part) > MaxNoteBytes {
		return ErrNotesFull
	}
	arriving := n.take(part.Epoch, part.Rank, true)
	if part.Offset != 0 && part.Offset != len(arriving.Data) {
		return fmt.Errorf("a note goes on at byte %d, but %d have arrived", part.Offset, len(arriving.Data))
	}
	if !part.More {
		n.take(part.Epoch, part.Rank, false)
	}
	if n.epochs == nil {
		n.epochs = map[int][]NotePart{}
	}
	n.serial++
	part.Data, part.Offset, part.Serial = append(arriving.Data[:part.Offset], part.Data...), 0, n.serial
	n.epochs[part.Epoch] = append(n.epochs[part.Epoch], part)
	n.bytes += len(part.Data) + noteOverhead
	return nil
}

// Size returns the memory that the notes would take with one more part.
func (n *Notes) Size(part NotePart) int { return n.bytes + len(part.Data) + noteOverhead }

func (n *Notes) find(epoch, rank int, arriving bool) int {
	return slices.IndexFunc(n.epochs[epoch], func(p NotePart) bool { return p.Rank == rank && p.More == arriving })
}

func (n *Notes) take(epoch, rank int, arriving bool) NotePart {
	i := n.find(epoch, rank, arriving)
	if i < 0 {
		return NotePart{}
	}
	note := n.epochs[epoch][i]
	n.epochs[epoch] = slices.Delete(n.epochs[epoch], i, i+1)
	n.bytes -= len(note.Data) + noteOverhead
	return note
}

// Read returns the part of a note that starts at want's offset. Beyond the end it is empty.
func (n *Notes) Read(want NotePart) (NotePart, error) {
	i := n.find(want.Epoch, want.Rank, false)
	if i < 0 || want.Offset < 0 {
		return NotePart{}, fmt.Errorf("rank %d has no such note for epoch %d", want.Rank, want.Epoch)
	}
	part := n.epochs[want.Epoch][i]
	rest := part.Data[min(want.Offset, len(part.Data)):]
	part.Data, part.Offset, part.More = rest[:min(len(rest), MaxNotePart)], want.Offset, len(rest) > MaxNotePart
	return part, nil
}

// Of returns an epoch's whole notes, oldest first. Their bytes must not be changed.
func (n *Notes) Of(epoch int) (notes []Note) {
	for _, part := range n.epochs[epoch] {
		if !part.More {
			notes = append(notes, part.Note)
		}
	}
	return notes
}

// Model returns the whole notes without an epoch, as they are now. It shares their bytes.
func (n *Notes) Model() Notes {
	return Notes{epochs: map[int][]NotePart{0: slices.DeleteFunc(slices.Clone(n.epochs[0]), func(p NotePart) bool { return p.More })}}
}

// Ranks lists who has left a note for an epoch, oldest first. It is empty while a rank
// that is known to train has yet to, so that mostly one worker fetches them all.
func (n *Notes) Ranks(epoch int, p *Progress) []int {
	ranks, posted := []int{}, map[int]bool{}
	for _, note := range n.Of(epoch) {
		ranks, posted[note.Rank] = append(ranks, note.Rank), true
	}
	for rank, w := range p.ranks {
		if epoch > 0 && w.Planned > 0 && !posted[rank] && (!w.Finished || w.Epochs >= epoch) {
			return []int{}
		}
	}
	return ranks
}

// Forget drops the notes of the epochs that are in the history.
func (n *Notes) Forget(p *Progress) {
	for epoch, notes := range n.epochs {
		if epoch > 0 && epoch <= len(p.history) {
			for _, note := range notes {
				n.bytes -= len(note.Data) + noteOverhead
			}
			delete(n.epochs, epoch)
		}
	}
}
