package exchange

import (
	"errors"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// PostNote adds part of a worker's note, and calls answer in this event or a later one. A worker does not
// repeat its extra state, so that is answered only once a restart could not lose it.
func (c *Center) PostNote(now float64, part sparkjob.NotePart, answer func(error)) []Action {
	return c.event(now, func() {
		if err := c.addNote(part); err != nil || part.More || part.Epoch > 0 {
			answer(err)
		} else {
			c.afterWrite(&c.storage.journal, func() { answer(nil) })
		}
	})
}

func (c *Center) addNote(part sparkjob.NotePart) error {
	c.notes.Forget(c.progress)
	if size := int64(min(c.notes.Size(part), sparkjob.MaxNoteBytes)); size > c.memory.notes {
		if !c.memory.borrow(size - c.memory.notes) {
			return errorf(TooLarge, "the server has no room for validation scores or module state: raise its --memory")
		}
		c.memory.notes = size
	}
	return noteError(c.notes.Post(part))
}

// notesAt returns the notes as they are now, or as they were at the best epoch; see [Center.Best].
func (c *Center) notesAt(best bool, epoch int) (*sparkjob.Notes, error) {
	if !best {
		return &c.notes, nil
	}
	_, err := c.Best(epoch)
	return &c.best.notes, err
}

// ReadNote returns part of a note.
func (c *Center) ReadNote(r sparkjob.Request) (sparkjob.NotePart, error) {
	notes, err := c.notesAt(r.Best, r.Epoch)
	if err != nil {
		return sparkjob.NotePart{}, err
	}
	part, err := notes.Read(*r.Note)
	return part, noteError(err)
}

// ListNotes returns the ranks that have a note for an epoch; see [sparkjob.Notes.Ranks].
func (c *Center) ListNotes(r sparkjob.Request) ([]int, error) {
	notes, err := c.notesAt(r.Best, r.Epoch)
	return notes.Ranks(r.Note.Epoch, c.progress), err
}

func noteError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sparkjob.ErrNotesFull):
		return errorf(TooLarge, "%v", err)
	default: // the server has restarted in the middle of a note, so the client starts over
		return errorf(NotFound, "%v", err)
	}
}
