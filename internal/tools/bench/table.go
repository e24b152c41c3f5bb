package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
)

// Bytes words a number of bytes in decimal units.
func Bytes(n float64) string {
	units := []string{"B", "kB", "MB", "GB", "TB"}
	for ; n >= 999.5 && len(units) > 1; units = units[1:] {
		n /= 1000
	}
	return fmt.Sprintf("%.3g %s", n, units[0])
}

// Setup describes the invocation in a sentence.
func (r *Result) Setup() string {
	c, network := r.Config, "loopback"
	if c.Link != "" {
		network = c.Link + " links"
	} else if len(c.Servers) > 0 {
		network = "servers " + strings.Join(c.Servers, ", ")
	}
	return fmt.Sprintf("Workload %s, %d parameters. Data: %s. Workers: %d, of %d steps each. Seeds: %d. Network: %s. Machine: %s.",
		c.Workload, r.Parameters, r.Data, c.Workers, c.Steps, c.Seeds, network, r.Hardware)
}

// Notes explain the table.
func (r *Result) Notes() []string {
	notes := append(slices.Clone(r.DataNotes), "Quality is on held-out rows. Bytes are all workers' together, at the sockets, with framing, TLS and start-up.")
	if c := r.Config; r.Step != nil {
		speeds := fmt.Sprint(c.Speeds)
		if len(c.LaterSpeeds) > 0 {
			speeds += fmt.Sprint(", and from halfway ", c.LaterSpeeds)
		}
		notes = append(notes, fmt.Sprintf("On one core a step takes %.3g ms, and %.3g ms for each row. Workers sleep after each step, so as to share that speed as %s.",
			1000*r.Step.Fixed, 1000*r.Step.PerSample, speeds))
	}
	if r.Goal != "" {
		notes = append(notes, "The goal is "+r.Goal+".")
	}
	if len(r.Rows) > len(r.Chosen()) {
		notes = append(notes, "Each method is shown at the best of the rates tried, by the held-out loss of the first seed.")
	}
	for _, method := range r.Unfinished {
		notes = append(notes, method+": the search for a rate reached its bound or was cut short, so a better rate may lie beyond those tried.")
	}
	if r.best(pooled) != nil {
		notes = append(notes, "pooled is one process that takes all the batches. Its bytes are computed: those of a ring all-reduce, without framing.")
	}
	if kills := r.Config.Kill; kills > 0 {
		notes = append(notes, fmt.Sprintf("In each run through servers, the last worker was killed and replaced after every 1/%d of its steps.", kills+1))
	}
	return append(notes, r.linkNotes()...)
}

func (r *Result) linkNotes() (notes []string) {
	link, _ := netlab.ParseLink(r.Config.Link)
	var dropped int64
	for _, run := range r.Runs {
		if run.Kernel == nil {
			continue
		}
		dropped += run.Kernel.Dropped
		if best := r.best(run.Method); best == nil || run.Rate != best.Rate || run.Seed > 0 || run.Method == solo || run.Method == pooled {
			continue
		}
		counted := run.Curve[len(run.Curve)-1].Bytes
		all, payload := float64(run.Kernel.Bytes)/counted, float64(run.Kernel.Payload())/counted
		if link.Rate > 0 {
			notes = append(notes, fmt.Sprintf("%s: the kernel counted %.3f times these bytes, or %.3f times without packet headers.", run.Method, all, payload))
		} else {
			notes = append(notes, fmt.Sprintf("%s: the kernel counted %.3f times these bytes without packet headers.", run.Method, payload))
		}
	}
	if dropped > 0 {
		notes = append(notes, fmt.Sprintf("The relay that adds the delay could not keep up and dropped %d packets, which slowed the runs. Give --link a lower rate.", dropped))
	}
	return notes
}

// tried words the range of a method's rates, if there were several.
func (r *Result) tried(method string) string {
	var rates []float64
	for _, row := range r.Rows {
		if row.Method == method {
			rates = append(rates, row.Rate)
		}
	}
	if len(rates) < 2 {
		return ""
	}
	return fmt.Sprintf("%g-%gx", slices.Min(rates), slices.Max(rates))
}

// Table returns the chosen rows as text, below a header. A column that no row fills is left out.
func (r *Result) Table() [][]string {
	header := []string{"method", "rate", "loss", "accuracy", "AUC frequent", "AUC rare", "up", "down", "total", "vs easgd", "vs ddp", "seconds", "samples/s", "own speeds", "stall", "steps to goal", "seconds to goal", "rates tried"}
	table := [][]string{header}
	for _, row := range r.Chosen() {
		cells := make([]string, len(header))
		table = append(table, cells)
		set := func(column string, known bool, format string, value any) {
			if known {
				cells[slices.Index(header, column)] = fmt.Sprintf(format, value)
			}
		}
		cells[0], cells[1], cells[2] = row.Method, fmt.Sprintf("%gx", row.Rate), "diverged"
		set("rates tried", true, "%s", r.tried(row.Method))
		set("loss", !row.Diverged, "%.4f", row.Loss)
		if row.Accuracy != nil {
			set("accuracy", true, "%.2f%%", 100**row.Accuracy)
		}
		for part, auc := range row.AUC {
			set("AUC "+part, slices.Contains(header, "AUC "+part), "%.2f%%", 100*auc)
		}
		set("up", row.Up > 0, "%s", Bytes(row.Up))
		set("down", row.Down > 0, "%s", Bytes(row.Down))
		set("total", !row.Diverged, "%s", Bytes(row.Bytes))
		for name, reduction := range row.Reduction {
			set("vs "+name, true, "%.1fx", reduction)
		}
		set("seconds", !row.Diverged, "%.1f", row.Seconds)
		set("samples/s", !row.Diverged && (len(r.Config.Speeds) > 0 || strings.HasPrefix(r.Config.Workload, clicksWorkload)), "%.0f", row.Throughput)
		set("own speeds", !row.Diverged && len(r.Config.Speeds) > 0, "%.0f", row.OwnSpeeds)
		set("stall", row.Stall > 0, "%.1f%%", 100*row.Stall)
		if row.Reached != nil {
			set("steps to goal", true, "%.0f", row.Reached.Steps)
			set("seconds to goal", true, "%.1f", row.Reached.Seconds)
		}
	}
	for column := len(header) - 1; column > 0; column-- {
		if !slices.ContainsFunc(table[1:], func(cells []string) bool { return cells[column] != "" }) {
			for i := range table {
				table[i] = slices.Delete(table[i], column, column+1)
			}
		}
	}
	return table
}

// WriteText prints the result for a terminal.
func (r *Result) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "%s\n\n", r.Setup())
	for _, cells := range r.Table() {
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(r.Notes(), "\n"))
	return out.Flush()
}
