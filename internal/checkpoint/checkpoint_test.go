package checkpoint

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func save(t testing.TB, dir string, x float32) {
	t.Helper()
	var state State
	state.Version = 7
	state.Job, state.Settings = "job", sparkjob.DefaultSettings()
	state.Layout = sparkjob.Layout{
		{Name: "w", Shape: []int{2, 2}, Kind: sparkjob.Weight},
		{Name: "fixed", Shape: []int{9}, Kind: sparkjob.Frozen},
		{Name: "count", Kind: sparkjob.Buffer},
	}
	progress := sparkjob.NewProgress(state.Settings)
	progress.Record(0, sparkjob.Report{Steps: 5, Samples: 80, Loss: new(float32(0.5)), EpochEnd: &sparkjob.EpochEnd{}}, false, 2)
	state.Progress = progress.Save()
	w := Writer{Folder: Dir{Path: dir}}
	if _, err := w.Write(state, slices.Values([][]float32{{x, 2, 3}, {4, 5}}), Model{}); err != nil {
		t.Fatal(err)
	}
}

func path(dir string, number int) string { return filepath.Join(dir, name(namePattern, number)) }

func load(t *testing.T, dir string) (first float32, warnings int, err error) {
	t.Helper()
	c, err := Load(Dir{Path: dir}, InMemory, func(error) { warnings++ })
	if err != nil {
		return 0, warnings, err
	}
	return c.Values[0], warnings, nil
}

func TestFormat1OpensWhole(t *testing.T) {
	c, err := Load(Dir{Path: "testdata/format-1"}, InMemory, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	progress := sparkjob.RestoreProgress(c.Settings, c.Progress)
	if !slices.Equal(c.Values, []float32{1, 2, 3, 4, 5}) || c.Version != 7 || len(c.Layout) != 3 ||
		progress.Position(0) != (sparkjob.Position{Steps: 5, Epochs: 1}) || *progress.History()[0].Loss != 0.5 || progress.Totals().Samples != 80 {
		t.Errorf("got %+v", c)
	}
}

func TestTheNewestTwoAreKept(t *testing.T) {
	dir := t.TempDir()
	if _, _, err := load(t, dir); !errors.Is(err, ErrNone) {
		t.Errorf("an empty folder: %v", err)
	}
	for x := range 4 {
		save(t, dir, float32(x))
	}
	numbers, _ := list(Dir{Path: dir}, namePattern)
	if x, _, err := load(t, dir); x != 3 || err != nil || !slices.Equal(numbers, []int{3, 4}) {
		t.Errorf("loaded %g, %v, from %v", x, err, numbers)
	}
}

func TestAnyDamageFallsBackWithAWarning(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 1)
	save(t, dir, 2)
	good, _ := os.ReadFile(path(dir, 2))
	format := bytes.Index(good, []byte(`"format":"1"`)) + len(`"format":"`)
	for at := range good {
		flipped := slices.Clone(good)
		flipped[at] ^= 0x10
		for _, damaged := range [][]byte{good[:at], flipped} {
			if err := os.WriteFile(path(dir, 2), damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			if x, warnings, err := load(t, dir); x != 1 || warnings != 1 || err != nil {
				t.Fatalf("damage at byte %d: loaded %g with %d warnings, %v", at, x, warnings, err)
			}
		}
	}

	good[format] = '2'
	err := os.WriteFile(path(dir, 2), good, 0o600)
	if _, _, loadErr := load(t, dir); err != nil || !errors.Is(loadErr, errNewer) {
		t.Errorf("a newer format: %v, %v", err, loadErr)
	}
	err = errors.Join(os.Remove(path(dir, 2)), os.Truncate(path(dir, 1), 50))
	if _, _, loadErr := load(t, dir); err != nil || loadErr == nil || errors.Is(loadErr, ErrNone) {
		t.Errorf("only a damaged file: %v, %v", err, loadErr)
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	write := func(text string, err error) error {
		return writeFile(name, true, func(w io.Writer) error {
			_, writeErr := io.WriteString(w, text)
			return errors.Join(writeErr, err)
		})
	}
	first, second := write("good", nil), write("half", syscall.ENOSPC)
	content, _ := os.ReadFile(name)
	entries, _ := os.ReadDir(filepath.Dir(name))
	if first != nil || !errors.Is(second, syscall.ENOSPC) || string(content) != "good" || len(entries) != 1 {
		t.Errorf("got %v, %v, %q and %d files", first, second, content, len(entries))
	}
}

func TestAFolderHasOneOwner(t *testing.T) {
	dir := t.TempDir()
	lock, err := Dir{Path: dir}.Claim()
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := (Dir{Path: dir}).Claim(); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	dir := f.TempDir()
	save(f, dir, 1)
	good, _ := os.ReadFile(path(dir, 1))
	f.Add(good)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := decode(bytes.NewReader(data), int64(len(data)), InMemory); err == nil && !bytes.Equal(data, good) {
			t.Fatal("a changed file passed for whole")
		}
	})
}

func TestTheLastSoundCheckpointAndTheBestEpochAreKept(t *testing.T) {
	dir := Dir{Path: t.TempDir()}
	save(t, dir.Path, 1)
	c, _ := Load(dir, InMemory, nil)
	state, w := c.State, Writer{dir, c.State}
	for epoch := 1; epoch <= 6; epoch++ {
		values, best := []float32{float32(epoch), 0, 0, 0, 0}, []float32(nil)
		if state.Progress.Totals.Rising = epoch > 1; epoch <= 4 {
			best, state.Progress.Totals.BestEpoch, state.Progress.BestKept = values, epoch, true
		}
		if _, err := w.Write(state, InOnePart(values), Model{Values: best}); err != nil {
			t.Fatal(err)
		}
	}
	checkpoints, _ := list(dir, namePattern)
	bests, _ := list(dir, bestPattern)
	c, _ = Load(dir, InMemory, nil)
	if best, err := c.LoadBest(dir, InMemory, func(err error) { t.Error(err) }); err != nil || best.Values[0] != 4 || !slices.Equal(checkpoints, []int{2, 6, 7}) || !slices.Equal(bests, []int{2, 4, 5}) {
		t.Errorf("the best is %v, among the files %v and the checkpoints %v", best, bests, checkpoints)
	}
	warned := errors.Join(dir.Remove(name(bestPattern, 2)), dir.Remove(name(bestPattern, 5))) != nil
	if best, err := c.LoadBest(dir, InMemory, func(error) { warned = true }); err != nil || best.Values != nil || !warned || c.Progress.BestKept {
		t.Error("a missing file was passed over")
	}
}
