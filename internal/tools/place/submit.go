package place

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sparsewire/sparsewire/internal/history"
	"github.com/sparsewire/sparsewire/internal/terminal"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
	"github.com/sparsewire/sparsewire/sparkjob/submit"
)

// Apply plans a job that is about to be submitted, and adds the settings that keep it to its
// hosts. Each executor counts as a worker. It says on log what it has decided.
func Apply(ctx context.Context, r *submit.Request, log io.Writer) error {
	master := r.Get("spark.master")
	if master != "yarn" && !strings.HasPrefix(master, "k8s:") {
		return fmt.Errorf("--place needs --master yarn or k8s://..., the managers that take constraints, got %q", master)
	}
	if master != "yarn" && r.Get(PodTemplateFile) != "" {
		return fmt.Errorf("--place would replace your %s: merge into it what `sparsewire place plan` prints", PodTemplateFile)
	}
	job := placement.Job{Name: r.Name(), Signature: placement.Signature{Model: r.Name()}}
	job.Workers, job.Slots, job.Memory = r.Executors()
	if job.Workers == 0 {
		return errors.New("--place needs --num-executors, or spark.dynamicAllocation.maxExecutors")
	}
	barred := strings.Split(strings.ReplaceAll(r.Get(ExcludeNodes), " ", ""), ",")
	plan, err := MakePlan(ctx, Question{Hosts: r.Place, History: history.Location(), Jobs: []Request{{Job: job}}, Barred: barred})
	if err != nil {
		return fmt.Errorf("--place: %w", err)
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(log, "sparsewire:", terminal.Plain(note))
	}
	planned := plan.Jobs[len(plan.Jobs)-1]
	if planned.Constraints == nil {
		fmt.Fprintln(log, "sparsewire: the hosts have no room now, so the job is queued without constraints")
		return nil
	}
	fmt.Fprintf(log, "sparsewire: placing executors: %s (predicted slowdown: %s)\n", Tally(planned.Workers), figure("%.2fx", planned.Slowdown))
	if master == "yarn" {
		r.Set(ExcludeNodes, strings.Trim(r.Get(ExcludeNodes)+","+planned.Excluded, ","))
		return nil
	}
	// spark-submit reads the file after this process has become it, so nobody is left to remove a temporary one.
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	path := filepath.Join(cache, "sparsewire", fmt.Sprintf("pod-%.8x.yaml", sha256.Sum256([]byte(planned.PodTemplate))))
	r.Set(PodTemplateFile, path)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(planned.PodTemplate), 0o600))
}
