package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/terminal"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const watchInterval = 2 * time.Second

func newStatus() *cobra.Command {
	var servers []string
	var watch, asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the jobs and workers of standing servers",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := agent.Standing(servers)
			if err != nil {
				return err
			}
			ctx, out := cmd.Context(), cmd.OutOrStdout()
			for {
				jobs, err := cluster.Jobs(ctx)
				switch {
				case err != nil && watch && agent.Transient(err):
					_, err = fmt.Fprintln(cmd.ErrOrStderr(), "sparsewire:", err) // it may be restarting
				case err != nil:
				case asJSON:
					err = json.NewEncoder(out).Encode(map[string]any{"jobs": jobs})
				case watch:
					fmt.Fprintf(out, "\n%s\n", time.Now().Format(time.TimeOnly))
					fallthrough
				default:
					err = writeJobs(out, jobs)
				}
				if !watch || err != nil && ctx.Err() == nil {
					return err
				}
				select {
				case <-time.After(watchInterval):
				case <-ctx.Done():
					return nil
				}
			}
		},
	}
	cmd.Flags().StringSliceVar(&servers, "servers", []string{defaultAddress}, "the servers, as `HOST:PORT,...`")
	cmd.Flags().BoolVar(&watch, "watch", false, "show them again every 2 seconds")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON instead of tables")
	return cmd
}

func writeJobs(w io.Writer, jobs []sparkjob.Status) error {
	if len(jobs) == 0 {
		_, err := fmt.Fprintln(w, "no jobs")
		return err
	}
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "JOB\tLIVE\tSTEPS\tSTALENESS\tLOSS\tUP\tDOWN\tREDUCTION\tRESTARTS\tFAILURE")
	for _, j := range jobs {
		failure, _, _ := strings.Cut(j.Failure, "\n")
		fmt.Fprintf(out, "%s\t%d\t%d\t%d\t%s\t%s\t%s\t%.0fx\t%d\t%s\n", terminal.Plain(j.Job), j.Live, j.Steps, j.Staleness(), loss(j.Loss),
			humanize.Bytes(uint64(j.Up)), humanize.Bytes(uint64(j.Down)), float64(j.DenseBytes)/float64(max(1, j.Total())), j.Restarts, terminal.Plain(failure))
	}
	fmt.Fprintln(out, "\nJOB\tRANK\tHOST\tSTATE\tSTEPS\tSTALENESS\tLOSS\tSILENT\tBATCH\tSTEP\tSPEED")
	for _, j := range jobs {
		speeds := map[int]sparkjob.WorkerSpeed{}
		for _, p := range j.Speeds {
			speeds[p.Rank] = p
		}
		for _, w := range j.Workers {
			fmt.Fprintf(out, "%s\t%d\t%s\t%s\t%d\t%d\t%s\t%.0fs\t%s\n", terminal.Plain(j.Job), w.Rank, terminal.Plain(w.Host), terminal.Plain(w.State), w.Steps, w.Staleness, loss(w.Loss), w.Silent, speed(speeds[w.Rank]))
		}
	}
	return out.Flush()
}

// speed returns the cells of a worker's batch, step time and speed relative to the mean.
func speed(p sparkjob.WorkerSpeed) string {
	batch := "-"
	if p.Batch > 0 {
		batch = strconv.Itoa(p.Batch)
	}
	if p.Speed == 0 {
		return batch + "\t-\t-"
	}
	text := fmt.Sprintf("%s\t%s\t%.2fx", batch, humanize.SIWithDigits(p.StepSeconds, 1, "s"), p.Speed)
	if p.Slow {
		text += " slow"
	}
	return text
}

func loss[T float32 | float64](x *T) string {
	if x == nil {
		return "-"
	}
	return fmt.Sprintf("%.4g", *x)
}
