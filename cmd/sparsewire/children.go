package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/internal/control"
	"github.com/sparsewire/sparsewire/internal/lifeline"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/internal/tools/bench/trainer"
)

// This file holds the hidden commands, which only Sparsewire itself starts.

func newAgent() *cobra.Command {
	var parent, stagingFD, version int
	cmd := &cobra.Command{
		Use:    "agent",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if version != control.Version {
				return fmt.Errorf("the Python package speaks version %d of the agent's messages, and this binary %d: build both from one release", version, control.Version)
			}
			collectPromptly(cmd.Context())
			signal.Ignore(syscall.SIGPIPE) // a dead owner must not keep the agent from cleaning up
			ctx, cancel := lifeline.WithParent(cmd.Context(), parent)
			defer cancel()
			var staging *os.File
			if stagingFD >= 0 {
				staging = os.NewFile(uintptr(stagingFD), "staging")
			}
			return control.Run(ctx, os.Stdin, os.Stdout, staging)
		},
	}
	cmd.Flags().IntVar(&parent, "parent", os.Getppid(), "exit when this process is no longer the parent")
	cmd.Flags().IntVar(&version, "messages", control.Version, "the version of the messages that the parent speaks")
	cmd.Flags().IntVar(&stagingFD, "staging", -1, "inherited descriptor of the staging file")
	return cmd
}

func newPrivateServer() *cobra.Command {
	return &cobra.Command{
		Use:    private.Command,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectPromptly(cmd.Context())
			return private.Serve(cmd.Context(), os.Stdin, os.Stdout, int64(availableMemory()/4*3))
		},
	}
}

func newBenchTrainer() *cobra.Command {
	return &cobra.Command{
		Use:    trainer.Command,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := lifeline.WithParent(cmd.Context(), os.Getppid())
			defer cancel()
			return trainer.Serve(ctx, os.Stdin, os.NewFile(3, "answers"))
		},
	}
}
