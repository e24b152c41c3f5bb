package dataset

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

const (
	minRows = 20
	// maxWidth bounds the features of a row, and maxFeatures those of all rows.
	maxWidth, maxFeatures = 1 << 16, 1 << 27
	// maxCategories is the most values of a text that get a feature each.
	maxCategories = 100
	// fewValues is the most different ones that a column may have and still mix numbers with text, as "1, 2, more" does.
	fewValues = 20
)

// features are what one column becomes.
type features struct {
	use   string
	width int
	fill  func(row int, into []float32)
}

// prepare turns the columns into numbers, and notes how.
func (t *table) prepare() (*Set, error) {
	if t.columns == nil {
		return nil, errors.New("it holds no table")
	}
	labelAt, err := t.labelColumn()
	if err != nil {
		return nil, err
	}
	set := &Set{Label: t.columns[labelAt].name}
	if len(t.records) < t.seen {
		t.notes = append(t.notes, fmt.Sprintf("A sample of %d of the %d rows was taken, since the limits are %d rows and %d values.", len(t.records), t.seen, maxRows, maxValues))
	}
	if last := len(t.records) - 1; t.unit == "line" && sheet.EndsInTotal(t.cells(0)) {
		t.notes, t.records = append(t.notes, "The row of totals on "+t.place(last)+" was left out."), t.records[:last]
	}
	unlabelled := t.dropUnlabelled(labelAt)
	if len(t.records) < minRows {
		return nil, fmt.Errorf("it has %d rows with a label in column %q, and at least %d rows are needed", len(t.records), set.Label, minRows)
	}
	readings := make([]sheet.Readings, len(t.columns))
	for i := range t.columns {
		cells := t.cells(i)
		readings[i] = sheet.Read(cells)
		t.style.Notice(cells, readings[i])
	}
	all := make([]features, len(t.columns))
	for i, c := range t.columns {
		switch {
		case i == labelAt:
			all[i].use, err = t.labels(set, t.cells(i), readings[i])
		case c.unused != "":
			all[i].use = "left out, as " + c.unused
		case c.isList:
			all[i], err = t.lists(i)
		case len(readings[i]) == 0:
			all[i], err = t.categories(t.cells(i))
		default:
			all[i], err = t.numbers(t.cells(i), readings[i])
		}
		if set.Width += all[i].width; err != nil {
			return nil, fmt.Errorf("column %q: %w", c.name, err)
		}
	}
	set.Notes = append(t.describe(all), fmt.Sprintf("Rows left out, for lack of a label: %d.", unlabelled))
	if set.Width == 0 || set.Width > maxWidth {
		return nil, fmt.Errorf("it gives %d features, and must give from 1 to %d. %s", set.Width, maxWidth, strings.Join(set.Notes, " "))
	}
	t.fill(set, all)
	return set.finish(), nil
}

// fill leaves out rows if their categories have made too many features.
func (t *table) fill(set *Set, all []features) {
	labels, share := set.Labels, min(1, maxFeatures/float64(set.Width*set.Rows()))
	set.Labels = nil
	for row, r := range t.records {
		if r.lot >= share*t.highestLot {
			continue
		}
		for _, f := range all {
			if f.width > 0 {
				set.Features = append(set.Features, make([]float32, f.width)...)
				f.fill(row, set.Features[len(set.Features)-f.width:])
			}
		}
		set.Labels = append(set.Labels, labels[row])
	}
	if share < 1 {
		set.Notes = append(set.Notes, fmt.Sprintf("A sample of %d of those rows was taken, since the limit is %d features in all.", set.Rows(), maxFeatures))
	}
}

// describe has one sentence for the columns that were used alike.
func (t *table) describe(all []features) []string {
	var uses []string
	alike := map[string][]column{}
	for i, f := range all {
		if alike[f.use] = append(alike[f.use], t.columns[i]); len(alike[f.use]) == 1 {
			uses = append(uses, f.use)
		}
	}
	notes := t.notes
	for _, use := range uses {
		notes = append(notes, fmt.Sprintf("Column%s %s: %s.", "s"[:min(1, len(alike[use])-1)], names(alike[use]), use))
	}
	return notes
}

func (t *table) numbers(cells []string, readings sheet.Readings) (features, error) {
	reading, err := t.choose(cells, readings)
	if err != nil {
		return features{}, err
	}
	first := slices.IndexFunc(reading.Values, func(x float64) bool { return !math.IsNaN(x) })
	if first < 0 {
		return features{use: "left out, as empty"}, nil
	}
	// A float32 holds the differences between timestamps better than it holds them.
	fill := func(row int, into []float32) { into[0] = float32(reading.Values[row]/2 - reading.Values[first]/2) }
	return features{reading.Name + filledIn(count(reading.Values, math.IsNaN)), 1, fill}, nil
}

func (t *table) choose(cells []string, readings sheet.Readings) (sheet.Reading, error) {
	reading, err := t.style.Choose(cells, readings)
	if row := slices.IndexFunc(reading.Values, tooLarge); row >= 0 {
		err = fmt.Errorf("%s has %.40q, which is not a finite float32", t.place(row), cells[row])
	}
	return reading, err
}

func tooLarge(x float64) bool { return math.Abs(x) > math.MaxFloat32 }

func filledIn(missing int) string {
	if missing == 0 {
		return ""
	}
	return fmt.Sprintf(", with the mean for %d missing", missing)
}

func (t *table) lists(column int) (features, error) {
	width, missing := 0, 0
	for row, r := range t.records {
		list := r.lists[column]
		switch {
		case slices.ContainsFunc(list, func(x float32) bool { return tooLarge(float64(x)) }):
			return features{}, fmt.Errorf("%s has a value that is not a finite float32", t.place(row))
		case len(list) > 0 && width > 0 && len(list) != width:
			return features{}, fmt.Errorf("%s has %d values, earlier rows have %d", t.place(row), len(list), width)
		case len(list) == 0:
			missing++
		}
		width, missing = max(width, len(list)), missing+count(list, func(x float32) bool { return math.IsNaN(float64(x)) })
	}
	return features{fmt.Sprintf("%d numbers a row", width) + filledIn(missing), width, func(row int, into []float32) {
		for i := copy(into, t.records[row].lists[column]); i < width; i++ {
			into[i] = float32(math.NaN())
		}
	}}, nil
}

// categories gives a feature to each of the commonest values.
func (t *table) categories(cells []string) (features, error) {
	values, counts := distinct(cells)
	if err := t.checkIsText(cells, len(values), 0.9); err != nil {
		return features{}, err
	}
	slices.SortStableFunc(values, func(a, b string) int { return counts[b] - counts[a] })
	places, covered := map[string]int{}, 0
	for _, value := range values[:min(maxCategories, len(values))] {
		if counts[value] > 1 {
			places[value], covered = len(places), covered+counts[value]
		}
	}
	use := fmt.Sprintf("%d categories", len(values))
	if 4*covered < len(cells) {
		return features{use: "left out, as text that seldom repeats"}, nil
	} else if len(places) < len(values) {
		use = fmt.Sprintf("the commonest %d of %s", len(places), use)
	}
	return features{use, len(places), func(row int, into []float32) {
		if place, common := places[cells[row]]; common {
			into[place] = 1
		}
	}}, nil
}

// checkIsText refuses a column of many values, if over a share of its cells are numbers or dates.
func (t *table) checkIsText(cells []string, different int, share float64) error {
	values := count(cells, sheet.IsValue)
	if different <= fewValues || float64(values) <= share*float64(len(cells)-count(cells, sheet.NoNumber)) {
		return nil
	}
	row := slices.IndexFunc(cells, func(cell string) bool { return !sheet.IsValue(cell) && !sheet.NoNumber(cell) })
	if row >= 0 {
		return fmt.Errorf("it holds numbers or dates, but %s has %.40q: mend that, or leave the cell empty", t.place(row), cells[row])
	}
	row = sheet.FirstUnlike(cells)
	return fmt.Errorf("%s has %.40q, which is written in another way than the cells before it", t.place(row), cells[row])
}

// distinct returns the values as they first appear, and how often each does.
func distinct[T comparable](all []T) (values []T, counts map[T]int) {
	counts = map[T]int{}
	for _, value := range all {
		if counts[value]++; counts[value] == 1 {
			values = append(values, value)
		}
	}
	return values, counts
}
