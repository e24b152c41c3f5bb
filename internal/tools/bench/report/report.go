// Package report writes a benchmark's result as one HTML page that loads nothing else, or its main chart as SVG.
package report

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"

	"github.com/sparsewire/sparsewire/internal/tools/bench"
	"github.com/sparsewire/sparsewire/sparkjob"
)

//go:embed report.html chart.svg
var sources embed.FS

var page = template.Must(template.New("report.html").Funcs(template.FuncMap{"bytes": bench.Bytes}).ParseFS(sources, "*"))

const mostTensors = 20

// bar is a row's traffic, with the widths of its two directions in percent.
type bar struct {
	Name               string
	Up, Down           float64
	UpWidth, DownWidth float64
}

// WriteSVG renders the chart of final loss against bytes.
func WriteSVG(w io.Writer, r *bench.Result) error {
	return page.ExecuteTemplate(w, "chart.svg", newFinalChart(r))
}

// Write renders the page.
func Write(w io.Writer, r *bench.Result) error {
	best := slices.DeleteFunc(slices.Clone(r.Rows), func(row bench.Row) bool { return !row.Best })
	var directions []bar
	for _, row := range best {
		if row.Up > 0 {
			directions = append(directions, bar{Name: row.Method, Up: row.Up, Down: row.Down})
		}
	}
	subject, tensors := tensorBars(r)
	return page.Execute(w, map[string]any{
		"Result": r,
		"Table":  r.Table(),
		"Charts": append([]chart{
			newFinalChart(r),
			newChart("Loss against bytes, during a run", "bytes sent by all workers", best, func(p bench.Point) float64 { return p.Bytes }, bench.Bytes),
			newChart("Loss against time", "time", best, func(p bench.Point) float64 { return p.Seconds }, func(s float64) string { return fmt.Sprintf("%g s", s) }),
		}, paceCharts(r)...),
		"Directions": scaled(directions),
		"Subject":    subject,
		"Tensors":    scaled(tensors),
	})
}

// paceCharts show the first seed of each method whose workers were slowed, at its best rate.
func paceCharts(r *bench.Result) (charts []chart) {
	for _, run := range r.Runs {
		if run.Seed == 0 && len(run.Speeds) > 0 && atBestRate(r, run) {
			of := fmt.Sprintf(" under %s, %gx", run.Method, run.Rate)
			charts = append(charts,
				newSpeedChart("Batch size"+of, "rows", run.Speeds, func(t sparkjob.Timing) float64 { return float64(t.Batch) }),
				newSpeedChart("Step time"+of, "milliseconds", run.Speeds, func(t sparkjob.Timing) float64 { return 1000 * t.StepSeconds }))
		}
	}
	return charts
}

func atBestRate(r *bench.Result, run bench.Run) bool {
	return slices.ContainsFunc(r.Rows, func(row bench.Row) bool { return row.Best && row.Method == run.Method && row.Rate == run.Rate })
}

// tensorBars returns the first run that went through servers at its best rate, and its costliest tensors.
func tensorBars(r *bench.Result) (method string, bars []bar) {
	i := slices.IndexFunc(r.Runs, func(run bench.Run) bool { return len(run.Tensors) > 0 && atBestRate(r, run) })
	if i < 0 {
		return "", nil
	}
	tensors := r.Runs[i].Tensors
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(cmp.Compare(tensors[b].Total(), tensors[a].Total()), cmp.Compare(a, b))
	})
	var rest sparkjob.Traffic
	for i, name := range names {
		if t := tensors[name]; i < mostTensors {
			bars = append(bars, bar{Name: name, Up: float64(t.Up), Down: float64(t.Down)})
		} else {
			rest.Add(t)
		}
	}
	if len(names) > mostTensors {
		bars = append(bars, bar{Name: fmt.Sprintf("%d others", len(names)-mostTensors), Up: float64(rest.Up), Down: float64(rest.Down)})
	}
	return r.Runs[i].Method, bars
}

func scaled(bars []bar) []bar {
	longest := 1.0
	for _, b := range bars {
		longest = max(longest, b.Up+b.Down)
	}
	for i := range bars {
		bars[i].UpWidth, bars[i].DownWidth = 100*bars[i].Up/longest, 100*bars[i].Down/longest
	}
	return bars
}
