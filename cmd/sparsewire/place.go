package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/internal/history"
	"github.com/sparsewire/sparsewire/internal/tools/place"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

const (
	hostsUsage   = "a YAML, JSON or CSV `FILE` of hosts, or the URL of YARN's ResourceManager"
	historyUsage = "the `FOLDER` of run records: a path, hdfs:// or s3://"
)

func newPlace() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "place",
		Short: "Choose hosts for jobs by what earlier runs show of their interference",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPlan(), newHistory(), newEvaluate())
	return cmd
}

func newPlan() *cobra.Command {
	var q place.Question
	var jobs, manager string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "plan",
		Short:   "Place waiting jobs, and print the Spark settings that keep them there",
		Example: "  sparsewire place plan --hosts http://rm.example.com:8088 --jobs jobs.yaml --manager yarn",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if !slices.Contains([]string{"", "yarn", "kubernetes"}, manager) {
				return fmt.Errorf("--manager must be yarn or kubernetes, got %q", manager)
			}
			if q.Jobs, err = place.ReadJobs(jobs); err != nil {
				return err
			}
			plan, err := place.MakePlan(cmd.Context(), q)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(plan)
			}
			return plan.WriteText(cmd.OutOrStdout(), manager)
		},
	}
	f := cmd.Flags()
	f.StringVar(&q.Hosts, "hosts", "", hostsUsage)
	f.StringVar(&jobs, "jobs", "", "a YAML, JSON or CSV `FILE` of waiting and running jobs")
	f.StringVar(&q.History, "history", history.Location(), historyUsage)
	f.StringVar(&q.Policy, "policy", placement.Default, "one of "+strings.Join(placement.Policies, ", "))
	f.StringVar(&manager, "manager", "", "print settings only for yarn or for kubernetes")
	f.BoolVar(&asJSON, "json", false, "print JSON instead of text")
	require(cmd, "hosts", "jobs")
	return cmd
}

func newHistory() *cobra.Command {
	var hosts, folder string
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List the run records and, with --hosts, the speed model's held-out error",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return place.WriteHistory(cmd.Context(), cmd.OutOrStdout(), hosts, folder)
		},
	}
	cmd.Flags().StringVar(&hosts, "hosts", "", hostsUsage)
	cmd.Flags().StringVar(&folder, "history", history.Location(), historyUsage)
	return cmd
}

func newEvaluate() *cobra.Command {
	var x place.Experiment
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "evaluate",
		Short: "Compare the policies on a trace, in a simulator",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			evaluation, err := place.Evaluate(cmd.Context(), x)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(evaluation)
			}
			return evaluation.WriteText(cmd.OutOrStdout())
		},
	}
	f := cmd.Flags()
	f.StringVar(&x.Speeds, "speeds", "", "measured speeds, a `FILE` in the format of Gavel's throughputs")
	f.StringVar(&x.Trace, "trace", "", "arrivals, a CSV, JSON or YAML `FILE` with job_type, steps, arrival_s and workers")
	f.StringVar(&x.Cluster, "cluster", place.Mixed, "mixed (every type of GPU), uniform (the fastest alone), or a `FILE` of hosts")
	f.IntVar(&x.Hosts, "hosts-per-type", 2, "`HOSTS` of eight GPUs in a mixed or uniform cluster")
	f.StringVar(&x.Lengths, "lengths", place.Noisy, "what policies know of each job's length: exact, noisy (off by about a factor of 2) or unknown")
	f.StringSliceVar(&x.Policies, "policies", placement.Policies, "the `POLICIES` to compare")
	f.Uint64Var(&x.Seed, "seed", 1, "chooses the speeds that the model sees and the noise in the lengths, and breaks ties")
	f.BoolVar(&asJSON, "json", false, "print JSON instead of a table")
	require(cmd, "speeds", "trace")
	return cmd
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
