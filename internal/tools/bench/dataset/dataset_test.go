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
	return Read(t.Context(), path, label)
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
		Type    int32     `parquet:"type"`
		Size    *int32    `parquet:"size"`
		Indices []int32   `parquet:"indices,list"`
		Values  []float64 `parquet:"values,list"`
	}
	type vectorRow struct {
		Features vector `parquet:"features"`
		Y        int64  `parquet:"y"`
	}
	for name, content := range map[string][]byte{
		"no header":                 []byte(lines("%d.5,%d,%d\n")),
		"labels in words":           []byte(lines("%d.5,%d,class %d\n")),
		"label first":               []byte("Label,a,b\n" + lines("%[3]d.0,%[1]d.5,%[2]d\n")),
		"European spreadsheet":      []byte("\ufeffSales;;\r\n\r\na;b;y\r\n" + lines("%d,5; %d ;%d;\r\n") + ";;\r\n"),
		"tabs in UTF-16":            must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(lines("%d.5\t%d\t%d\r")))),
		"row numbers":               []byte(",a,b,y\n" + lines("%[1]d,\"%[1]d.5\",%d,%d\n")),
		"joined files":              []byte(strings.Replace(plain, "\n9.5", "\na,b,y\n9.5", 1)),
		"currency":                  []byte("a,b,y\n" + lines("$%d.50,%d%%,%d\n")),
		"a row without label":       []byte(plain + "1,2,NA\n"),
		"a row of totals":           []byte(plain + "Total,46,24\n"),
		"savetxt":                   []byte(lines("%d.500000e+00 %d.000000e+00 %d.000000e+00\n")),
		"savetxt's comments":        []byte("Results\n# 2 runs, 24 rows\n# label a b\n" + lines("%[3]d %[1]d.5 %[2]d\n") + "# the end\n"),
		"savetxt with commas":       []byte("# label,a,b\n" + lines("%[3]d,%[1]d.5,%[2]d\n")),
		"names with commas":         []byte("# label, a, b\n" + lines("%[3]d %[1]d.5 %[2]d\n")),
		"a comment, no header":      []byte("# made by a script\n" + lines("%d.5 %d %d\n")),
		"a row commented out":       []byte("# 7.5 1 2\n" + lines("%d.5 %d %d\n")),
		"aligned":                   []byte("Sales\r\n\r\nlabel      a    b\r\n-----  -----  ---\r\n" + lines("%5[3]d  %3[1]d.5  %3[2]d  \r\n")),
		"spaces in quotes":          []byte("a b \"the class\"\n" + lines("%d.5 %d \"class %d\"\n")),
		"spaces and decimal commas": []byte(lines("%d,5 %d %d\n")),
		"spaces after commas":       []byte(lines("%d5, %d, class %d\n")),
		"gzip":                      gzipped([]byte(plain)),
		"Parquet list":              parquetOf(listed),
		"Spark vector":              parquetOf(func(i int) vectorRow { return vectorRow{vector{1, nil, nil, listed(i).Features}, int64(i % 3)} }),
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

func TestTheNotesSayWhatBecameOfEachColumnAndRow(t *testing.T) {
	text := "id,region,day,age,price\n" + lines("x%[1]d,r%[3]d,2024-01-1%[2]d,%[2]d.5,\"1,%03[1]d.25\"\n") + "y,r0,,NA,999\nz,r0,,1,\n"
	set := must(read(t, []byte(text), ""))
	want := []string{
		`Column "id": left out, as text that seldom repeats.`,
		`Column "region": 3 categories.`,
		`Column "day": dates, with the mean for 1 missing.`,
		`Column "age": numbers, with the mean for 1 missing.`,
		`Column "price": the label, as numbers.`,
		"Rows left out, for lack of a label: 1.",
	}
	if !slices.Equal(set.Notes, want) || set.String() != `25 rows, 5 features, regression in column "price"` {
		t.Errorf("got %v: %q", set, set.Notes)
	}
}

func folderOf(t *testing.T, files map[string]string) string {
	folder := t.TempDir()
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		must(0, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	return folder
}

func TestAFolderIsReadAsSparkReadsIt(t *testing.T) {
	part := "a,b,y\n" + lines("%d,%d,%d\n")
	files := map[string]string{"city=a%2Fb/part-0.csv": part, "city=c/part-0.csv.gz": string(gzipped([]byte(part))), "city=c/part-1.csv": "", "_SUCCESS": "{}", "city=c/.part-0.crc": "\x00", "_temporary/part-0.csv": part}
	for label, want := range map[string]string{"": `48 rows, 4 features, 3 classes in column "y"`, "city": `48 rows, 3 features, 2 classes in column "city"`} {
		if set, err := Read(t.Context(), folderOf(t, files), label); err != nil || set.String() != want {
			t.Errorf("got %v, %v", set, err)
		}
	}
	for want, files := range map[string]map[string]string{
		`1.csv: it has the columns "b", "a", "y", but earlier files have "a", "b", "y"`: {"0.csv": part, "1.csv": "b,a" + part[3:]},
		"also holds deleted rows": {"0.csv": part, "_delta_log/0.json": "{}"},
		"no files of data":        {"_SUCCESS": ""},
	} {
		if _, err := Read(t.Context(), folderOf(t, files), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALargeTableIsSampledFromAllItsRows(t *testing.T) {
	const each = maxRows * 3 / 4
	set := must(read(t, []byte("a,y\n"+strings.Repeat("1,0\n", each)+strings.Repeat("2,1\n", each)), ""))
	late := float64(count(set.Labels, func(y float32) bool { return y == 1 })) / float64(set.Rows())
	if set.Rows() > maxRows || set.Rows() < 0.85*maxRows || late < 0.49 || late > 0.51 || !strings.Contains(set.Notes[0], "of the 300000 rows") {
		t.Errorf("got %v, with %g of the second half: %q", set, late, set.Notes)
	}
}

func TestABadFileIsExplained(t *testing.T) {
	good := "a,b,y\n" + lines("%d,%d,%d\n")
	ragged := parquetOf(func(i int) listRow { return listRow{fmt.Sprint(i % 2), make([]float64, 2+i/20)} })
	for want, content := range map[string]string{
		`column "a": it holds numbers or dates, but line 26 has "1O"`:    good + "1O,1,1\n",
		`column "a": line 26 has "inf", which is not a finite`:           good + "inf,1,1\n",
		`column "a": line 27 has "2,5", which is written in another way`: good + "1.5,1,1\n\"2,5\",1,1\n",
		`column "a": "1,000" could have a decimal mark`:                  "a,b,y\n" + lines("\"1,%03d\",%d,%d\n"),
		`column "a": "1/2/2000" could have the day or the month first`:   "a,b,y\n" + lines("1/2/20%02d,%d,%d\n"),
		"could be a header or data":                                      "0,1,2\n" + lines("%d,%d,%d\n"),
		"too many for classes":                                           "a,b,y\n" + lines("%[2]d,%[3]d,name %[1]d\n"),
		"it is JSON":                                                     `[{"a": 1}]`,
		"line 26: it has 2 values, the first row has 3":                  good + "1,1\n",
		"at least 20 rows":                                               "a,y\n1,0\n2,1\n",
		"at least two columns":                                           "a\n1\n",
		"line 26 has 4 cells between spaces, but line 2 has 3":           "a b y\n" + lines("%d %d c%d\n") + "1 1 New York\n",
		"line 25 has 2 cells between spaces, but line 1 has 3":           lines("%d %d %d\n") + "1   1 \n",
		"line 2 has 4 cells between spaces, but line 1 has 3":            "a b y\n" + lines("%d %d class %d\n"),
		"no table":           "\n",
		`every label is "1"`: lines("%d,%d,%d,1\n"),
		"row 21 has 3 values, earlier rows have 2": string(ragged),
		"name the IDX file of images":              "\x00\x00\x08\x01",
	} {
		if _, err := read(t, []byte(content), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, oneColumn := range []string{lines("Room %[1]d\n"), "full name\n" + lines("Ann%[1]d Lee%[3]d\n"), lines("1%[3]d 10%[2]d\n"), lines("1%[2]d Jan 200%[3]d\n")} {
		if set, err := read(t, []byte(oneColumn), ""); err == nil || !strings.Contains(err.Error(), "Spaces separate cells only") {
			t.Errorf("%.20q: got %v, %v", oneColumn, set, err)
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
	if set, err := Read(t.Context(), path, ""); err != nil || set.String() != "24 rows, 2 features, 2 classes" {
		t.Errorf("got %v, %v", set, err)
	}
	if _, err := parseIDX(idxImages[:40], idxLabels); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
}

func checkUsable(t *testing.T, set *Set, err error) {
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
	f.Add([]byte("# a b y\n" + lines("%3d.5  %d \"class %d\"\n") + "# end\n"))
	f.Add([]byte("title\na b y\n- - -\n" + lines("%d,5 %d %d\n")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if table := newTable(t.Context(), ""); table.readCSV(part{}, bytes.NewReader(data)) == nil {
			set, err := table.prepare()
			checkUsable(t, set, err)
		}
	})
}

func FuzzIDX(f *testing.F) {
	f.Add(idxImages, idxLabels)
	f.Fuzz(func(t *testing.T, images, labels []byte) {
		set, err := parseIDX(images, labels)
		checkUsable(t, set, err)
	})
}
