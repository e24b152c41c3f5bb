package checkpoint

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob"
)

func TestMain(m *testing.M) {
	pauses = make([]time.Duration, len(pauses))
	os.Exit(m.Run())
}

// faulty fails so many reads of one file, after so many of its bytes.
type faulty struct {
	Dir
	name  string
	times *int
	after int64
	err   error
}

func (f faulty) Open(name string) (io.ReadCloser, int64, error) {
	file, size, err := f.Dir.Open(name)
	if name != f.name || *f.times == 0 || err != nil {
		return file, size, err
	}
	if *f.times--; f.after < 0 {
		return nil, 0, errors.Join(f.err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(io.LimitReader(file, min(f.after, size-1)), iotest.ErrReader(f.err)), file}, size, nil
}

func unwarned(t *testing.T) func(error) { return func(err error) { t.Error(err) } }

func saveAsBest(dir Dir, c *Checkpoint) error {
	w := Writer{dir, c.State}
	_, err := w.Write(c.State, InOnePart(c.Values), Model{Values: c.Values})
	c.State = w.Last
	return err
}

// saveBests adds an epoch for each value, and each is the best so far.
func saveBests(t *testing.T, dir Dir, values ...float32) *Checkpoint {
	t.Helper()
	c, err := Load(dir, InMemory, func(error) {})
	for _, x := range values {
		p := &c.Progress
		p.History = append(p.History, sparkjob.Epoch{Epoch: len(p.History) + 1, Seconds: float64(x)})
		p.Totals.BestEpoch, p.BestKept, c.Values[0] = len(p.History), true, x
		err = errors.Join(err, saveAsBest(dir, c))
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAFileThatCannotBeReadIsNeverPassedOver(t *testing.T) {
	dir := Dir{Path: t.TempDir()}
	save(t, dir.Path, 1)
	state := saveBests(t, dir, 2, 3).State
	if _, err := (&Writer{dir, state}).Write(state, nil, Model{}); err != nil {
		t.Fatal(err)
	}
	readers := map[string]func(Folder) (bool, error){
		name(namePattern, 3): func(f Folder) (bool, error) {
			c, err := Load(f, InMemory, unwarned(t))
			return err == nil && c.Values[0] == 3, err
		},
		name(bestPattern, 3): func(f Folder) (bool, error) {
			best, err := state.LoadBest(f, InMemory, unwarned(t))
			return err == nil && best.Values[0] == 3, err
		},
		journalName: func(f Folder) (bool, error) {
			journal, err := LoadJournal(f, unwarned(t))
			return journal != nil, err
		},
	}
	for file, read := range readers {
		for _, after := range []int64{-1, 0, 4, 100, 1 << 20} {
			for _, fault := range []error{syscall.EIO, io.ErrUnexpectedEOF, io.EOF} {
				if errors.Is(fault, io.EOF) && file == journalName { // it has no length to check
					continue
				}
				if right, err := read(faulty{dir, file, new(2), after, fault}); !right {
					t.Errorf("%s, with %v twice after %d bytes: %v", file, fault, after, err)
				}
				if _, err := read(faulty{dir, file, new(99), after, fault}); err == nil || !strings.Contains(err.Error(), "cannot read") {
					t.Errorf("%s, with %v for good after %d bytes: %v", file, fault, after, err)
				}
			}
		}
	}
}

func TestOnlyAFileThatPassesItsCheckDisplacesAnOlderOne(t *testing.T) {
	dir := Dir{Path: t.TempDir()}
	save(t, dir.Path, 1)
	saveBests(t, dir, 2)
	c := saveBests(t, dir, 3)
	for number := 3; number <= 5; number++ {
		for _, pattern := range []string{namePattern, bestPattern} {
			if err := os.Truncate(filepath.Join(dir.Path, name(pattern, number)), 300); err != nil {
				t.Fatal(err)
			}
		}
		if number < 5 { // as a job does that has not noticed
			if err := saveAsBest(dir, c); err != nil {
				t.Fatal(err)
			}
		}
	}
	if x, warnings, err := load(t, dir.Path); x != 2 || warnings != 3 || err != nil {
		t.Errorf("loaded %g with %d warnings, %v", x, warnings, err)
	}
	if best, err := c.LoadBest(dir, InMemory, func(error) {}); err != nil || best.Values[0] != 2 || c.Progress.Totals.BestEpoch != 2 {
		t.Errorf("the best is %v of epoch %d, %v", best, c.Progress.Totals.BestEpoch, err)
	}
	saveBests(t, dir, 6, 7)
	if numbers, _ := list(dir, namePattern); !slices.Equal(numbers, []int{6, 7}) {
		t.Errorf("the folder holds %v", numbers)
	}
}
