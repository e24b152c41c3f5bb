// Package dataset reads or generates the table that the benchmark's Go model trains on.
package dataset

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxBytes bounds a file, after decompression, and maxValues the numbers in it.
	maxBytes  = 1 << 30
	maxValues = 1 << 27
	minRows   = 20
	// maxClasses is the most labels that are told apart.
	maxClasses = 1000
	// maxWholeClasses is the most distinct whole numbers that are taken for classes
	// rather than for a quantity.
	maxWholeClasses = 100
)

// Set is a table in random order, with standardised features.
type Set struct {
	Width    int
	Features []float32 // row after row
	// Labels are class numbers or, if Classes is 0, standardised quantities.
	Labels  []float32
	Classes int
	// Label names the labels' column, if they came from one. It may have been guessed.
	Label string
}

// Rows returns the number of rows.
func (s *Set) Rows() int { return len(s.Labels) }

// Row returns the features of row i.
func (s *Set) Row(i int) []float32 { return s.Features[i*s.Width : (i+1)*s.Width] }

func (s *Set) String() string {
	task := fmt.Sprintf("%d classes", s.Classes)
	if s.Classes == 0 {
		task = "regression"
	}
	if s.Label != "" {
		task += fmt.Sprintf(" in column %q", s.Label)
	}
	return fmt.Sprintf("%d rows, %d features, %s", s.Rows(), s.Width, task)
}

// table is a file's content before it is prepared for training.
type table struct {
	width    int
	features []float32
	labels   []string
	label    string
}

// Read loads a CSV, Parquet or IDX file, which may be gzipped. The format is told
// from the content. label names the label's column; see labelColumn for its default.
func Read(path, label string) (*Set, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	var t *table
	switch {
	case bytes.HasPrefix(data, []byte("PAR1")):
		t, err = parseParquet(data, label)
	case bytes.HasPrefix(data, []byte{0, 0}):
		t, err = readIDX(path, data)
	default:
		t, err = parseCSV(data, label)
	}
	var set *Set
	if err == nil {
		set, err = t.prepare()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	var in io.Reader = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		if in, err = gzip.NewReader(buffered); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	data, err := io.ReadAll(io.LimitReader(in, maxBytes+1))
	if len(data) > maxBytes {
		err = errors.New("it is over the limit of 1 GiB; a sample of the rows will do")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// labelColumn returns the column of the given name, in any letter case. By default
// that is "label", or else the last.
func labelColumn(names []string, label string) (int, error) {
	named := func(want string) int {
		return slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), want) })
	}
	switch {
	case len(names) < 2:
		return 0, errors.New("it needs at least two columns: features and a label")
	case label == "" && named("label") >= 0:
		return named("label"), nil
	case label == "":
		return len(names) - 1, nil
	case named(label) < 0:
		return 0, fmt.Errorf("there is no column %q among %q", label, names[:min(20, len(names))])
	default:
		return named(label), nil
	}
}

func (t *table) add(x float64) error {
	if !(math.Abs(x) <= math.MaxFloat32) {
		return fmt.Errorf("%g is not a finite float32", x)
	}
	if len(t.features) == maxValues {
		return fmt.Errorf("the file is over the limit of %d values; a sample of the rows will do", maxValues)
	}
	t.features = append(t.features, float32(x))
	return nil
}

func (t *table) prepare() (*Set, error) {
	if len(t.labels) < minRows || t.width == 0 {
		return nil, fmt.Errorf("it has %d rows of %d features, and at least %d rows are needed", len(t.labels), t.width, minRows)
	}
	labels, classes, err := encodeLabels(t.labels)
	if err != nil {
		return nil, err
	}
	set := &Set{Width: t.width, Classes: classes, Label: t.label}
	for _, i := range rand.New(rand.NewPCG(0, 0)).Perm(len(labels)) {
		set.Features = append(set.Features, t.features[i*t.width:(i+1)*t.width]...)
		set.Labels = append(set.Labels, labels[i])
	}
	standardize(set.Features, set.Width)
	if classes == 0 {
		standardize(set.Labels, 1)
	}
	return set, nil
}

// encodeLabels numbers the classes as they first appear, unless the labels are quantities.
func encodeLabels(texts []string) (labels []float32, classes int, err error) {
	ids := map[string]int{}
	numbers, numeric, whole := make([]float32, len(texts)), true, true
	for i, text := range texts {
		x, err := strconv.ParseFloat(text, 32)
		if err == nil && (math.IsNaN(x) || math.IsInf(x, 0)) {
			return nil, 0, fmt.Errorf("the label of data row %d is %s", i+1, text)
		}
		if err == nil {
			text = strconv.FormatFloat(x, 'g', -1, 32) // 1 and 1.0 are one class
		}
		numbers[i], numeric, whole = float32(x), numeric && err == nil, whole && x == math.Trunc(x)
		if _, seen := ids[text]; !seen {
			ids[text] = len(ids)
		}
		labels = append(labels, float32(ids[text]))
	}
	switch {
	case len(ids) == 1:
		return nil, 0, fmt.Errorf("every label is %q; name the label's column with --label", texts[0])
	case numeric && (!whole || len(ids) > maxWholeClasses):
		return numbers, 0, nil
	case len(ids) > maxClasses:
		return nil, 0, fmt.Errorf("there are %d different labels, and the limit is %d; name the label's column with --label", len(ids), maxClasses)
	default:
		return labels, len(ids), nil
	}
}

// standardize gives each column mean 0 and variance 1, unless it is constant.
func standardize(values []float32, width int) {
	rows := float64(len(values) / width)
	means, variances := make([]float64, width), make([]float64, width)
	for i, x := range values {
		means[i%width] += float64(x) / rows
	}
	for i, x := range values {
		d := float64(x) - means[i%width]
		variances[i%width] += d * d / rows
	}
	for i, x := range values {
		mean := means[i%width]
		// The floor keeps the rounding of a constant column from being blown up, and the
		// clamp keeps a column that is nearly always one value from swamping the others.
		deviation := max(math.Sqrt(variances[i%width]), 1e-6*math.Abs(mean), 1e-30)
		values[i] = float32(max(-10, min(10, (float64(x)-mean)/deviation)))
	}
}

// Generate returns the default task: each of 10 classes is a mixture of 24 Gaussian
// clusters, so a linear model cannot learn it.
func Generate() *Set {
	const rows, width, classes, clusters, noise = 50_000, 96, 10, 240, 2
	rng := rand.New(rand.NewPCG(1, 1))
	centers := make([]float64, clusters*width)
	for i := range centers {
		centers[i] = rng.NormFloat64()
	}
	set := &Set{Width: width, Classes: classes}
	for range rows {
		cluster := rng.IntN(clusters)
		for _, center := range centers[cluster*width : (cluster+1)*width] {
			set.Features = append(set.Features, float32(center+noise*rng.NormFloat64()))
		}
		set.Labels = append(set.Labels, float32(cluster%classes))
	}
	standardize(set.Features, width)
	return set
}
