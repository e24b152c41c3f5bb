package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/bench"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// The plotting area within a chart's 980 by 400 picture. The legend is to its right.
const left, right, top, bottom = 60, 620, 40, 350

// colors are Okabe and Ito's, which stay apart under colour blindness, without the yellow.
var colors = []string{"#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"}

// chart is a plot, in the picture's coordinates.
type chart struct {
	Title, Caption, XLabel, YLabel string
	XTicks, YTicks                 []tick
	Lines                          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name, Color, Dashes, Points string
	Dots                        []dot
	LegendY                     float64
	level                       float64 // its height, if it runs level across the chart
}

type dot struct {
	X, Y           float64
	Label          string
	LabelX, LabelY float64
}

// newChart follows each run's loss against a quantity on a logarithmic axis.
func newChart(title, xLabel string, rows []bench.Row, x func(bench.Point) float64, word func(float64) string) chart {
	c := chart{Title: title, XLabel: xLabel + " (logarithmic)", YLabel: "held-out loss"}
	var xs, losses []float64
	for _, row := range rows {
		// The first marks lie far above the differences that matter.
		for _, p := range row.Curve[len(row.Curve)/8:] {
			if x(p) > 0 {
				xs, losses = append(xs, x(p)), append(losses, p.Loss)
			}
		}
	}
	if len(xs) == 0 {
		return c
	}
	placeX, placeY := c.logAxis(xs, word), c.lossAxis(losses)
	for _, row := range rows {
		var points [][2]float64
		for _, p := range row.Curve[len(row.Curve)/8:] {
			if x(p) > 0 {
				points = append(points, [2]float64{placeX(x(p)), placeY(p.Loss)})
			}
		}
		c.add(fmt.Sprintf("%s, %gx", row.Method, row.Rate), points)
	}
	return c
}

// logAxis makes the horizontal axis span the values, and returns where a value lies on it.
func (c *chart) logAxis(values []float64, word func(float64) string) func(float64) float64 {
	from, to := math.Floor(math.Log10(slices.Min(values))), math.Floor(math.Log10(slices.Max(values)))+1
	place := func(x float64) float64 { return round(left + (right-left)*(math.Log10(x)-from)/(to-from)) }
	for power := from; power <= to; power++ {
		x := math.Pow(10, power)
		c.XTicks = append(c.XTicks, tick{place(x), word(x)})
	}
	return place
}

// lossAxis does the same for the vertical axis, which is linear.
func (c *chart) lossAxis(losses []float64) func(float64) float64 {
	step := roundStep(max(slices.Max(losses)-slices.Min(losses), math.Abs(slices.Max(losses))/100) / 6)
	from, to := math.Floor(slices.Min(losses)/step), math.Floor(slices.Max(losses)/step)+1
	place := func(loss float64) float64 { return round(bottom - (bottom-top)*(loss/step-from)/(to-from)) }
	for i := range int(to-from) + 1 {
		loss := (from + float64(i)) * step
		c.YTicks = append(c.YTicks, tick{place(loss), fmt.Sprintf("%.4g", loss)})
	}
	return place
}

// newSpeedChart plots a quantity of each worker against time.
func newSpeedChart(title, yLabel string, speeds []sparkjob.WorkerSpeed, y func(sparkjob.Timing) float64) chart {
	const mostLines = 14 // that the legend has room for
	c := chart{Title: title, XLabel: "seconds", YLabel: yLabel}
	speeds = speeds[:min(len(speeds), mostLines)]
	var longest, highest float64
	for _, worker := range speeds {
		for _, t := range worker.Timings {
			longest, highest = max(longest, t.Seconds), max(highest, y(t))
		}
	}
	axis := func(most, from, to float64) (ticks []tick, place func(float64) float64) {
		step := roundStep(most / 7)
		steps := math.Floor(most/step) + 1
		place = func(value float64) float64 { return round(from + (to-from)*value/step/steps) }
		for i := 0.0; i <= steps; i++ {
			ticks = append(ticks, tick{place(i * step), fmt.Sprintf("%.4g", i*step)})
		}
		return ticks, place
	}
	var placeX, placeY func(float64) float64
	c.XTicks, placeX = axis(longest, left, right)
	c.YTicks, placeY = axis(highest, bottom, top)
	for _, worker := range speeds {
		var points [][2]float64
		for _, t := range worker.Timings {
			points = append(points, [2]float64{placeX(t.Seconds), placeY(y(t))})
		}
		c.add(fmt.Sprint("worker ", worker.Rank), points)
	}
	return c
}

// add draws a line with a dot at its end.
func (c *chart) add(name string, points [][2]float64) {
	if len(points) > 0 {
		end := points[len(points)-1]
		c.draw(name, points, []dot{{X: end[0], Y: end[1]}})
	}
}

func (c *chart) draw(name string, points [][2]float64, dots []dot) {
	var text []string
	for _, p := range points {
		text = append(text, fmt.Sprintf("%g,%g", p[0], p[1]))
	}
	i := len(c.Lines)
	dashes := []string{"none", "6 4", "2 3"}[i/len(colors)%3]
	c.Lines = append(c.Lines, line{Name: name, Color: colors[i%len(colors)], Dashes: dashes, Points: strings.Join(text, " "), Dots: dots, LegendY: float64(top + 10 + 20*i)})
}

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least step.
func roundStep(step float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(step, 1e-6))))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= step {
			return factor * power
		}
	}
	return 10 * power
}

func round(x float64) float64 { return math.Round(10*x) / 10 }
