// Sparsewire is the parameter server, the agent and the command line, in one binary.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// version is also the Python package's; its build reads this line.
const version = "0.1.0"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRoot().ExecuteContext(ctx)
	stop()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Unwrapped, it is a rerun's, which has said why.
		os.Exit(max(1, exit.ExitCode()))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sparsewire:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "sparsewire",
		Short:         "Train neural networks on Spark with a hundredth of the traffic",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("sparsewire {{.Version}}\n")
	root.AddCommand(newServe(), newStatus(), newExport(), newSubmit(), newBench(), newPlace(), newAgent(), newPrivateServer(), newBenchTrainer())
	return root
}
