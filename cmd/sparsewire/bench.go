package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/internal/tools/bench"
	"github.com/sparsewire/sparsewire/internal/tools/bench/netlab"
	"github.com/sparsewire/sparsewire/internal/tools/bench/report"
)

const benchHelp = `Train one model under several methods, through real servers and sockets, and compare
their quality, bytes and time. Without flags it trains a small Go model on generated data.

A method is NAME or NAME:setting=value,... with these names:
  whiten, follow,           Sparsewire's rules; they take period, density, staleness, balance and scaling,
  pruned, easgd             and whiten also takes bandwidth
  averaging                 dense model averaging in lockstep; it takes period
  solo                      the first worker alone, on its own share of the data
  pooled                    one process that takes all workers' batches, as a quick stand-in for DDP
  ddp, ddp-fp16, powersgd   PyTorch's DDP on gloo: plain, with the fp16 hook, and with PowerSGD at rank 2
  ddp-muon, whiten-muon     DDP or whiten, with Muon on the hidden matrices and AdamW on the rest
  diloco                    DiLoCo on gloo, with fp16 deltas; it takes period, outer_rate and momentum
  sparse-diloco             the same with top-k, error feedback and 2-bit values; it also takes density and carry

Each method's learning rate is tuned on the first seed: it is doubled or halved until the best has
a worse neighbour on both sides. A method's own rate=FACTOR, or one value in --rates, is run as it is.`

func newBench() *cobra.Command {
	var c bench.Config
	var asJSON bool
	var reportPath string
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure traffic and quality against dense training",
		Long:  benchHelp,
		Example: "  sparsewire bench --data sales.csv --label churned\n" +
			"  sparsewire bench --workload cnn --method whiten --method ddp --link 100mbit,20ms --report cnn.html",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(c.Validate(), checkWritable(reportPath)); err != nil {
				return err
			}
			if c.Link != "" && !netlab.Inside() {
				return netlab.Rerun(cmd.Context())
			}
			result, err := bench.Measure(cmd.Context(), c, cmd.ErrOrStderr())
			if len(result.Runs) == 0 {
				return err
			}
			if asJSON {
				err = errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(result))
			} else {
				err = errors.Join(err, result.WriteText(cmd.OutOrStdout()))
			}
			return errors.Join(err, writeReport(reportPath, result))
		},
	}
	f := cmd.Flags()
	f.StringVar(&c.Workload, "workload", bench.GoWorkload, "mlp (in Go), or in PyTorch cnn, cnn-augmented, resnet, lstm, transformer, transformer-5m, clicks, clicks-raw, Caffe's SOLVER.prototxt or MODULE:FUNCTION")
	f.StringVar(&c.Data, "data", "", "`PATH` of a CSV, Parquet or IDX file or a folder that Spark wrote (mlp), of Fashion-MNIST's folder (cnn, resnet) or of a text (lstm, transformer)")
	f.StringVar(&c.Label, "label", "", "the label's `COLUMN` in --data (default \"label\", or else the last)")
	f.StringArrayVar(&c.Methods, "method", nil, "a `METHOD` to run; repeat it for more (default a few for mlp, and the peers too for PyTorch)")
	f.Float64SliceVar(&c.Rates, "rates", []float64{}, "`FACTORS` on the learning rate, such as 1,2,4, to begin each method's search with; a single one turns the search off")
	f.IntVar(&c.Workers, "workers", 4, "worker processes")
	f.IntVar(&c.Steps, "steps", 1024, "steps of each worker")
	f.IntVar(&c.BatchSize, "batch-size", 0, "`ROWS` in a batch (default the workload's own)")
	f.IntVar(&c.Seeds, "seeds", 1, "seeds to average over")
	f.IntVar(&c.Marks, "marks", 16, "points of each run at which the model is scored")
	f.IntVar(&c.Shards, "shards", 1, "private server processes")
	f.StringSliceVar(&c.Servers, "servers", nil, "standing servers, as `HOST:PORT,...`, to measure across your own network")
	f.StringVar(&c.Link, "link", "", "give each process its own network link, with a `RATE,DELAY` or either, such as 100mbit,20ms; the delay is added to each round trip (Linux)")
	f.IntVar(&c.Kill, "kill", 0, "kill the last worker halfway through each run through servers, or so many `TIMES`, and let a new process take its rank")
	f.Lookup("kill").NoOptDefVal = "1"
	f.Float64SliceVar(&c.Speeds, "speeds", nil, "slow the workers to these relative `SPEEDS`, such as 1,2,4,8, and compare ways to balance them")
	f.Float64SliceVar(&c.LaterSpeeds, "later-speeds", nil, "their `SPEEDS` in the second half of each run")
	f.Float64Var(&c.Target, "target", 0, "the accuracy, in `PERCENT`, to report steps and seconds to (default the final loss of ddp, or else of easgd)")
	f.BoolVar(&asJSON, "json", false, "print JSON instead of a table")
	f.StringVar(&reportPath, "report", "", "also write a self-contained page to `FILE`.html, or the chart of final loss against bytes to FILE.svg")
	f.Lookup("rates").DefValue, f.Lookup("speeds").DefValue, f.Lookup("later-speeds").DefValue = "", "", ""
	cmd.PersistentFlags().StringVar(&c.Python, "python", defaultPython(), "the `PYTHON` that has Sparsewire and PyTorch")
	cmd.AddCommand(newKernels(&c.Python), newScale())
	return cmd
}

func newKernels(python *string) *cobra.Command {
	var sizes []int
	cmd := &cobra.Command{
		Use:   "kernels",
		Short: "Time pruning and coding against a copy and NumPy, and weigh the agent's memory",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return bench.Kernels(cmd.Context(), sizes, *python, cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntSliceVar(&sizes, "parameters", []int{25_000_000}, "model `SIZES`; each needs about 40 bytes of memory a parameter")
	return cmd
}

func newScale() *cobra.Command {
	var parameters, large int
	cmd := &cobra.Command{
		Use:   "servers",
		Short: "Measure how servers scale with cores, workers and shards",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectPromptly(cmd.Context())
			if large > 0 {
				return bench.Large(cmd.Context(), large, cmd.OutOrStdout())
			}
			return bench.Scale(cmd.Context(), parameters, cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntVar(&parameters, "parameters", 12_500_000, "the model's `SIZE`; the 64 workers need about 1,000 bytes of memory a parameter")
	cmd.Flags().IntVar(&large, "large", 0, "instead, take one model of this `SIZE` through start, exchange, checkpoint and export")
	return cmd
}

// checkWritable finds a bad path before the runs rather than after, and changes nothing.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	_, missing := os.Stat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	if err := file.Close(); err != nil || missing == nil {
		return err
	}
	return os.Remove(path)
}

func writeReport(path string, result *bench.Result) error {
	if path == "" {
		return nil
	}
	var page bytes.Buffer
	write := report.Write
	if strings.EqualFold(filepath.Ext(path), ".svg") {
		write = report.WriteSVG
	}
	if err := write(&page, result); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o666)
}
