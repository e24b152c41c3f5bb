package dataset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"
)

// parseParquet takes every column but the label for features: numbers, lists of
// numbers, and Spark's dense vectors.
func parseParquet(data []byte, label string) (t *table, err error) {
	defer func() {
		if p := recover(); p != nil { // the library's answer to some damaged files
			t, err = nil, fmt.Errorf("the Parquet file is damaged: %v", p)
		}
	}()
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, field := range file.Schema().Fields() {
		names = append(names, field.Name())
	}
	labelAt, err := labelColumn(names, label)
	if err != nil {
		return nil, err
	}
	r := parquetRows{table: &table{label: names[labelAt]}, leaves: file.Schema().Columns()}
	reader := parquet.NewReader(file)
	defer reader.Close()
	for rows := make([]parquet.Row, 256); ; {
		n, err := reader.ReadRows(rows)
		for _, row := range rows[:n] {
			number := len(r.labels) + 1
			if err := r.addRow(row); err != nil {
				return nil, fmt.Errorf("row %d: %w", number, err)
			}
		}
		if errors.Is(err, io.EOF) {
			return r.table, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

type parquetRows struct {
	*table
	leaves [][]string // the path of each column of values
}

func (r parquetRows) addRow(row parquet.Row) error {
	features, labels := len(r.features), len(r.labels)
	for _, value := range row {
		path := r.leaves[value.Column()]
		if err := r.addValue(path, value); err != nil {
			return fmt.Errorf("column %q: %w", path[0], err)
		}
	}
	if labels == 0 {
		r.width = len(r.features)
	}
	if len(r.labels) != labels+1 {
		return fmt.Errorf("column %q must hold one label a row", r.label)
	}
	if got := len(r.features) - features; got != r.width {
		return fmt.Errorf("it has %d values, earlier rows have %d", got, r.width)
	}
	return nil
}

func (r parquetRows) addValue(path []string, value parquet.Value) error {
	isLabel := path[0] == r.label
	switch {
	case path[0] == "__index_level_0__" && !isLabel: // pandas' row numbers
		return nil
	case len(path) > 1 && slices.Contains([]string{"type", "size", "indices"}, path[1]): // of a Spark vector
		if path[1] == "size" && !value.IsNull() {
			return errors.New("sparse vectors are not read; convert them with vector_to_array")
		}
		return nil
	case value.IsNull():
		return errors.New("a value is null")
	}
	var x float64
	switch value.Kind() {
	case parquet.Boolean:
		if value.Boolean() {
			x = 1
		}
	case parquet.Int32:
		x = float64(value.Int32())
	case parquet.Int64:
		x = float64(value.Int64())
	case parquet.Float:
		x = float64(value.Float())
	case parquet.Double:
		x = value.Double()
	default:
		if !isLabel {
			return errors.New("it is not of an integer, float or boolean type; only the label may be text")
		}
		r.labels = append(r.labels, string(value.ByteArray()))
		return nil
	}
	if isLabel {
		r.labels = append(r.labels, strconv.FormatFloat(x, 'g', -1, 64))
		return nil
	}
	return r.add(x)
}
