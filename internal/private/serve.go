package private

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/server"
)

// Serve is the life of a private server's process, which must exit when it returns.
// It shares so many bytes, for the rows of keyed tables, with the servers that were launched with it.
func Serve(ctx context.Context, stdin io.Reader, stdout io.Writer, rowMemory int64) error {
	var o order
	if err := json.NewDecoder(stdin).Decode(&o); err != nil {
		return err
	}
	config, err := arrowio.ServerTLS(o.Certificate, o.Key)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, o.Address)
	if err != nil {
		return json.NewEncoder(stdout).Encode(answer{Error: err.Error()})
	}
	if err := json.NewEncoder(stdout).Encode(answer{Port: listener.Addr().(*net.TCPAddr).Port}); err != nil {
		return err
	}

	// Standard error is the user's terminal or notebook, so only trouble is logged.
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	served, orphaned := make(chan error, 1), make(chan struct{})
	go func() {
		served <- server.Serve(ctx, listener, server.Config{
			Token: o.Token, TLS: config, StateDir: o.StateDir, Scratch: true, RowMemory: rowMemory / int64(max(1, o.Together)), Log: log,
		})
	}()
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		close(orphaned)
	}()
	select {
	case err := <-served:
		return err
	case <-orphaned:
		// There is nothing worth saving or waiting for, and the server's failure at losing its folder is no news.
		_ = os.RemoveAll(o.StateDir)
		return nil
	}
}

func listen(ctx context.Context, a Address) (l net.Listener, err error) {
	host := cmp.Or(a.Bind, a.Host)
	for port := a.Ports[0]; port <= a.Ports[1]; port++ {
		if l, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("%w; set host or port to an address of this machine that is free", err)
}
