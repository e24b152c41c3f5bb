package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	runPrefix = "run-"
	// maxCopies bounds the folders of one run, which differ in their length or were in use at once.
	maxCopies = 1000
)

var runName = regexp.MustCompile(`^run-[0-9a-f]+(-[0-9]+)?$`)

// Tree opens a user's folder, for the name "", or one of the folders in it. The first run has
// the folder itself, and each further one a folder whose name starts with "run-".
type Tree func(name string) (Folder, error)

// Run says what a job is to train. Rows, ID and Length are a [State]'s Rows, Run and Length.
type Run struct {
	Rows, ID string
	Length   int64
	Layout   sparkjob.Layout
}

// continues reports whether the run may go on from a state. What that does not say, as one of an
// earlier release does not, counts as the same.
func (r Run) continues(s State) bool {
	same := cmp.Or(s.Run, r.ID) == r.ID && cmp.Or(s.Rows, r.Rows) == r.Rows && s.Length <= r.Length
	return same && s.Settings.Shards == 1 && s.Layout.Match(r.Layout) == nil
}

// Place is the folder of one run.
type Place struct {
	Writer
	// Lock must be closed once nothing more is written.
	Lock io.Closer
	// Start is what the run goes on from, or nil.
	Start *Checkpoint
}

// Claim finds a run its folder, and changes no file of another run. A run without an ID always gets the user's own.
func Claim(tree Tree, run Run, room Room, warn func(error)) (Place, error) {
	if run.ID == "" {
		return claim(tree, "", room, warn)
	}
	own := runPrefix + run.ID[:min(len(run.ID), 16)]
	states, err := survey(tree, own, func(error) {}) // the folder that it goes on from is read again
	if err != nil {
		return Place{}, err
	}
	from, found := "", false
	for name, s := range states {
		if run.continues(s) && (!found || further(s, states[from]) > 0) {
			from, found = name, true
		}
	}
	if found {
		switch place, err := claim(tree, from, room, warn); {
		case errors.Is(err, errInUse):
		case err != nil || place.Start != nil && run.continues(place.Start.State):
			return place, err
		default: // another job has had it meanwhile
			_ = place.Lock.Close()
		}
	}
	place, err := claimEmpty(tree, own, states)
	if err == nil && found {
		if err = place.inherit(tree, from, run, room, warn); err != nil {
			_ = place.Lock.Close()
		}
	}
	return place, err
}

func further(a, b State) int {
	return cmp.Or(cmp.Compare(a.Progress.Totals.Samples, b.Progress.Totals.Samples), cmp.Compare(a.Written, b.Written))
}

func claim(tree Tree, name string, room Room, warn func(error)) (place Place, err error) {
	if place.Folder, err = tree(name); err != nil {
		return Place{}, err
	}
	if place.Lock, err = place.Folder.Claim(); err != nil {
		return Place{}, err
	}
	if place.Start, err = Load(place.Folder, room, warn); err != nil && !errors.Is(err, ErrNone) {
		return Place{}, errors.Join(err, place.Lock.Close())
	} else if err == nil {
		place.Last = place.Start.State
	}
	return place, nil
}

// claimEmpty does not try the folders that are taken, so it never keeps their own runs from them.
func claimEmpty(tree Tree, own string, taken map[string]State) (Place, error) {
	for i := range maxCopies {
		name := []string{"", own, fmt.Sprintf("%s-%d", own, i)}[min(i, 2)]
		if _, ok := taken[name]; ok {
			continue
		}
		switch place, err := claim(tree, name, nil, func(error) {}); {
		case errors.Is(err, errInUse):
		case err != nil || place.Start == nil:
			return place, err
		default:
			_ = place.Lock.Close()
		}
	}
	return Place{}, fmt.Errorf("it has no room for a run beside %d that are like it", maxCopies)
}

// inherit copies the run's checkpoint from a folder that another job is writing to.
func (p *Place) inherit(tree Tree, name string, run Run, room Room, warn func(error)) error {
	folder, err := tree(name)
	if err != nil {
		return err
	}
	c, err := Load(folder, room, warn)
	if err != nil || !run.continues(c.State) {
		return err
	}
	best, err := c.LoadBest(folder, room, warn)
	if err != nil {
		return err
	}
	if err := p.copyParts(folder, slices.Concat(c.Parts, best.Parts)); err != nil {
		return err
	}
	c.Run, c.Length, p.Start = run.ID, run.Length, c
	_, err = p.Write(c.State, InOnePart(c.Values), best)
	return err
}

// survey returns the newest state in the user's folder, and in each within it whose name has a prefix.
func survey(tree Tree, prefix string, warn func(error)) (map[string]State, error) {
	root, err := tree("")
	if err != nil {
		return nil, err
	}
	names, err := root.List()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	states := map[string]State{}
	for _, name := range append([]string{""}, names...) {
		if name = strings.TrimSuffix(name, "/"); name != "" && (!strings.HasPrefix(name, prefix) || !runName.MatchString(name)) {
			continue
		}
		folder, err := tree(name)
		if err != nil {
			return nil, err
		}
		if c, err := Load(folder, nil, warn); err == nil {
			states[name] = c.State
		} else if !errors.Is(err, ErrNone) {
			return nil, err
		}
	}
	return states, nil
}

// Latest returns the folder of the run that wrote last, and how many runs there are.
func Latest(tree Tree) (_ Folder, runs int, _ error) {
	states, err := survey(tree, runPrefix, func(error) {})
	if err != nil {
		return nil, 0, err
	}
	latest := ""
	for name, s := range states {
		if s.Written > states[latest].Written {
			latest = name
		}
	}
	folder, err := tree(latest)
	return folder, len(states), err
}
