package bridge

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/bridge/server"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// longNames has the most tensors that a model may have, each of one value.
func longNames(nameLen int) (l sparkjob.Layout) {
	for i := range sparkjob.MaxTensors {
		l = append(l, sparkjob.Tensor{Name: fmt.Sprintf("%0*d", nameLen, i), Kind: sparkjob.Weight})
	}
	return l
}

func TestAModelWithLongNamesIsCreatedDescribedListedAndRestored(t *testing.T) {
	s, long := newStanding(t, server.Config{}), longNames(300)
	values := normal(1)[:long.Len()]
	settings := sparkjob.DefaultSettings()
	settings.Lease = 1 // a restored job waits so long for its workers
	job, err := agent.Create(t.Context(), s.Cluster, settings, long, values)
	check(t, err)
	defer job.Disconnect()
	s.stop()
	s.start()
	opened, err := agent.Open(t.Context(), s.Cluster, job.Ticket().Job)
	check(t, err)
	defer opened.Disconnect()
	pulled := make([]float32, len(values))
	check(t, opened.Pull(t.Context(), long, pulled, false))
	status, jobs := must(opened.Status(t.Context(), true)), must(s.Jobs(t.Context()))
	if !slices.Equal(pulled, values) || len(status.Tensors) != len(long) || len(jobs) != 1 {
		t.Errorf("it has %d tensors, among %d jobs, or other values", len(status.Tensors), len(jobs))
	}
}

func TestAJobGoesOnFromTheLongestHistoryWithTheMostWorkers(t *testing.T) {
	settings := sparkjob.DefaultSettings()
	settings.Workers = sparkjob.MaxWorkers
	progress := sparkjob.NewProgress(settings).Save()
	for i := range sparkjob.MaxEpochs {
		progress.History = append(progress.History, sparkjob.Epoch{Epoch: i + 1, Loss: new(1 / float64(i+3))})
	}
	job, err := agent.Resume(t.Context(), serve(t, 1), settings, layout, normal(1), progress)
	check(t, err)
	defer job.Disconnect()
	again, status := must(job.Progress(t.Context())), must(job.Status(t.Context(), true))
	if len(again.Ranks) != sparkjob.MaxWorkers || len(again.History) != sparkjob.MaxEpochs || len(status.History) != sparkjob.MaxEpochs {
		t.Errorf("it has %d ranks, and histories of %d and %d epochs", len(again.Ranks), len(again.History), len(status.History))
	}
}

func TestWhatIsTooLargeNamesOurLimit(t *testing.T) {
	s := newStanding(t, server.Config{})
	_, err := agent.Create(t.Context(), s.Cluster, sparkjob.DefaultSettings(), longNames(900), make([]float32, sparkjob.MaxTensors))
	wantError(t, err, "the names of the model's tensors take 18000000 bytes; the limit is 16 MiB")

	client := must(arrowio.Dial(s.Servers[0], s.Token, nil))
	defer client.Close()
	wantError(t, client.Put(t.Context(), strings.Repeat("x", 128<<20), nil), "is over Sparsewire's limit of 128 MiB")
	err = client.Act(t.Context(), sparkjob.ActionAbort, sparkjob.Request{Reason: strings.Repeat("x", 5<<20)}, nil)
	wantError(t, err, "is over Sparsewire's limit of 4 MiB")

	_, err = arrowio.Dial(s.Servers[0], strings.Repeat("x", 20_000), nil)
	wantError(t, err, "the token has 20000 bytes; the limit is 8192")
}
