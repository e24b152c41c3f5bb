package dataset

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parseCSV reads text with or without a header, as spreadsheets save it: with any
// usual separator and line ending, a byte order mark, titles above the table and
// blank rows or columns.
func parseCSV(data []byte, label string) (*table, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	separator, columns := sniff(data)
	rows := newRows(data, separator)
	first, err := rows.next()
	for err == nil && filled(first) == 1 && columns > 1 { // a title
		first, err = rows.next()
	}
	if errors.Is(err, io.EOF) {
		return nil, errors.New("it holds no table")
	}
	if err != nil {
		return nil, err
	}

	names, hasHeader := slices.Clone(first[:filled(first)]), false
	for i, cell := range names {
		_, err := rows.number(cell)
		hasHeader = hasHeader || err != nil && i < len(names)-1 // the last may be a label in words
	}
	if hasHeader = hasHeader || label != ""; !hasHeader {
		for i := range names {
			names[i] = strconv.Itoa(i + 1)
		}
	}
	labelAt, err := labelColumn(names, label)
	if err != nil {
		return nil, err
	}
	t, row := &table{label: names[labelAt]}, first
	if hasHeader {
		row, err = rows.next()
	}
	for ; err == nil; row, err = rows.next() {
		if err := t.addRow(row, names, labelAt, rows.number); err != nil {
			line, _ := rows.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	t.width = len(t.features) / max(1, len(t.labels))
	return t, nil
}

func (t *table) addRow(row, names []string, labelAt int, number func(string) (float64, error)) error {
	if len(row) < len(names) || filled(row) > len(names) {
		return fmt.Errorf("it has %d values, the first row has %d", filled(row), len(names))
	}
	for i, name := range names {
		if name == "" { // the row numbers that pandas and R write, or a margin
			continue
		}
		x, err := number(row[i])
		switch {
		case row[i] == "":
			err = errors.New("the value is missing")
		case i == labelAt && err == nil:
			t.labels = append(t.labels, strconv.FormatFloat(x, 'g', -1, 64))
		case i == labelAt:
			t.labels, err = append(t.labels, row[i]), nil
		case err == nil:
			err = t.add(x)
		}
		if err != nil {
			return fmt.Errorf("column %q: %w", name, err)
		}
	}
	return nil
}

type rows struct{ *csv.Reader }

func newRows(data []byte, separator rune) rows {
	r := csv.NewReader(bytes.NewReader(data))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord, r.LazyQuotes = separator, -1, true, true
	r.TrimLeadingSpace = separator != '\t'
	return rows{r}
}

// next returns the next row that is not blank, with its cells trimmed.
func (r rows) next() ([]string, error) {
	for {
		row, err := r.Read()
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if err != nil || filled(row) > 0 {
			return row, err
		}
	}
}

// number takes a decimal comma only from files with semicolons, where it is the custom.
func (r rows) number(cell string) (float64, error) {
	text := strings.ReplaceAll(cell, "\u2212", "-")
	if r.Comma == ';' && !strings.Contains(text, ".") {
		text = strings.Replace(text, ",", ".", 1)
	}
	switch strings.ToLower(text) {
	case "true":
		return 1, nil
	case "false":
		return 0, nil
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a plain number; only the label may be text", cell)
	}
	return x, nil
}

// filled returns the length of a row without the empty cells at its end.
func filled(row []string) int {
	for len(row) > 0 && row[len(row)-1] == "" {
		row = row[:len(row)-1]
	}
	return len(row)
}

// sniff returns the first separator that splits most of the opening rows, and
// the most cells that it gives. Commas come last, since they also mark decimals.
func sniff(data []byte) (separator rune, columns int) {
	for _, separator := range "\t;|," {
		rows, seen, split := newRows(data, separator), 0, 0
		columns = 0
		for row, err := rows.next(); err == nil && seen < minRows; row, err = rows.next() {
			seen, columns = seen+1, max(columns, filled(row))
			if filled(row) > 1 {
				split++
			}
		}
		if 2*split > seen {
			return separator, columns
		}
	}
	return ',', columns
}
