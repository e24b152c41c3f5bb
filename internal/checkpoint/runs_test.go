package checkpoint

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

type runs struct {
	*testing.T
	root string
}

func (r runs) open(name string) (Folder, error) { return Dir{Path: filepath.Join(r.root, name)}, nil }

// train adds 1 to the run's only value. It returns that, and the run's place, which is still claimed.
func (r runs) train(id string, length int64) (float32, Place) {
	r.Helper()
	run := Run{Rows: "rows", ID: id, Length: length, Layout: sparkjob.Layout{{Name: "w", Kind: sparkjob.Weight}}}
	place, err := Claim(r.open, run, InMemory, unwarned(r.T))
	if err != nil {
		r.Fatal(err)
	}
	c := place.Start
	if c == nil {
		c = &Checkpoint{Values: []float32{0}}
		c.Job, c.Settings, c.Layout = "job", sparkjob.DefaultSettings(), run.Layout
	}
	c.Values[0]++
	c.Run, c.Length = id, length
	if _, err := place.Write(c.State, InOnePart(c.Values), Model{}); err != nil {
		r.Fatal(err)
	}
	return c.Values[0], place
}

func TestARunGoesOnOnlyFromItselfOrAShorterOne(t *testing.T) {
	r := runs{t, t.TempDir()}
	for i, fit := range []struct {
		id     string
		length int64
		want   float32
	}{{"", 0, 1}, {"a", 5, 2}, {"b", 5, 1}, {"a", 9, 3}, {"a", 5, 1}, {"b", 5, 2}, {"a", 5, 2}, {"c", 1, 1}} {
		got, place := r.train(fit.id, fit.length)
		latest, _, err := Latest(r.open)
		if got != fit.want || err != nil || latest != place.Folder || place.Lock.Close() != nil {
			t.Fatalf("fit %d has reached %g in %s, and the latest is %s: %v", i, got, place.Folder, latest, err)
		}
	}
}

func TestRunsThatTrainAtOnceHaveFoldersOfTheirOwn(t *testing.T) {
	r, folders, values := runs{t, t.TempDir()}, map[string]bool{}, []float32{}
	for _, id := range []string{"a", "b", "a", "a"} {
		x, place := r.train(id, 1)
		t.Cleanup(func() { _ = place.Lock.Close() })
		folders[place.Folder.String()], values = true, append(values, x)
	}
	if len(folders) != 4 || !slices.Equal(values, []float32{1, 1, 2, 3}) {
		t.Errorf("they have reached %v in %v", values, folders)
	}
}
