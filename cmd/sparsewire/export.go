package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/storage"
	"github.com/sparsewire/sparsewire/sparkjob"
)

func newExport() *cobra.Command {
	var servers []string
	cmd := &cobra.Command{
		Use:   "export SOURCE FILE",
		Short: "Write a job's model as a safetensors file",
		Long: "Write a job's model as a safetensors file, in float32 and without its frozen tensors.\n" +
			"SOURCE is a folder of checkpoints (a path, hdfs:// or s3://) or, with --servers, the name of a job on them.",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			layout, values, err := readModel(cmd, args[0], servers)
			if err != nil {
				return err
			}
			return checkpoint.WriteFile(args[1], true, func(w io.Writer) error { return checkpoint.Export(w, layout, values) })
		},
	}
	cmd.Flags().StringSliceVar(&servers, "servers", nil, "the job's standing servers, as `HOST:PORT,...`")
	return cmd
}

func readModel(cmd *cobra.Command, source string, servers []string) (sparkjob.Layout, []float32, error) {
	if len(servers) > 0 {
		cluster, err := agent.Standing(servers)
		if err != nil {
			return nil, nil, err
		}
		return agent.Read(cmd.Context(), cluster, source)
	}
	folder, err := storage.Open(source, storage.Hadoop{})
	if err != nil {
		return nil, nil, err
	}
	c, err := checkpoint.Load(folder, func(err error) { fmt.Fprintln(cmd.ErrOrStderr(), "sparsewire: warning:", err) })
	if err != nil {
		return nil, nil, err
	}
	if c.Settings.Shards > 1 {
		return nil, nil, fmt.Errorf("%s holds one of the %d shards of job %s: export it from its servers, with --servers", source, c.Settings.Shards, c.Job)
	}
	return c.Layout, c.Values, nil
}
