package sheet

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// notation is one way to read a cell as a number. Dates become days.
type notation struct {
	// Name says what the cells are.
	Name  string
	parse func(string) (float64, bool)
}

// These are numbers with that decimal mark. They may have groups of thousands, and a unit of % or a currency.
var (
	withPoint = &notation{"numbers", number(".", ",")}
	withComma = &notation{"numbers with a decimal comma", number(",", ".")}
)

var notations = []*notation{
	withPoint, withComma,
	{"true or false", func(cell string) (float64, bool) {
		i := slices.Index([]string{"false", "true"}, strings.ToLower(cell))
		return float64(i), i >= 0
	}},
	{"dates", date("2006-01-02", "2006/1/2", "2.1.2006", "2-Jan-2006", "2 Jan 2006", "Jan 2, 2006")},
	{"dates with the day first", date("2/1/2006", "2/1/06")},
	{"dates with the month first", date("1/2/2006", "1/2/06")},
}

func number(decimal, thousands string) func(string) (float64, bool) {
	grouped := regexp.MustCompile(strings.NewReplacer("G", `[`+thousands+` '’\x{a0}\x{202f}]`, "D", `[`+decimal+`]`).
		Replace(`^[-+]?[1-9]\d{0,2}(G\d{2,3})*G\d{3}(D\d*)?$`))
	isUnit := func(r rune) bool { return r == '%' || unicode.Is(unicode.Sc, r) || unicode.IsSpace(r) }
	return func(cell string) (float64, bool) {
		digits, negative := strings.CutPrefix(strings.Replace(cell, "\u2212", "-", 1), "-")
		if digits = strings.TrimFunc(digits, isUnit); negative {
			digits = "-" + digits
		}
		if strings.ContainsAny(digits, thousands+" '’\u00a0\u202f") {
			if !grouped.MatchString(digits) {
				return 0, false
			}
			digits = strings.Map(func(r rune) rune {
				if strings.ContainsRune("+-0123456789"+decimal, r) {
					return r
				}
				return -1
			}, digits)
		}
		x, err := strconv.ParseFloat(strings.Replace(digits, decimal, ".", 1), 64)
		return x, err == nil && !strings.ContainsAny(digits, "xX_")
	}
}

func date(days ...string) func(string) (float64, bool) {
	return func(cell string) (float64, bool) {
		for _, day := range days {
			for _, hour := range []string{"", "T15:04:05Z07:00", " 15:04:05", "T15:04:05", " 15:04:05Z07:00", " 15:04"} {
				if t, err := time.Parse(day+hour, cell); err == nil {
					return float64(t.UnixMilli()) / (24 * 3600e3), true
				}
			}
		}
		return 0, false
	}
}

// Missing reports whether a cell says that there is no value.
func Missing(cell string) bool {
	return len(cell) <= 4 && slices.Contains([]string{"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", `\n`, "?"}, strings.ToLower(cell))
}

// NoNumber is Missing, and also takes the words that would be a value in a column of text.
func NoNumber(cell string) bool { return Missing(cell) || cell == "-" || cell == "None" }

// IsValue reports whether a cell is a number, a date or a truth value in any notation.
func IsValue(cell string) bool {
	return !NoNumber(cell) && slices.ContainsFunc(notations, func(n *notation) bool {
		_, ok := n.parse(cell)
		return ok
	})
}

// Reading is a column's values in one notation. A cell without one is NaN.
type Reading struct {
	*notation
	Values []float64
}

// Readings are the different ways to read all the cells of a column. Text has none.
type Readings []Reading

// Read tries every notation on a column.
func Read(cells []string) (all Readings) {
	for _, n := range notations {
		if values := n.read(cells); len(values) == len(cells) && !slices.ContainsFunc(all, func(r Reading) bool { return differ(r.Values, values) < 0 }) {
			all = append(all, Reading{n, values})
		}
	}
	return all
}

// Numbers returns the readings that are neither dates nor truth values.
func (all Readings) Numbers() Readings {
	return slices.DeleteFunc(slices.Clone(all), func(r Reading) bool { return r.notation != withPoint && r.notation != withComma })
}

// FirstUnlike returns the first cell that no notation reads along with those before it.
func FirstUnlike(cells []string) (row int) {
	for _, n := range notations {
		row = max(row, len(n.read(cells)))
	}
	return row
}

// read stops at a cell that is in another notation.
func (n *notation) read(cells []string) (values []float64) {
	for _, cell := range cells {
		x, ok := math.NaN(), true
		if !NoNumber(cell) {
			x, ok = n.parse(cell)
		}
		if !ok {
			break
		}
		values = append(values, x)
	}
	return values
}

// differ returns the first place at which two readings do, or -1.
func differ(a, b []float64) int {
	for i := range a {
		if a[i] != b[i] && !math.IsNaN(a[i]) {
			return i
		}
	}
	return -1
}

// Style is what a table as a whole shows of how it marks decimals.
type Style struct {
	Semicolons   bool
	point, comma bool
}

// Notice takes note of a column that can be read in one way only.
func (s *Style) Notice(cells []string, readings Readings) {
	if len(readings) == 1 {
		s.point = s.point || readings[0].notation == withPoint && holds(cells, ".")
		s.comma = s.comma || readings[0].notation == withComma
	}
}

func holds(cells []string, mark string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return strings.Contains(cell, mark) })
}

// Choose picks among a column's readings, of which there must be some. A cell such as 1,234 is
// read as the other columns write decimals, or else as is the custom with the table's separator.
func (s *Style) Choose(cells []string, readings Readings) (Reading, error) {
	if len(readings) == 1 {
		return readings[0], nil
	}
	first, second := readings[0], readings[1]
	cell := cells[differ(first.Values, second.Values)]
	if first.notation != withPoint {
		return Reading{}, fmt.Errorf("%.40q could have the day or the month first: write dates as 2024-01-31", cell)
	}
	commas := holds(cells, ",")
	switch {
	case !s.Semicolons && !commas, s.point && !s.comma:
		return first, nil
	case s.Semicolons && commas, s.comma && !s.point:
		return second, nil
	default:
		return Reading{}, fmt.Errorf("%.40q could have a decimal mark or a thousands separator: save numbers as 1234.5", cell)
	}
}
