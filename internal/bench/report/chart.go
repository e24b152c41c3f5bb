package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/bench"
)

// The plotting area within a chart's 900 by 400 picture. The legend is to its right.
const left, right, top, bottom = 60, 620, 40, 350

// colors are Okabe and Ito's, which stay apart under colour blindness, without the yellow.
var colors = []string{"#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"}

// chart is a plot of loss against a quantity on a logarithmic axis, in the picture's coordinates.
type chart struct {
	Title, XLabel  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name, Color, Dashes, Points string
	EndX, EndY, LegendY         float64
}

func newChart(title, xLabel string, rows []bench.Row, x func(bench.Point) float64, word func(float64) string) chart {
	c := chart{Title: title, XLabel: xLabel}
	var xs, losses []float64
	for _, row := range rows {
		// The first marks lie far above the differences that matter.
		for _, p := range row.Curve[len(row.Curve)/8:] {
			if x(p) > 0 {
				xs, losses = append(xs, math.Log10(x(p))), append(losses, p.Loss)
			}
		}
	}
	if len(xs) == 0 {
		return c
	}
	xFrom, xTo := math.Floor(slices.Min(xs)), math.Floor(slices.Max(xs))+1
	step := roundStep((slices.Max(losses) - slices.Min(losses)) / 6)
	yFrom, yTo := math.Floor(slices.Min(losses)/step), math.Floor(slices.Max(losses)/step)+1
	placeX := func(power float64) float64 { return round(left + (right-left)*(power-xFrom)/(xTo-xFrom)) }
	placeY := func(steps float64) float64 { return round(bottom - (bottom-top)*(steps-yFrom)/(yTo-yFrom)) }
	for power := xFrom; power <= xTo; power++ {
		c.XTicks = append(c.XTicks, tick{placeX(power), word(math.Pow(10, power))})
	}
	for i := range int(yTo-yFrom) + 1 {
		c.YTicks = append(c.YTicks, tick{placeY(yFrom + float64(i)), fmt.Sprintf("%.4g", (yFrom+float64(i))*step)})
	}
	for i, row := range rows {
		l := line{Name: fmt.Sprintf("%s, %gx", row.Method, row.Rate), Color: colors[i%len(colors)], Dashes: []string{"none", "6 4", "2 3"}[i/len(colors)%3]}
		var points []string
		for _, p := range row.Curve[len(row.Curve)/8:] {
			if x(p) > 0 {
				l.EndX, l.EndY = placeX(math.Log10(x(p))), placeY(p.Loss/step)
				points = append(points, fmt.Sprintf("%g,%g", l.EndX, l.EndY))
			}
		}
		if len(points) > 0 {
			l.Points, l.LegendY = strings.Join(points, " "), float64(top+10+20*len(c.Lines))
			c.Lines = append(c.Lines, l)
		}
	}
	return c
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
