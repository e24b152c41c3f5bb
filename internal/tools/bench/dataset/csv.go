package dataset

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

// openingRows is how many rows show whether the first is a header.
const openingRows = 200

// rowNumbers matches the names under which pandas and R write theirs, and a spreadsheet's margin.
var rowNumbers = regexp.MustCompile(`^(Unnamed: \d+)?$`)

func (t *table) readCSV(p part, in io.Reader) error {
	reader, err := sheet.NewReader(in)
	if err != nil {
		return err
	}
	var rows [][]string
	var lines []int
	more := func() error {
		for rows, lines = nil, nil; len(rows) < openingRows; {
			row, err := reader.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			rows, lines = append(rows, row), append(lines, reader.Line())
		}
		return nil
	}
	if err := more(); err != nil || len(rows) == 0 {
		return err
	}
	t.style.Semicolons = reader.Semicolons()
	if err := t.beginCSV(p, rows); err != nil {
		return err
	}
	for len(rows) > 0 {
		for i, row := range rows {
			if t.header != nil && slices.Equal(row[:sheet.Filled(row)], t.header) { // again where files were joined
				continue
			}
			if len(row) < t.own || sheet.Filled(row) > t.own {
				return fmt.Errorf("line %d: it has %d values, the first row has %d", lines[i], sheet.Filled(row), t.own)
			}
			if err := t.add(p, lines[i], func() (record, error) { return record{cells: row[:t.own]}, nil }); err != nil {
				return err
			}
		}
		if err := more(); err != nil {
			return err
		}
	}
	return nil
}

// beginCSV names the columns. The first part decides whether all have a header.
func (t *table) beginCSV(p part, rows [][]string) error {
	first := rows[0][:sheet.Filled(rows[0])]
	if t.columns == nil {
		if isHeader, err := startsWithHeader(first, rows[1:], t.label); err != nil {
			return err
		} else if isHeader {
			t.header = first
		} else {
			t.notes = append(t.notes, "The first row is no header, so the columns are named 1, 2 and so on.")
		}
	}
	var columns []column
	if t.header == nil {
		width := t.own
		for i := 0; t.columns == nil && i < len(rows); i++ {
			width = max(width, min(sheet.Filled(rows[i]), len(rows[0])))
		}
		for i := range width {
			columns = append(columns, column{name: strconv.Itoa(i + 1)})
		}
		return t.begin(p, columns, "line")
	}
	for _, name := range first {
		if columns = append(columns, column{name: name}); rowNumbers.MatchString(name) {
			columns[len(columns)-1].unused = "row numbers or a margin"
		}
	}
	return t.begin(p, columns, "line")
}

// startsWithHeader compares each cell of the first row with those below it.
func startsWithHeader(first []string, rows [][]string, label string) (bool, error) {
	repeats, values, fractions := false, false, false
	for i, cell := range first {
		var below []string
		for _, row := range rows {
			if i < len(row) && !sheet.NoNumber(row[i]) {
				below = append(below, row[i])
			}
		}
		isValue := sheet.IsValue(cell)
		if !isValue && !sheet.NoNumber(cell) && (strings.EqualFold(cell, label) || 2*count(below, sheet.IsValue) > len(below)) {
			return true, nil
		}
		values, repeats = values || isValue, repeats || slices.Contains(below, cell)
		readings := sheet.Read(below)
		fractions = fractions || len(readings) > 0 && 2*count(readings[0].Values, isFraction) > len(below)
	}
	if countsUp(first) && (fractions || first[0] == "0" && len(first) > 2) { // as pandas names columns, or years
		if !fractions && !slices.Contains(first, label) {
			return false, fmt.Errorf("the first row, %s, could be a header or data: give the columns names", strings.Join(first[:3], ", "))
		}
		return true, nil
	}
	return !values && !repeats, nil
}

func countsUp(row []string) bool {
	start, err := strconv.Atoi(row[0])
	for i, cell := range row {
		if err != nil || cell != strconv.Itoa(start+i) {
			return false
		}
	}
	return true
}

func count[T any](all []T, counts func(T) bool) (n int) {
	for _, x := range all {
		if counts(x) {
			n++
		}
	}
	return n
}
