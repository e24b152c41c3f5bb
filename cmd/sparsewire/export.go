package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var checkpointFile = regexp.MustCompile(`^(.*/)?((?:checkpoint|best)-[0-9]+\.safetensors)$`)

func newExport() *cobra.Command {
	var servers []string
	cmd := &cobra.Command{
		Use:   "export SOURCE FILE",
		Short: "Write a job's model as a safetensors file",
		Long: "Write a job's model as a safetensors file, and name what the file lacks, such as frozen tensors.\n" +
			"SOURCE is a folder of checkpoints or one of its files (a path, hdfs:// or s3://) or, with --servers, the name of a job on them.",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			say := func(format string, values ...any) {
				fmt.Fprintf(cmd.ErrOrStderr(), "sparsewire: "+format+"\n", values...)
			}
			var job sparkjob.Description
			var model checkpoint.Model
			if len(servers) > 0 {
				job, model, err = readServers(cmd.Context(), servers, args[0])
			} else {
				job, model, err = readFolder(args[0], say)
			}
			if err != nil {
				return err
			}
			gaps, err := checkpoint.Export(args[1], job.Layout, model)
			if gaps.Lost = append(gaps.Lost, job.Settings.KeyedNames()...); err == nil {
				sayGaps(gaps, say)
			}
			return err
		},
	}
	cmd.Flags().StringSliceVar(&servers, "servers", nil, "the job's standing servers, as `HOST:PORT,...`")
	return cmd
}

func sayGaps(gaps checkpoint.Gaps, say func(string, ...any)) {
	list := func(what string, names []string) {
		if len(names) > 0 {
			say("%s: %s", what, strings.Join(names, ", "))
		}
	}
	list("left out, since they are frozen or constant, so the model must be built with the values that it trained with", gaps.Unchanged)
	list("left out, although training changed them; a saved model has them", gaps.Lost)
	list("written, but in no state dict, so init_from sets them and load_state_dict does not", gaps.Outside)
	list("written as metadata, so init_from sets them and load_state_dict does not", gaps.Extra)
}

func readServers(ctx context.Context, servers []string, name string) (none sparkjob.Description, model checkpoint.Model, _ error) {
	cluster, err := agent.Standing(servers)
	if err != nil {
		return none, model, err
	}
	job, err := agent.Open(ctx, cluster, name)
	if err != nil {
		return none, model, err
	}
	defer job.Disconnect()
	model.Values = make([]float32, job.Layout().Len())
	if err = job.Pull(ctx, job.Layout(), model.Values, false); err == nil {
		model.ExtraState, err = job.Ticket().Notes(ctx, 0)
	}
	return sparkjob.Description{Settings: job.Ticket().Settings, Layout: job.Layout()}, model, err
}

func readFolder(source string, say func(string, ...any)) (none sparkjob.Description, model checkpoint.Model, _ error) {
	c, err := readCheckpoint(source, say)
	if err != nil {
		return none, model, err
	}
	if c.Settings.Shards > 1 {
		return none, model, fmt.Errorf("%s holds one of the %d shards of job %s: export it from its servers, with --servers", source, c.Settings.Shards, c.Job)
	}
	if c.LacksRows {
		return none, model, fmt.Errorf("%s is a server's own state of job %s, whose tables are stored apart: export it from that server, with --servers", source, c.Job)
	}
	return c.Description, checkpoint.Model{Values: c.Values, ExtraState: c.ExtraState}, nil
}

// readCheckpoint takes from a folder what its latest fit returned.
func readCheckpoint(source string, say func(string, ...any)) (*checkpoint.Checkpoint, error) {
	if parts := checkpointFile.FindStringSubmatch(source); parts != nil {
		folder, err := storage.Open(cmp.Or(parts[1], "."), storage.Hadoop{})
		if err != nil {
			return nil, err
		}
		return checkpoint.LoadFile(folder, parts[2], checkpoint.InMemory)
	}
	folder, runs, err := checkpoint.Latest(storage.Tree(source, storage.Hadoop{}))
	if err != nil {
		return nil, err
	}
	if runs > 1 {
		say("%s holds %d runs; this is the latest, in %s", source, runs, folder)
	}
	warn := func(err error) { say("warning: %v", err) }
	c, err := checkpoint.Load(folder, checkpoint.InMemory, warn)
	if err != nil || c.Rows == "" || c.Settings.Patience == nil || c.Progress.Totals.BestEpoch == len(c.Progress.History) {
		return c, err
	}
	best, err := c.LoadBest(folder, checkpoint.InMemory, warn)
	if best.Values != nil {
		say("this is epoch %d, the best of %d", c.Progress.Totals.BestEpoch, len(c.Progress.History))
		c.Values, c.ExtraState = best.Values, best.ExtraState
	}
	return c, err
}
