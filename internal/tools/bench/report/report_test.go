package report

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/internal/tools/bench"
)

func row(method string, rate, bytes, loss float64) bench.Row {
	return bench.Row{Method: method, Rate: rate, Seeds: 1, Diverged: loss == 0, Point: bench.Point{Bytes: bytes, Loss: loss}}
}

func TestTheFinalChartJoinsAMethodsSettingsAtTheirBestRates(t *testing.T) {
	r := &bench.Result{Rows: []bench.Row{
		row("diloco:period=8", 1, 1e8, 9), row("diloco:period=8", 2, 1e8, 1), row("follow", 1, 1e6, 1.5),
		row("diloco:period=128", 1, 1e6, 3), row("diloco:period=32", 1, 1e7, 2), row("solo", 1, 0, 3), row("easgd", 1, 0, 0),
	}}
	c := newFinalChart(r)
	var names []string
	for _, l := range c.Lines {
		names = append(names, l.Name)
	}
	if want := []string{"diloco", "follow", "solo, which sends nothing", "easgd diverged"}; !slices.Equal(names, want) {
		t.Fatalf("got lines %q, want %q", names, want)
	}
	y := func(label string) float64 {
		return c.YTicks[slices.IndexFunc(c.YTicks, func(t tick) bool { return t.Label == label })].At
	}
	want := fmt.Sprintf("%g,%g %g,%g %g,%g", c.XTicks[0].At, y("3"), c.XTicks[1].At, y("2"), c.XTicks[2].At, y("1"))
	if got := c.Lines[0].Points; got != want || c.XTicks[1].Label != "10 MB" {
		t.Errorf("got %s on %v, want %s", got, c.XTicks, want)
	}
}

func TestTheSVGIsADocumentWhateverRan(t *testing.T) {
	for _, only := range []bench.Row{row("follow", 1, 1e6, 2), row("solo", 1, 0, 2), row("easgd", 1, 0, 0)} {
		var out bytes.Buffer
		if err := WriteSVG(&out, &bench.Result{Config: bench.Config{Workload: "<a>&b"}, Rows: []bench.Row{only}}); err != nil {
			t.Fatal(err)
		}
		var picture struct {
			XMLName xml.Name `xml:"http://www.w3.org/2000/svg svg"`
		}
		text := out.String()
		if err := xml.Unmarshal(out.Bytes(), &picture); err != nil || !strings.Contains(text, only.Method) || strings.Contains(text, "NaN") {
			t.Errorf("%v in %s", err, text)
		}
	}
}
