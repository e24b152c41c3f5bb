package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const kernelRepeats = 9

// Kernels times a worker's push under whiten and follow, for a square matrix of so many
// parameters, beside a plain copy and NumPy, and weighs a real agent's memory.
// It then times whitening beside PyTorch.
func Kernels(ctx context.Context, sizes []int, python string, w io.Writer) error {
	fmt.Fprintf(w, "Medians of %d. Machine: %s.\n\n", kernelRepeats, Hardware())
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "parameters\trule\tcopy\tpush, 1 core\tper copy\tper parameter\tallocations\tpush, all cores\targpartition\tper push\tagent's peak per model")
	var pythonErr error
	for _, n := range sizes {
		if n < 1 || n > 1<<31 {
			return fmt.Errorf("--parameters must be from 1 to 2^31, got %d", n)
		}
		for _, rule := range []string{sparkjob.RuleWhiten, sparkjob.RuleFollow} {
			settings := sparkjob.DefaultSettings()
			settings.Rule = rule
			columns := int(math.Sqrt(float64(n)))
			layout := sparkjob.Layout{{Name: "w", Shape: []int{n / columns, columns}, Kind: sparkjob.Weight}}
			one, all, err := timePushes(settings, layout)
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%d\t%s\t%.1f ms\t%.1f ms\t%.2fx\t%.2f ns\t%d\t%.1f ms\t", n, rule, 1e3*one.copy, 1e3*one.push,
				one.push/one.copy, 1e9*one.push/float64(n), one.allocations, 1e3*all.push)
			numpy, err := runPythonKernels(ctx, python, settings, layout[0].Shape)
			if pythonErr = err; err != nil {
				fmt.Fprintln(out, "\t\t")
				continue
			}
			fmt.Fprintf(out, "%.0f ms\t%.1fx\t%.2fx\n", 1e3*numpy.Argpartition, numpy.Argpartition/one.push, numpy.AgentBytes/float64(4*n))
		}
	}
	if pythonErr != nil {
		fmt.Fprintf(out, "\nThe last three columns need Linux and a Python with Sparsewire, but %s failed: %v\n", python, pythonErr)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return reportWhitening(ctx, python, w)
}

type pushTimes struct {
	copy, push  float64 // seconds
	allocations uint64
}

func timePushes(settings sparkjob.Settings, layout sparkjob.Layout) (one, all pushTimes, err error) {
	n, shard := layout.Len(), settings.Split(layout)[0]
	rng, weights, staging := rand.New(rand.NewPCG(0, 0)), make([]float32, n), make([]float32, n)
	for i := range weights {
		weights[i] = float32(rng.NormFloat64())
	}
	cores := runtime.GOMAXPROCS(1)
	one, err = timePush(settings, shard, weights, staging)
	runtime.GOMAXPROCS(cores)
	if err == nil {
		all, err = timePush(settings, shard, weights, staging)
	}
	return one, all, err
}

// timePush times all that a push does before the socket: sampling, subtracting,
// whitening, selecting, quantising, coding, and turning the staging vector into a correction.
func timePush(settings sparkjob.Settings, shard sparkjob.Shard, weights, staging []float32) (pushTimes, error) {
	for i := range staging {
		staging[i] = 0.001 // so that the replica's pages are real
	}
	replica := easgd.NewReplica(settings.ExchangeRule(), shard.Blocks(), shard.View(staging))
	var copies, pushes []float64
	var allocations []uint64
	var before, after runtime.MemStats
	const warmUp = 3
	for range warmUp + kernelRepeats {
		runtime.ReadMemStats(&before)
		start := time.Now()
		copy(staging, weights)
		copied := time.Now()
		if _, err := replica.Push(easgd.PushOptions{Workers: 4, Density: settings.Pacing().Density}); err != nil {
			return pushTimes{}, err
		}
		pushed := time.Now()
		runtime.ReadMemStats(&after)
		replica.Release(1, 1)
		copies, pushes = append(copies, copied.Sub(start).Seconds()), append(pushes, pushed.Sub(copied).Seconds())
		allocations = append(allocations, after.Mallocs-before.Mallocs)
	}
	return pushTimes{median(copies[warmUp:]), median(pushes[warmUp:]), median(allocations[warmUp:])}, nil
}

func median[T float64 | uint64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

type pythonKernels struct {
	Argpartition float64 `json:"argpartition"`
	AgentBytes   float64 `json:"agent_bytes"`
}

func runPythonKernels(ctx context.Context, python string, settings sparkjob.Settings, shape []int) (result pythonKernels, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	arguments := []string{"-m", "sparsewire.bench.kernels", settings.Rule, strconv.Itoa(shape[0]), strconv.Itoa(shape[1]), fmt.Sprint(settings.Pacing().Density)}
	data, err := exec.CommandContext(ctx, python, arguments...).Output()
	if err != nil {
		return result, err
	}
	return result, json.Unmarshal(data, &result)
}
