package place

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

// tableRows turns a table into the YAML list that says the same, given the kind of each field.
// It returns nil if the text does not start with a header that names a field.
func tableRows(data []byte, kinds map[string]reflect.Kind) (*yaml.Node, error) {
	reader, header := headerOf(data)
	if !slices.ContainsFunc(header, func(name string) bool { return kinds[name] != reflect.Invalid }) {
		return nil, nil
	}
	list, columns := &yaml.Node{Kind: yaml.SequenceNode, Line: reader.Line()}, make([][]string, len(header))
	for len(list.Content) <= maxEntries {
		row, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		} else if len(row) < len(header) || sheet.Filled(row) > len(header) {
			return nil, fmt.Errorf("line %d: it has %d values, the header has %d", reader.Line(), sheet.Filled(row), len(header))
		}
		list.Content = append(list.Content, &yaml.Node{Kind: yaml.MappingNode, Line: reader.Line()})
		for i := range columns {
			columns[i] = append(columns[i], row[i])
		}
	}
	if sheet.EndsInTotal(columns[0]) {
		list.Content = list.Content[:len(list.Content)-1]
		for i := range columns {
			columns[i] = columns[i][:len(list.Content)]
		}
	}
	style, readings := sheet.Style{Semicolons: reader.Semicolons()}, make([]sheet.Readings, len(header))
	for i, name := range header {
		if kinds[name] != reflect.Invalid && slices.Index(header, name) < i {
			return nil, fmt.Errorf("line %d: two columns are named %q", list.Line, name)
		} else if isNumber(kinds[name]) {
			readings[i] = sheet.Read(columns[i]).Numbers()
			style.Notice(columns[i], readings[i])
		}
	}
	for i, name := range header {
		if isNumber(kinds[name]) && len(list.Content) > 0 {
			if err := rewriteNumbers(name, columns[i], readings[i], &style, list.Content); err != nil {
				return nil, err
			}
		}
		for row, entry := range list.Content {
			if cell := columns[i][row]; cell != "" && name != "" {
				entry.Content = append(entry.Content, nodeOf(name, reflect.String, entry.Line), nodeOf(cell, kinds[name], entry.Line))
			}
		}
	}
	return list, nil
}

// headerOf returns the first row, with names spelled as fields are. Text that is no table has none.
func headerOf(data []byte) (reader *sheet.Reader, header []string) {
	if reader, err := sheet.NewReader(bytes.NewReader(data)); err == nil {
		row, _ := reader.Next()
		for _, name := range row[:sheet.Filled(row)] {
			header = append(header, strings.ReplaceAll(strings.ToLower(name), " ", "_"))
		}
		return reader, header
	}
	return nil, nil
}

func isNumber(kind reflect.Kind) bool {
	return kind == reflect.Int || kind == reflect.Float64 || kind == reflect.Pointer
}

// rewriteNumbers spells the cells of a column as YAML does, and empties those that have no value.
func rewriteNumbers(name string, cells []string, readings sheet.Readings, style *sheet.Style, rows []*yaml.Node) error {
	if len(readings) == 0 {
		row := sheet.FirstUnlike(cells) % len(cells) // the first, if all are dates
		return fmt.Errorf("line %d: %s must be a number, got %.50q", rows[row].Line, name, cells[row])
	}
	reading, err := style.Choose(cells, readings)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for row, x := range reading.Values {
		if cells[row] = strconv.FormatFloat(x, 'f', -1, 64); cells[row] == "NaN" {
			cells[row] = ""
		}
	}
	return nil
}

func nodeOf(cell string, kind reflect.Kind, line int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: cell, Line: line}
	if kind == reflect.Slice {
		node.Kind = yaml.SequenceNode
		for item := range strings.FieldsFuncSeq(cell, func(r rune) bool { return strings.ContainsRune(" ,;", r) }) {
			node.Content = append(node.Content, nodeOf(item, reflect.String, line))
		}
	} else if !isNumber(kind) {
		node.Tag = "!!str"
	}
	return node
}
