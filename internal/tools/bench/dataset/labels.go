package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

const (
	// maxClasses is the most labels that are told apart.
	maxClasses = 1000
	// maxWholeClasses is the most distinct whole numbers that are taken for classes
	// rather than for a quantity.
	maxWholeClasses = 100

	nameTheLabel = "name the label's column with --label"
)

// labelColumn matches a name in any letter case. By default it takes "label", or else the files' last column.
func (t *table) labelColumn() (int, error) {
	bare := func(name string) string { return strings.TrimSpace(strings.TrimPrefix(name, "#")) } // NumPy puts that before a header
	named := func(c column) bool { return strings.EqualFold(bare(c.name), bare(cmp.Or(t.label, "label"))) }
	at := slices.IndexFunc(t.columns, named)
	switch {
	case len(t.columns) < 2:
		return 0, errors.New("it needs at least two columns, features and a label, with commas, semicolons, tabs or bars between. " +
			"Spaces separate cells only if a row has two numbers or more, and is not itself a number or a date")
	case at < 0 && t.label != "":
		return 0, fmt.Errorf("there is no column %q among %s", t.label, names(t.columns))
	case at < 0:
		for at = max(0, t.own-1); at > 0 && t.columns[at].unused != ""; {
			at--
		}
	case count(t.columns, named) > 1:
		return 0, fmt.Errorf("several columns are named %q", t.columns[at].name)
	}
	if t.columns[at].isList {
		return 0, fmt.Errorf("column %q holds several values a row: %s", t.columns[at].name, nameTheLabel)
	}
	return at, nil
}

// dropUnlabelled returns how many rows it has left out.
func (t *table) dropUnlabelled(label int) int {
	before, missing := len(t.records), sheet.Missing
	if cells := t.cells(label); len(sheet.Read(cells)) > 0 && slices.ContainsFunc(cells, sheet.IsValue) {
		missing = sheet.NoNumber
	}
	t.records = slices.DeleteFunc(t.records, func(r record) bool { return missing(r.cells[label]) })
	return before - len(t.records)
}

// labels sets a set's, and says what they are.
func (t *table) labels(set *Set, cells []string, readings sheet.Readings) (use string, err error) {
	if len(readings) == 0 {
		set.Labels, set.Classes = classes(cells)
		err = t.checkIsText(cells, set.Classes, 0.5)
	} else if reading, err := t.choose(cells, readings); err != nil {
		return "", err
	} else if set.Labels, set.Classes = classes(reading.Values); set.Classes > 1 && (set.Classes > maxWholeClasses || slices.ContainsFunc(reading.Values, isFraction)) {
		for i, x := range reading.Values {
			set.Labels[i] = float32(x/2 - reading.Values[0]/2)
		}
		set.Classes = 0
		return "the label, as " + reading.Name, nil
	}
	switch {
	case err != nil:
		return "", err
	case set.Classes == 1:
		return "", fmt.Errorf("every label is %.40q: %s", cells[0], nameTheLabel)
	case len(readings) == 0 && set.Classes > min(maxClasses, max(fewValues, len(cells)/3)):
		return "", fmt.Errorf("its %d different texts, such as %.40q, are too many for classes: make them plain numbers, or %s", set.Classes, cells[0], nameTheLabel)
	}
	return fmt.Sprintf("the label, as %d classes", set.Classes), nil
}

func isFraction(x float64) bool { return x != math.Trunc(x) }

// classes numbers the values as they first appear.
func classes[T comparable](values []T) (labels []float32, count int) {
	numbers := map[T]int{}
	for _, value := range values {
		if _, seen := numbers[value]; !seen {
			numbers[value] = len(numbers)
		}
		labels = append(labels, float32(numbers[value]))
	}
	return labels, len(numbers)
}
