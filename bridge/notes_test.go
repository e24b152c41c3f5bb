package bridge

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func TestANoteOfManyMessagesArrivesWholeAndIsCounted(t *testing.T) {
	job := create(t, serve(t, 2), `{"workers": 2}`)
	large := make([]byte, 5*sparkjob.MaxNotePart+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	check(t, job.Ticket().Post(t.Context(), sparkjob.Note{Rank: 1, Data: large}))
	check(t, job.Ticket().Post(t.Context(), sparkjob.Note{Rank: 0}))
	notes := must(job.Ticket().Notes(t.Context(), 0))
	if len(notes) != 2 || !bytes.Equal(notes[0].Data, large) || len(notes[1].Data) != 0 {
		t.Errorf("got %d notes, which differ from those that were posted", len(notes))
	}
	if traffic := must(job.Status(t.Context(), false)).Traffic; min(traffic.Up, traffic.Down) < int64(len(large)) {
		t.Errorf("counted %+v for a note of %d bytes", traffic, len(large))
	}
}

func TestWorkersHearOfAStopAtTheirNextExchange(t *testing.T) {
	job := create(t, serve(t, 2), `{}`)
	w := join(t, job.Ticket(), 0)
	check(t, job.Stop(t.Context()))
	if check(t, w.exchange(false)); !w.Order.Stop {
		t.Error("the worker goes on")
	}
}
