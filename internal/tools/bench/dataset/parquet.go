package dataset

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// field is a column of the table, and the leaves of the file that hold it.
type field struct {
	column
	values *parquet.Column
	// size and indices are those of a Spark vector, which are null if it is dense.
	size, indices *parquet.Column
}

func (t *table) readParquet(p part, in io.ReaderAt, size int64) (err error) {
	defer func() {
		if p := recover(); p != nil { // the library's answer to some damaged files
			err = fmt.Errorf("the Parquet file is damaged: %v", p)
		}
	}()
	file, err := parquet.OpenFile(in, size)
	if err != nil {
		return err
	}
	var fields []field
	for _, c := range file.Root().Columns() {
		fields = append(fields, fieldsOf(c)...)
	}
	columns, index := make([]column, len(fields)), pandasIndex(file)
	for i, f := range fields {
		if columns[i] = f.column; slices.Contains(index, any(f.name)) || strings.HasPrefix(f.name, "__index_level_") {
			columns[i].unused = "pandas' index"
		}
	}
	if err := t.begin(p, columns, "row"); err != nil {
		return err
	}
	reader, leaves := parquet.NewReader(file), make([][]parquet.Value, len(file.Schema().Columns()))
	defer reader.Close()
	for number, rows := 1, make([]parquet.Row, 256); ; {
		n, err := reader.ReadRows(rows)
		for _, row := range rows[:n] {
			build := func() (record, error) {
				row.Range(func(leaf int, values []parquet.Value) bool { leaves[leaf] = values; return true })
				return recordOf(fields, leaves)
			}
			if err := t.add(p, number, build); err != nil {
				return err
			}
			number++
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// pandasIndex returns the names of the index's columns, among descriptions of ranges.
func pandasIndex(file *parquet.File) []any {
	var metadata struct {
		Index []any `json:"index_columns"`
	}
	if text, _ := file.Lookup("pandas"); json.Unmarshal([]byte(text), &metadata) != nil {
		return nil
	}
	return metadata.Index
}

// fieldsOf makes a column of each field of a struct.
func fieldsOf(c *parquet.Column) (fields []field) {
	f, leaves := field{column: column{name: strings.Join(c.Path(), ".")}}, leavesOf(c)
	switch {
	case len(leaves) == 4 && c.Column("type") != nil && c.Column("size") != nil && c.Column("indices") != nil && c.Column("values") != nil:
		f.isList, f.size, f.indices, f.values = true, c.Column("size"), leavesOf(c.Column("indices"))[0], leavesOf(c.Column("values"))[0]
	case !c.Leaf() && !c.Repeated() && !slices.ContainsFunc(c.Columns(), (*parquet.Column).Repeated):
		for _, child := range c.Columns() {
			fields = append(fields, fieldsOf(child)...)
		}
		return fields
	case len(leaves) == 1 && (leaves[0].MaxRepetitionLevel() == 0 || isNumeric(leaves[0])):
		f.isList, f.values = leaves[0].MaxRepetitionLevel() > 0, leaves[0]
	default:
		f.unused = "a map, or a list that is not of numbers"
	}
	return []field{f}
}

func leavesOf(c *parquet.Column) (leaves []*parquet.Column) {
	if c.Leaf() {
		return []*parquet.Column{c}
	}
	for _, child := range c.Columns() {
		leaves = append(leaves, leavesOf(child)...)
	}
	return leaves
}

func recordOf(fields []field, leaves [][]parquet.Value) (r record, err error) {
	r.cells = make([]string, len(fields))
	for i, f := range fields {
		if f.isList {
			if r.lists == nil {
				r.lists = make([][]float32, len(fields))
			}
			if r.lists[i], err = f.list(leaves); err != nil {
				return r, fmt.Errorf("column %q: %w", f.name, err)
			}
		} else if f.values != nil {
			r.cells[i] = text(f.values, leaves[f.values.Index()][0])
		}
	}
	return r, nil
}

// list returns nil for one that is null or empty.
func (f field) list(leaves [][]parquet.Value) (list []float32, err error) {
	values := leaves[f.values.Index()]
	if len(values) > 1 || !values[0].IsNull() {
		for _, v := range values {
			list = append(list, float32(number(f.values, v)))
		}
	}
	if f.size == nil || leaves[f.size.Index()][0].IsNull() {
		return list, nil
	}
	size := leaves[f.size.Index()][0].Int32()
	if size > maxWidth {
		return nil, fmt.Errorf("a vector has %d values, and the limit is %d", size, maxWidth)
	}
	dense := make([]float32, size)
	for i, x := range list {
		dense[leaves[f.indices.Index()][i].Int32()] = x
	}
	return dense, nil
}

func meaning(c *parquet.Column) any {
	if logical := c.Type().LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

func isNumeric(c *parquet.Column) bool {
	switch meaning(c).(type) {
	case *format.DecimalType, *format.Float16Type:
		return true
	}
	return c.Type().Kind() != parquet.ByteArray && c.Type().Kind() != parquet.FixedLenByteArray
}

// text writes a value as a CSV file would hold it.
func text(c *parquet.Column, v parquet.Value) string {
	if v.IsNull() {
		return ""
	} else if !isNumeric(c) {
		return strings.TrimSpace(string(v.ByteArray()))
	}
	x, days := number(c, v), 0.0
	switch kind := meaning(c).(type) {
	case *format.DateType:
		days = x
	case *format.TimestampType:
		days = x * kind.Unit.Value.Duration().Hours() / 24
	default:
		if days = x; v.Kind() != parquet.Int96 {
			return strconv.FormatFloat(x, 'g', -1, 64)
		}
	}
	return time.UnixMilli(int64(math.Round(days * 24 * 3600e3))).UTC().Format(time.RFC3339Nano)
}

func number(c *parquet.Column, v parquet.Value) float64 {
	if v.IsNull() {
		return math.NaN()
	}
	switch kind := meaning(c).(type) {
	case *format.DecimalType:
		return physical(v) / math.Pow10(int(kind.Scale))
	case *format.Float16Type:
		return half(binary.LittleEndian.Uint16(v.ByteArray()))
	case *format.IntType:
		if x := physical(v); x < 0 && !kind.IsSigned {
			return x + math.Ldexp(1, int(kind.BitWidth))
		}
	}
	return physical(v)
}

func physical(v parquet.Value) float64 {
	switch v.Kind() {
	case parquet.Boolean:
		return float64(v.Byte())
	case parquet.Int32:
		return float64(v.Int32())
	case parquet.Int64:
		return float64(v.Int64())
	case parquet.Float:
		return float64(v.Float())
	case parquet.Double:
		return v.Double()
	case parquet.Int96: // Spark's timestamps: nanoseconds, and a Julian day
		const julian1970 = 2440588
		parts := v.Int96()
		return float64(parts[2]) - julian1970 + (float64(parts[1])*(1<<32)+float64(parts[0]))/(24*3600e9)
	default: // a decimal's digits, in two's complement
		digits := v.ByteArray()
		n := new(big.Int).SetBytes(digits)
		if len(digits) > 0 && digits[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(digits))))
		}
		x, _ := n.Float64()
		return x
	}
}

// half moves the exponent and the fraction into a float32's, and corrects the bias.
func half(bits uint16) float64 {
	wide := uint32(bits&0x8000)<<16 | uint32(bits&0x7fff)<<13
	if bits&0x7c00 == 0x7c00 { // infinite, or NaN
		wide |= 0x7f800000
	}
	return float64(math.Float32frombits(wide)) * 0x1p112
}
