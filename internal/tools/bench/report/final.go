package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/tools/bench"
)

// newFinalChart plots what each method's bytes bought. It has a dot for each method at
// its best rate, and a line through the dots of one name. A method that sends nothing
// has no place on the axis, and is a level line.
func newFinalChart(r *bench.Result) chart {
	c := chart{Title: "Final loss against bytes", XLabel: "bytes sent by all workers (logarithmic)", YLabel: "final held-out loss"}
	c.Caption = fmt.Sprintf("Workload %s. Workers: %d, of %d steps each. Seeds: %d.", r.Config.Workload, r.Config.Workers, r.Config.Steps, r.Config.Seeds)
	var names, diverged []string
	var sizes, losses []float64
	families := map[string][]*bench.Row{}
	for _, row := range r.Chosen() {
		if row.Diverged {
			diverged = append(diverged, row.Method)
			continue
		}
		name, _, _ := strings.Cut(row.Method, ":")
		if families[name] == nil {
			names = append(names, name)
		}
		families[name], losses = append(families[name], row), append(losses, row.Loss)
		if row.Bytes > 0 {
			sizes = append(sizes, row.Bytes)
		}
	}
	if len(losses) > 0 {
		placeX, placeY := func(float64) float64 { return left }, c.lossAxis(losses)
		if len(sizes) > 0 {
			placeX = c.logAxis(sizes, bench.Bytes)
		}
		for _, name := range names {
			c.drawFamily(name, families[name], placeX, placeY)
		}
	}
	for _, method := range diverged {
		c.draw(method+" diverged", nil, nil)
		c.Lines[len(c.Lines)-1].Color = "none"
	}
	c.placeLabels()
	return c
}

func (c *chart) drawFamily(name string, rows []*bench.Row, placeX, placeY func(float64) float64) {
	slices.SortStableFunc(rows, func(a, b *bench.Row) int { return cmp.Compare(a.Bytes, b.Bytes) })
	if rows[0].Bytes == 0 {
		y := placeY(rows[0].Loss)
		c.draw(name+", which sends nothing", [][2]float64{{left, y}, {right, y}}, nil)
		c.Lines[len(c.Lines)-1].level = y
		return
	}
	var points [][2]float64
	var dots []dot
	for _, row := range rows {
		d := dot{X: placeX(row.Bytes), Y: placeY(row.Loss), Label: name}
		if _, settings, ok := strings.Cut(row.Method, ":"); ok {
			d.Label = settings
		}
		points, dots = append(points, [2]float64{d.X, d.Y}), append(dots, d)
	}
	c.draw(name, points, dots)
}

// placeLabels puts each dot's label at the nearest spot where it covers no dot, level line or other label.
func (c *chart) placeLabels() {
	const letter, height, gap = 6.4, 12, 7 // about, at the labels' size
	type box struct{ x, y, width float64 } // from its lower left corner
	var taken []box
	var dots []*dot
	for _, l := range c.Lines {
		if l.level > 0 {
			taken = append(taken, box{left, l.level + 4, right - left})
		}
		for i, d := range l.Dots {
			dots, taken = append(dots, &l.Dots[i]), append(taken, box{d.X - 4, d.Y + 4, 8})
		}
	}
	for _, d := range dots {
		width := letter * float64(len(d.Label))
		var spots []box
		for _, down := range []float64{-5, 4, 14, -17, 26, -29, 38} {
			spots = append(spots, box{d.X + gap, d.Y + down, width}, box{d.X - gap - width, d.Y + down, width})
		}
		spot := spots[max(0, slices.IndexFunc(spots, func(a box) bool {
			return a.x >= left && a.x+width <= right+15 && a.y > top && a.y <= bottom && !slices.ContainsFunc(taken, func(b box) bool {
				return math.Abs(a.y-b.y) < height && a.x < b.x+b.width && b.x < a.x+a.width
			})
		}))]
		d.LabelX, d.LabelY, taken = round(spot.x), round(spot.y), append(taken, spot)
	}
}
