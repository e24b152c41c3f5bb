package place

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sparsewire/sparsewire/internal/history"
	"github.com/sparsewire/sparsewire/internal/terminal"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// WriteHistory lists the run records and, given the hosts, how well they predict each other.
func WriteHistory(ctx context.Context, w io.Writer, hosts, folder string) (err error) {
	p := new(planner)
	if hosts != "" {
		p, _, err = newPlanner(ctx, hosts, folder)
	} else {
		p.records, err = history.Read(folder, func(err error) { p.note("%v", err) })
	}
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "START\tNAMES\tMODEL\tBATCH\tWORKERS\tNEIGHBOURS\tSAMPLES/S\tTRAFFIC")
	for _, r := range p.records {
		fmt.Fprintf(out, "%s\t%s\t%s\t%d\t%s\t%d\t%.0f\t%s\n", r.Start.Local().Format(time.DateTime), terminal.Plain(strings.Join(r.Names, ", ")),
			terminal.Plain(r.Model), r.Batch, Tally(r.Workers), len(r.Neighbors), r.Speed, humanize.Bytes(uint64(r.Total())))
	}
	if hosts != "" {
		if observations := p.observations(); len(observations) >= placement.MinObservations {
			_, accuracy := placement.Validate(observations, learnedShare, 1)
			p.note("%s", accuracyText(accuracy))
		}
	}
	for _, note := range p.Notes {
		fmt.Fprintln(out, terminal.Plain(note))
	}
	return out.Flush()
}
