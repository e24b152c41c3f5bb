// Package dataset reads or generates the table that the benchmark's Go model trains on.
//
// The readers of CSV and Parquet add rows to one [table], which samples them. Its columns are
// then turned into numbers in the same way, whatever the format was.
package dataset

import (
	"fmt"
	"math"
	"math/rand/v2"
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
	// Notes say how each column was used, and which rows were not.
	Notes []string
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

// finish shuffles the rows and standardises them.
func (s *Set) finish() *Set {
	features, labels := make([]float32, 0, len(s.Features)), make([]float32, 0, len(s.Labels))
	for _, i := range rand.New(rand.NewPCG(0, 0)).Perm(s.Rows()) {
		features, labels = append(features, s.Row(i)...), append(labels, s.Labels[i])
	}
	s.Features, s.Labels = features, labels
	if standardize(s.Features, s.Width); s.Classes == 0 {
		standardize(s.Labels, 1)
	}
	return s
}

// standardize gives each column mean 0 and variance 1, unless it is constant. NaN becomes the mean.
func standardize(values []float32, width int) {
	counts, means, squares := make([]float64, width), make([]float64, width), make([]float64, width)
	for i, value := range values {
		if x, c := float64(value), i%width; !math.IsNaN(x) {
			d := x - means[c]
			counts[c]++
			means[c] += d / counts[c]
			squares[c] += d * (x - means[c])
		}
	}
	for i, value := range values {
		x, c := float64(value), i%width
		// The floor keeps the rounding of a constant column from being blown up, and the
		// clamp keeps a column that is nearly always one value from swamping the others.
		deviation := max(math.Sqrt(squares[c]/counts[c]), 1e-6*math.Abs(means[c]), 1e-30)
		if values[i] = 0; !math.IsNaN(x) {
			values[i] = float32(max(-10, min(10, (x-means[c])/deviation)))
		}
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
