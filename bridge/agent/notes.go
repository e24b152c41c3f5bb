package agent

import (
	"context"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob"
)

type noteAction func(action string, part sparkjob.NotePart, result any) error

// withNotes runs f on a connection to shard 0. It runs f again if the connection is
// lost, or if the server has restarted and so lost the note that f was in the middle of.
func (t Ticket) withNotes(ctx context.Context, request sparkjob.Request, f func(noteAction) error) error {
	ctx, cancel := context.WithTimeout(ctx, t.Settings.Deadline())
	defer cancel()
	err := retry(ctx, t.Settings.Deadline(), func() error {
		client, err := t.dial(0)
		if err != nil {
			return err
		}
		defer client.Close()
		calls := 0
		err = f(func(action string, part sparkjob.NotePart, result any) error {
			calls++
			request.Job, request.Note = t.Job, &part
			return client.Act(ctx, action, request, result)
		})
		if calls > 1 && arrowio.Is(err, arrowio.NotFound) {
			return arrowio.Errorf(arrowio.Unavailable, "%v", err)
		}
		return err
	})
	return describeFailure(t.Servers[0], err)
}

// Post leaves a note with the job, in place of the rank's earlier one for that epoch.
func (t Ticket) Post(ctx context.Context, note sparkjob.Note) error {
	return t.withNotes(ctx, sparkjob.Request{}, func(act noteAction) error {
		for part := (sparkjob.NotePart{Note: note, More: true}); part.More; part.Offset += len(part.Data) {
			rest := note.Data[part.Offset:]
			part.Data, part.More = rest[:min(len(rest), sparkjob.MaxNotePart)], len(rest) > sparkjob.MaxNotePart
			if err := act(sparkjob.ActionPostNote, part, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// Notes returns the notes that [sparkjob.Notes.Ranks] lists for an epoch.
func (t Ticket) Notes(ctx context.Context, epoch int) ([]sparkjob.Note, error) {
	return t.notes(ctx, sparkjob.Request{}, epoch)
}

// BestExtraState returns the notes without an epoch as they were at the best epoch, which must be epoch unless
// that is 0.
func (t Ticket) BestExtraState(ctx context.Context, epoch int) ([]sparkjob.Note, error) {
	return t.notes(ctx, sparkjob.Request{Best: true, Epoch: epoch}, 0)
}

func (t Ticket) notes(ctx context.Context, request sparkjob.Request, epoch int) (notes []sparkjob.Note, err error) {
	err = t.withNotes(ctx, request, func(act noteAction) error {
		var ranks []int
		err := act(sparkjob.ActionListNotes, sparkjob.NotePart{Note: sparkjob.Note{Epoch: epoch}}, &ranks)
		notes = make([]sparkjob.Note, len(ranks))
		for i := 0; err == nil && i < len(ranks); i++ {
			notes[i] = sparkjob.Note{Epoch: epoch, Rank: ranks[i]}
			notes[i].Data, err = readNote(act, notes[i])
		}
		return err
	})
	return notes, err
}

func readNote(act noteAction, which sparkjob.Note) (data []byte, _ error) {
	for serial := 0; len(data) <= sparkjob.MaxNoteBytes; {
		var part sparkjob.NotePart
		if err := act(sparkjob.ActionReadNote, sparkjob.NotePart{Note: which, Offset: len(data)}, &part); err != nil {
			return nil, err
		}
		if len(data) > 0 && part.Serial != serial { // its worker has replaced it meanwhile
			data = nil
			continue
		}
		if data, serial = append(data, part.Data...), part.Serial; !part.More {
			return data, nil
		}
	}
	return nil, sparkjob.ErrNotesFull
}
