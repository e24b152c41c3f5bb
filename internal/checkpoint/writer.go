package checkpoint

import (
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// Writer writes all of a job's files in a folder, for a server or for the job's owner. It belongs to one goroutine at a time.
type Writer struct {
	Folder Folder
	// Last is the state of the newest checkpoint. The next one inherits its Best and Sound.
	Last State
}

// Write stores a state with what comes with it, and returns the location of its file.
//
//   - With values, which are given in parts, it adds a checkpoint, and then removes old ones.
//   - With a best epoch, that is written first, to a file which this checkpoint and later ones name.
//     Without values that is all, as for a job that has diverged since.
//   - With neither, it replaces the journal.
func (w *Writer) Write(state State, values iter.Seq[[]float32], best Model) (string, error) {
	if values == nil && best.Values == nil {
		state.Description = sparkjob.Description{Settings: state.Settings} // the checkpoints have the layout
		return locate(w.Folder, journalName), w.Folder.Write(journalName, func(out io.Writer) error {
			return json.NewEncoder(out).Encode(journal{formatVersion, state})
		})
	}
	number, err := w.nextNumber()
	if err != nil {
		return "", err
	}
	state.Best, state.Sound, state.Written = w.Last.Best, w.Last.Sound, time.Now().UnixMicro()
	if values != nil && !state.Progress.Totals.Rising {
		state.Sound = number
	}
	if best.Values != nil {
		state.Best = number
		then := state
		then.ExtraState, then.Parts = best.ExtraState, best.Parts
		if file, err := w.add(name(bestPattern, number), then, InOnePart(best.Values)); err != nil || values == nil {
			return file, err
		}
	}
	file, err := w.add(name(namePattern, number), state, values)
	if err != nil {
		return "", err
	}
	w.Last, w.Last.ExtraState = state, nil // which may be large
	named, err := w.removeOld(namePattern, number, state.Sound)
	if best.Values != nil && err == nil {
		_, err = w.removeOld(bestPattern, number, named...)
	}
	if len(state.Parts) > 0 && err == nil {
		err = w.removeParts()
	}
	return file, err
}

// InOnePart gives a flat vector to [Writer.Write].
func InOnePart(values []float32) iter.Seq[[]float32] { return slices.Values([][]float32{values}) }

// SoundFile returns the location of the last checkpoint from before the loss began to rise, or "".
func (w *Writer) SoundFile() string {
	if w.Last.Sound == 0 {
		return ""
	}
	return locate(w.Folder, name(namePattern, w.Last.Sound))
}

func (w *Writer) add(name string, state State, values iter.Seq[[]float32]) (string, error) {
	text, err := json.Marshal(state)
	if err != nil {
		return "", err
	}
	return locate(w.Folder, name), w.Folder.Write(name, func(out io.Writer) error {
		metadata := map[string]string{"format": strconv.Itoa(formatVersion), "state": string(text)}
		return encode(out, contents{state.tensors(), values, nil, metadata, true})
	})
}

// nextNumber is beyond those of damaged files and of a best epoch that no checkpoint names, so it replaces none.
func (w *Writer) nextNumber() (int, error) {
	numbers, err := list(w.Folder, namePattern)
	if err != nil {
		return 0, err
	}
	bests, err := list(w.Folder, bestPattern)
	return slices.Max(slices.Concat(numbers, bests, []int{0})) + 1, err
}

// removeOld keeps the last file before newest that passes its check, the spared ones, and all that come
// later. It returns the Best of those before newest that it has found whole.
func (w *Writer) removeOld(pattern string, newest int, spared ...int) (bests []int, _ error) {
	numbers, err := list(w.Folder, pattern)
	for _, old := range slices.Backward(numbers) {
		switch {
		case old >= newest:
		case len(bests) > 0 && !slices.Contains(spared, old):
			err = errors.Join(err, w.Folder.Remove(name(pattern, old)))
		default:
			if c, err := read(w.Folder, name(pattern, old), nil); err == nil {
				bests = append(bests, c.Best)
			}
		}
	}
	return bests, err
}
