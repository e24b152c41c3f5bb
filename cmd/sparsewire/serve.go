package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/bridge/server"
)

func newServe() *cobra.Command {
	var listen string
	var insecure bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a standing parameter server",
		Long: "Run a standing parameter server, which holds one shard of each job that names it in servers.\n" +
			"It and its clients read their shared secret from " + agent.TokenVariable + ".",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token := os.Getenv(agent.TokenVariable)
			if token == "" {
				return fmt.Errorf("set %s to a secret that the server and its clients share", agent.TokenVariable)
			}
			address, err := net.ResolveTCPAddr("tcp", listen)
			if err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			if !address.IP.IsLoopback() && !insecure {
				return fmt.Errorf("%s is not a loopback address, and tokens and weights would travel in clear text: pass --insecure to allow that", listen)
			}
			listener, err := net.ListenTCP("tcp", address)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "listening on", listener.Addr())
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return server.Serve(cmd.Context(), listener, server.Config{Token: token, Log: log})
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:7470", "`HOST:PORT` to listen on; port 0 takes a free one")
	cmd.Flags().BoolVar(&insecure, "insecure", false, "allow clear text beyond loopback")
	return cmd
}
