package dataset

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

// A table above either limit is sampled.
const maxRows, maxValues = 200_000, 1 << 25

// column is one as the files have it.
type column struct {
	name string
	// isList marks one that holds several numbers a row.
	isList bool
	// unused is the reason for leaving it out, if the files give one.
	unused string
}

// record is a row. Its lists, if there are any, are in the same places as their cells.
type record struct {
	cells []string
	lists [][]float32
	// file and number say where it is: in a CSV file a line, and else a row.
	file   string
	number int
	// lot is random. A sample is the rows of the lowest lots.
	lot float64
}

func (r *record) values() int {
	n := len(r.cells)
	for _, list := range r.lists {
		n += len(list)
	}
	return n
}

// table is the files' content, or a sample of it, before it is prepared for training.
type table struct {
	// interrupted says why reading should stop.
	interrupted func() error
	label       string
	// columns are the files' own, and then those of their folders.
	columns []column
	own     int
	// header is a CSV file's first row, if that names the columns.
	header []string
	style  sheet.Style
	// unit is what a record's number counts.
	unit  string
	notes []string

	records      []record
	seen, values int
	rng          *rand.Rand
	highestLot   float64
}

func newTable(ctx context.Context, label string) *table {
	return &table{interrupted: func() error { return context.Cause(ctx) }, label: label, rng: rand.New(rand.NewPCG(0, 2)), highestLot: 1}
}

// begin starts a part, which must have the columns of the first.
func (t *table) begin(p part, own []column, unit string) error {
	columns := slices.Clone(own)
	for _, key := range p.keys {
		columns = append(columns, column{name: key})
	}
	if t.columns == nil {
		t.columns, t.own, t.unit = columns, len(own), unit
	} else if !slices.Equal(columns, t.columns) {
		return fmt.Errorf("it has the columns %s, but earlier files have %s", names(columns), names(t.columns))
	}
	return nil
}

func names(columns []column) string {
	var quoted []string
	for _, c := range columns[:min(20, len(columns))] {
		quoted = append(quoted, fmt.Sprintf("%.60q", c.name))
	}
	if len(columns) > len(quoted) {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(columns)-len(quoted))
	}
	return strings.Join(quoted, ", ")
}

// add counts a row, and calls build for it if it is in the sample so far.
func (t *table) add(p part, number int, build func() (record, error)) error {
	t.seen++
	lot := t.rng.Float64()
	if lot >= t.highestLot {
		return t.interrupted()
	}
	r, err := build()
	if err != nil {
		return fmt.Errorf("%s %d: %w", t.unit, number, err)
	}
	r.cells, r.file, r.number, r.lot = append(r.cells, p.values...), p.name, number, lot
	t.records, t.values = append(t.records, r), t.values+r.values()
	for len(t.records) > maxRows || t.values > maxValues {
		t.highestLot *= 0.9
		t.records = slices.DeleteFunc(t.records, func(r record) bool {
			if r.lot >= t.highestLot {
				t.values -= r.values()
			}
			return r.lot >= t.highestLot
		})
	}
	return t.interrupted()
}

// place says where a record is.
func (t *table) place(row int) string {
	r := t.records[row]
	return strings.TrimSuffix(fmt.Sprintf("%s %d of %s", t.unit, r.number, r.file), " of ")
}

func (t *table) cells(column int) []string {
	cells := make([]string, len(t.records))
	for i, r := range t.records {
		cells[i] = r.cells[column]
	}
	return cells
}
