package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	"github.com/pbnjay/memory"
)

// collectPromptly keeps garbage to 4% of the heap, or 4 MB if that is more. The heap
// is mostly models, which have no pointers and so cost nothing to mark, and by default
// Go would let as much garbage again gather beside them. GOGC overrides this.
func collectPromptly(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(25)
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for tick, percent := time.Tick(100*time.Millisecond), 0; ; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
			metrics.Read(live)
			if want := int(min(100, max(4, 100*(4<<20)/(live[0].Value.Uint64()+1)))); want != percent {
				percent = want
				debug.SetGCPercent(percent)
			}
		}
	}()
}

// availableMemory is the machine's, or its container's if that is less.
func availableMemory() uint64 {
	total := memory.TotalMemory()
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path)
		if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return total
}
