// Package sheet reads a table of text as spreadsheets, pandas and Spark save it, and tells what its cells mean.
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
	csv *csv.Reader
	// titles is set until the first row of a table that has several columns.
	titles bool
}

// NewReader takes UTF-8, or what a byte order mark declares, with commas, semicolons, tabs or bars between cells.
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
	// Commas come last, since they also mark decimals.
	for _, separator := range "\t;|," {
		if splitsMost(newReader(bytes.NewReader(opening), separator, false)) {
			return newReader(in, separator, true), nil
		}
	}
	return newReader(in, ',', false), nil
}

func newReader(in io.Reader, separator rune, titles bool) *Reader {
	r := csv.NewReader(in)
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return &Reader{r, titles}
}

func splitsMost(r *Reader) bool {
	seen, split := 0, 0
	for row, err := r.Next(); err == nil && seen < openingRows; row, err = r.Next() {
		if seen++; Filled(row) > 1 {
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
	for {
		row, err := r.csv.Read()
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if err != nil || Filled(row) > 1 || Filled(row) == 1 && !r.titles {
			r.titles = false
			return row, err
		}
	}
}

// Line returns the number of the line on which the last row starts.
func (r *Reader) Line() int {
	line, _ := r.csv.FieldPos(0)
	return line
}

// Semicolons reports whether those separate the cells, as they do where decimals are marked by a comma.
func (r *Reader) Semicolons() bool { return r.csv.Comma == ';' }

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
