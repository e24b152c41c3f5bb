package sheet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

func Example() {
	reader, _ := sheet.NewReader(strings.NewReader("Prices\n\nitem;price\ntea;1.234,5 €\n"))
	header, _ := reader.Next()
	row, _ := reader.Next()
	price := sheet.Read(row[1:])[0]
	fmt.Println(header, reader.Line(), price.Name, price.Values)
	// Output: [item price] 4 numbers with a decimal comma [1234.5]
}

func TestAColumnIsReadInOneNotation(t *testing.T) {
	for cells, want := range map[string]string{
		"1,234.5|-$7|NA|12 %|1e3":             "[1234.5 -7 NaN 12 1000]",
		"1,234|1,234,567":                     "[1234 1.234567e+06]",
		"1,234|0,5":                           "[1.234 0.5]",
		"1.234|2.500":                         "[1.234 2.5]",
		"1'000|−2|1\u00a0000":                 "[1000 -2 1000]",
		"TRUE|false":                          "[1 0]",
		"1970-01-03|1970-01-01T12:00:00.000Z": "[2 0.5]",
		"1/2/1970|13/1/1970":                  "[31 12]",
		"1/2/1970|1/13/1970":                  "[1 12]",
		"1/2/1970":                            `"1/2/1970" could have the day or the month first`,
		"1,234":                               `"1,234" could have a decimal mark`,
		"1.5|2,5":                             "text",
		"0x10":                                "text",
		"1_000":                               "text",
		"555 1234":                            "text",
	} {
		got, column := "text", strings.Split(cells, "|")
		if readings := sheet.Read(column); len(readings) > 0 {
			reading, err := new(sheet.Style).Choose(column, readings)
			if got = fmt.Sprint(reading.Values); err != nil {
				got = err.Error()
			}
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", cells, got, want)
		}
	}
}

func FuzzCells(f *testing.F) {
	f.Add("1,234", "1.5")
	f.Add("1/2/03", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		if cells := []string{a, b}; len(sheet.Read(cells)) > 0 {
			if reading, err := new(sheet.Style).Choose(cells, sheet.Read(cells)); err == nil && len(reading.Values) != 2 {
				t.Errorf("got %v", reading.Values)
			}
		}
	})
}
