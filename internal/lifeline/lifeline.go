// Package lifeline ties a process's life to its parent's.
//
// A parent that is killed cannot tell its children. The usual sign is end-of-file
// on a pipe from it, but a process that it forked may hold that pipe open. The
// kernel's parent-death signal is no better: it fires when the starting thread
// ends. So a child also watches for a change of parent.
package lifeline

import (
	"context"
	"os"
	"time"
)

const interval = 200 * time.Millisecond

// WithParent returns a context that ends when process pid is no longer the parent.
func WithParent(ctx context.Context, pid int) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for tick := time.Tick(interval); os.Getppid() == pid; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}
