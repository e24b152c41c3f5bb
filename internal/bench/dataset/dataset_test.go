package dataset

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"

	"github.com/sparsewire/sparsewire/sparse"
)

const rowCount = 24

func lines(format string) string {
	var text strings.Builder
	for i := range rowCount {
		fmt.Fprintf(&text, format, i, i*i%7, i%3)
	}
	return text.String()
}

func read(t *testing.T, content []byte, label string) (*Set, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path, label)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

func parquetOf[T any](row func(i int) T) []byte {
	rows := make([]T, rowCount)
	for i := range rows {
		rows[i] = row(i)
	}
	var out bytes.Buffer
	must(0, parquet.Write(&out, rows))
	return out.Bytes()
}

type listRow struct {
	Label    string    `parquet:"label"`
	Features []float64 `parquet:"features,list"`
}

func listed(i int) listRow {
	return listRow{fmt.Sprint("c", i%3), []float64{float64(i) + 0.5, float64(i * i % 7)}}
}

func TestEveryFormOfOneTableReadsAlike(t *testing.T) {
	plain := "a,b,y\n" + lines("%d.5,%d,%d\n")
	want := must(read(t, []byte(plain), ""))
	if want.String() != `24 rows, 2 features, 3 classes in column "y"` {
		t.Fatal(want)
	}
	type vector struct {
		Type   int32     `parquet:"type"`
		Size   *int32    `parquet:"size"`
		Values []float64 `parquet:"values,list"`
	}
	type vectorRow struct {
		Features vector `parquet:"features"`
		Y        int64  `parquet:"y"`
	}
	for name, content := range map[string][]byte{
		"no header":            []byte(lines("%d.5,%d,%d\n")),
		"labels in words":      []byte(lines("%d.5,%d,class %d\n")),
		"label first":          []byte("Label,a,b\n" + lines("%[3]d.0,%[1]d.5,%[2]d\n")),
		"European spreadsheet": []byte("\ufeffSales;;\r\n\r\na;b;y\r\n" + lines("%d,5; %d ;%d;\r\n") + ";;\r\n"),
		"tabs in UTF-16":       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(lines("%d.5\t%d\t%d\r")))),
		"row numbers":          []byte(",a,b,y\n" + lines("%[1]d,\"%[1]d.5\",%d,%d\n")),
		"gzip":                 gzipped([]byte(plain)),
		"Parquet list":         parquetOf(listed),
		"Spark vector":         parquetOf(func(i int) vectorRow { return vectorRow{vector{1, nil, listed(i).Features}, int64(i % 3)} }),
	} {
		got, err := read(t, content, "")
		if err != nil || !slices.Equal(got.Features, want.Features) || !slices.Equal(got.Labels, want.Labels) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestFractionalLabelsMakeARegression(t *testing.T) {
	if set := must(read(t, []byte("price,a,b\n"+lines("%d.5,%d,%d\n")), "PRICE")); set.Classes != 0 || set.Width != 2 {
		t.Errorf("got %v", set)
	}
}

func TestABadFileIsExplained(t *testing.T) {
	good := "a,b,y\n" + lines("%d,%d,%d\n")
	ragged := parquetOf(func(i int) listRow { return listRow{"c", make([]float64, 2+i/20)} })
	for want, content := range map[string]string{
		`line 26: column "b": "n/a" is not a plain number`: good + "1,n/a,1\n",
		`line 26: column "y": the value is missing`:        good + "1,1,\n",
		`line 26: column "a": NaN is not`:                  good + "NaN,1,1\n",
		"line 26: it has 2 values, the first row has 3":    good + "1,1\n",
		"label of data row 25 is NaN":                      good + "1,1,nan\n",
		"at least 20 rows":                                 "a,y\n1,0\n2,1\n",
		"at least two columns":                             "a\n1\n",
		"no table":                                         "\n",
		`every label is "1"`:                               lines("%d,%d,%d,1\n"),
		"row 21: it has 3 values, earlier rows have 2":     string(ragged),
		"name the IDX file of images":                      "\x00\x00\x08\x01",
	} {
		if _, err := read(t, []byte(content), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := read(t, []byte(good), "z"); err == nil || !strings.Contains(err.Error(), `no column "z"`) {
		t.Errorf("got %v", err)
	}
}

var (
	idxImages = append([]byte{0, 0, 8, 3, 0, 0, 0, rowCount, 0, 0, 0, 1, 0, 0, 0, 2}, bytes.Repeat([]byte{1, 2, 3}, 16)...)
	idxLabels = append([]byte{0, 0, 8, 1, 0, 0, 0, rowCount}, bytes.Repeat([]byte{4, 9}, 12)...)
)

func TestIDXImagesFindTheirLabels(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "train-images-idx3-ubyte.gz")
	must(0, os.WriteFile(path, gzipped(idxImages), 0o600))
	must(0, os.WriteFile(filepath.Join(dir, "train-labels-idx1-ubyte.gz"), gzipped(idxLabels), 0o600))
	if set, err := Read(path, ""); err != nil || set.String() != "24 rows, 2 features, 2 classes" {
		t.Errorf("got %v, %v", set, err)
	}
	if _, err := parseIDX(idxImages[:40], idxLabels); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
}

func checkUsable(t *testing.T, table *table, err error) {
	if err != nil {
		return
	}
	set, err := table.prepare()
	if err != nil {
		return
	}
	if len(set.Features) != set.Rows()*set.Width || !sparse.Finite(set.Features) || !sparse.Finite(set.Labels) ||
		set.Classes > 0 && int(slices.Max(set.Labels)) >= set.Classes {
		t.Fatalf("accepted a set that cannot be trained on: %v", set)
	}
}

func FuzzCSV(f *testing.F) {
	f.Add([]byte("a,b,y\n" + lines("%d.5,%d,%d\n")))
	f.Add([]byte("title\n;b;label\n" + lines("%d,5;%d;%d,1\n")))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := parseCSV(data, "")
		checkUsable(t, table, err)
	})
}

func FuzzIDX(f *testing.F) {
	f.Add(idxImages, idxLabels)
	f.Fuzz(func(t *testing.T, images, labels []byte) {
		table, err := parseIDX(images, labels)
		checkUsable(t, table, err)
	})
}
