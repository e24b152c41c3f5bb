package sheet

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// openingCells is how many of a row's cells show what it holds.
const openingCells = 50

// spaced reads a table with runs of spaces between its cells, as numpy.savetxt and aligned listings have. Spaces
// also lie within text, so rows must have several values and all the same width. A line may be a comment, after a #.
type spaced struct {
	all   *delimited
	first line   // the first with values, whose width all have
	ahead []line // read, and still to be returned
}

func newSpaced(in io.Reader) *spaced { return &spaced{all: newDelimited(in, ' ', false)} }

func (s *spaced) next() (line, error) {
	if s.first.cells == nil {
		if err := s.begin(); err != nil {
			return line{}, err
		}
	}
	if len(s.ahead) > 0 {
		l := s.ahead[0]
		s.ahead = s.ahead[1:]
		return l, nil
	}
	for {
		if l, err := s.read(); err != nil {
			return l, err
		} else if !l.isComment() {
			return l, sameWidth(s.first, l)
		}
	}
}

// begin reads up to the first row of values. The last line before it that is no comment is the header, and earlier
// ones are titles. Where that does not fit, the last comment is the header if it has a name for each column.
func (s *spaced) begin() (err error) {
	var header, comment, l line
	for l, err = s.read(); err == nil && (l.isComment() || l.values() < 2); l, err = s.read() {
		if l.isComment() {
			comment = line{strings.Fields(strings.ReplaceAll(strings.Join(l.cells[1:], " "), ",", " ")), l.number}
		} else {
			header = l
		}
	}
	if err != nil {
		return err
	}
	if len(header.cells) != len(l.cells) && len(comment.cells) == len(l.cells) && comment.values() == 0 {
		header = comment
	}
	if s.first, s.ahead = l, []line{l}; header.cells == nil {
		return nil
	}
	s.ahead = []line{header, l}
	return sameWidth(header, l)
}

// read passes over the rules that a listing draws.
func (s *spaced) read() (line, error) {
	for {
		l, err := s.all.next()
		l.cells = l.cells[:Filled(l.cells)]
		if err != nil || slices.ContainsFunc(l.cells, func(cell string) bool { return strings.Trim(cell, "-=") != "" }) {
			return l, err
		}
	}
}

func sameWidth(earlier, l line) error {
	if len(l.cells) == len(earlier.cells) {
		return nil
	}
	return fmt.Errorf("line %d has %d cells between spaces, but line %d has %d: name every column, put quotes around a cell "+
		"that holds spaces, write NA for an empty one, and put # before a remark", l.number, len(l.cells), earlier.number, len(earlier.cells))
}

func (l line) isComment() bool { return l.cells[0] == "#" }

// values counts the opening cells that are values, or stand for a missing one. A comma at the end is no decimal mark.
func (l line) values() (n int) {
	for _, cell := range l.cells[:min(len(l.cells), openingCells)] {
		if IsValue(cell) && !strings.HasSuffix(cell, ",") || NoNumber(cell) {
			n++
		}
	}
	return n
}

// spacesSplitMost reports whether most rows have several values between spaces, and are not one value, like 1 234.
func spacesSplitMost(in io.Reader) bool {
	s, seen, split := newSpaced(in), 0, 0
	for l, err := s.read(); err == nil && seen < openingRows; l, err = s.read() {
		if l.isComment() {
			continue
		}
		if seen++; l.values() > 1 && !IsValue(strings.Join(l.cells, " ")) {
			split++
		}
	}
	return 2*split > seen
}

// shareOfValues is that of the opening cells, or 0 if they are no table.
func shareOfValues(r lines) float64 {
	cells, values := 0, 0
	for range openingRows {
		l, err := r.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0
		}
		cells, values = cells+min(len(l.cells), openingCells), values+l.values()
	}
	return float64(values) / float64(max(1, cells))
}
