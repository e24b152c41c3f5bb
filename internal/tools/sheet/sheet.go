// Package sheet reads a table of text as spreadsheets, pandas, NumPy and Spark save it, and tells what its cells mean.
// encoding/csv does the parsing.
package sheet

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The separator is told from so many rows, within so many bytes.
const openingRows, openingBytes = 20, 1 << 20

// Reader yields the rows of a table, without titles above it and without blank rows.
type Reader struct {
	lines
	last       int
	semicolons bool
}

// line is a row, and the number of the line on which it starts.
type line struct {
	cells  []string
	number int
}

type lines interface {
	next() (line, error)
}

// NewReader takes UTF-8, or what a byte order mark declares, with commas, semicolons, tabs, bars or spaces between cells.
func NewReader(in io.Reader) (*Reader, error) {
	text := bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), openingBytes)
	opening, err := text.Peek(openingBytes)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.IndexByte(opening, 0) >= 0:
		return nil, errors.New("it is not text in UTF-8: save the table as CSV")
	case bytes.HasPrefix(bytes.TrimLeft(opening, "[ \t\r\n"), []byte("{")):
		return nil, errors.New("it is JSON: save the table as CSV")
	}
	if in = text; !bytes.Contains(opening, []byte("\n")) {
		in, opening = returnsAsLineEnds{text}, bytes.ReplaceAll(opening, []byte("\r"), []byte("\n"))
	}
	sample := func() io.Reader { return bytes.NewReader(opening) }
	for _, separator := range "\t;|" {
		if splitsMost(newDelimited(sample(), separator, false)) {
			return &Reader{lines: newDelimited(in, separator, true), semicolons: separator == ';'}, nil
		}
	}
	// Commas also mark decimals and spaces also lie within text, so those come last, and the one that finds more values wins.
	commas := splitsMost(newDelimited(sample(), ',', false))
	if spacesSplitMost(sample()) && (!commas || shareOfValues(newSpaced(sample())) > shareOfValues(newDelimited(sample(), ',', true))) {
		return &Reader{lines: newSpaced(in)}, nil
	}
	return &Reader{lines: newDelimited(in, ',', commas)}, nil
}

// delimited reads a table with a separator between its cells.
type delimited struct {
	csv *csv.Reader
	// titles is set until the first row of a table that has several columns.
	titles bool
}

func newDelimited(in io.Reader, separator rune, titles bool) *delimited {
	r := csv.NewReader(in)
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return &delimited{r, titles}
}

func (d *delimited) next() (line, error) {
	for {
		row, err := d.csv.Read()
		if err != nil {
			return line{}, err
		}
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if Filled(row) > 1 || Filled(row) == 1 && !d.titles {
			number, _ := d.csv.FieldPos(0)
			d.titles = false
			return line{row, number}, nil
		}
	}
}

func splitsMost(r lines) bool {
	seen, split := 0, 0
	for l, err := r.next(); err == nil && seen < openingRows; l, err = r.next() {
		if seen++; Filled(l.cells) > 1 {
			split++
		}
	}
	return 2*split > seen
}

type returnsAsLineEnds struct{ io.Reader }

func (r returnsAsLineEnds) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}

// Next returns the next row, with its cells trimmed, or io.EOF.
func (r *Reader) Next() ([]string, error) {
	l, err := r.next()
	r.last = l.number
	return l.cells, err
}

// Line returns the number of the line on which the last row starts.
func (r *Reader) Line() int { return r.last }

// Semicolons reports whether those separate the cells, as they do where decimals are marked by a comma.
func (r *Reader) Semicolons() bool { return r.semicolons }

// Filled returns the length of a row without the empty cells at its end.
func Filled(row []string) int {
	for len(row) > 0 && row[len(row)-1] == "" {
		row = row[:len(row)-1]
	}
	return len(row)
}

// EndsInTotal reports whether a table's first column shows its last row, and no other, to be a row of totals.
func EndsInTotal(first []string) bool {
	return len(first) > 1 && slices.IndexFunc(first, func(cell string) bool {
		return slices.Contains([]string{"total", "totals", "grand total", "sum"}, strings.ToLower(strings.TrimSuffix(cell, ":")))
	}) == len(first)-1
}
