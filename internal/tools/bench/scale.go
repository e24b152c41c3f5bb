package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/internal/checkpoint"
	"github.com/sparsewire/sparsewire/internal/private"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const scaleExchanges = 4 // and the last push

// Scale measures servers under generated updates, since real training of so many
// workers would need a cluster. The servers are real processes on real sockets.
func Scale(ctx context.Context, parameters int, w io.Writer) error {
	if parameters < 10_000 || parameters > 1<<31 {
		return fmt.Errorf("--parameters must be from 10000 to 2^31, got %d", parameters)
	}
	l := newLoad(parameters)
	fmt.Fprintf(w, "Generated updates to a model of %s, at default settings. Machine: %s.\n\n", Bytes(l.bytes()), Hardware())
	one, oneErr := l.applyRate(1)
	two, twoErr := l.applyRate(2)
	if err := errors.Join(oneErr, twoErr); err != nil {
		return err
	}
	fmt.Fprintf(w, "Pushes decoded, applied and published, without sockets: %.1f/s on 1 core, %.1f/s on 2 (%.2fx).\n", one, two, two/one)

	var first float64
	for _, workers := range []int{4, 16, 64} {
		shards, peak, err := l.serve(ctx, workers, 1, nil)
		if err != nil {
			return err
		}
		each := float64(shards[0].Total()) / float64(workers)
		if first == 0 {
			first = each
		}
		fmt.Fprintf(w, "%d workers: the server's peak memory is %.2fx the model; %s a worker (%.2fx).\n", workers, peak/l.bytes(), Bytes(each), each/first)
	}

	shards, _, err := l.serve(ctx, 4, 4, nil)
	var total, most int64
	for _, shard := range shards {
		total, most = total+shard.Total(), max(most, shard.Total())
	}
	if err == nil {
		fmt.Fprintf(w, "4 shards: the busiest carries %.1f%% of the bytes.\n", 100*float64(most)/float64(total))
	}
	return err
}

// Large takes a model through its whole life on one server, and checks what comes out.
func Large(ctx context.Context, parameters int, w io.Writer) error {
	dir, err := os.MkdirTemp("", "sparsewire-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l, start := newLoad(parameters), time.Now()
	var pulled []float32
	_, peak, err := l.serve(ctx, 1, 1, func(job *agent.Job) error {
		pulled = make([]float32, parameters)
		return job.Pull(ctx, l.layout, pulled, false)
	})
	if err != nil {
		return err
	}
	var state checkpoint.State
	state.Description = sparkjob.Description{Job: "large", Settings: sparkjob.DefaultSettings(), Layout: l.layout}
	writer := checkpoint.Writer{Folder: checkpoint.Dir{Path: dir}}
	if _, err := writer.Write(state, checkpoint.InOnePart(pulled), checkpoint.Model{}); err != nil {
		return err
	}
	loaded, err := checkpoint.Load(writer.Folder, checkpoint.InMemory, func(error) {})
	if err != nil {
		return err
	}
	if !slices.Equal(loaded.Values, pulled) || slices.Max(pulled[parameters-parameters/100:]) == 0 {
		return errors.New("the checkpoint does not hold the trained centre")
	}
	export := filepath.Join(dir, "export")
	if _, err := checkpoint.Export(export, l.layout, checkpoint.Model{Values: loaded.Values}); err != nil {
		return err
	}
	info, err := os.Stat(export)
	if err == nil {
		fmt.Fprintf(w, "A model of %s started, exchanged, was checkpointed, read back and exported (%s) in %.0f s. The server's peak memory was %.2fx the model.\n",
			Bytes(l.bytes()), Bytes(float64(info.Size())), time.Since(start).Seconds(), peak/l.bytes())
	}
	return err
}

// load generates updates. Its tensors differ in size and in how far they move, as a real model's do.
type load struct {
	layout sparkjob.Layout
	noise  []float32
}

func newLoad(parameters int) load {
	l := load{noise: make([]float32, 1<<20)}
	for i, size := range []int{parameters / 2, parameters / 3, parameters / 6} {
		l.layout = append(l.layout, sparkjob.Tensor{Name: strconv.Itoa(i), Shape: []int{size / 500, 500}, Kind: sparkjob.Weight})
	}
	l.layout = append(l.layout, sparkjob.Tensor{Name: "3", Shape: []int{parameters - l.layout.Len()}, Kind: sparkjob.Weight})
	rng := rand.New(rand.NewPCG(0, 0))
	for i := range l.noise {
		l.noise[i] = float32(rng.NormFloat64())
	}
	return l
}

// settings are those that a job of so many workers gets if it names none.
func (l load) settings(workers int) sparkjob.Settings {
	settings := sparkjob.DefaultSettings()
	settings.Workers, settings.Rule, settings.Lease = workers, "", settings.Timeout
	return settings
}

func (l load) bytes() float64 { return 4 * float64(l.layout.Len()) }

func (l load) fill(x []float32, rng *rand.Rand) {
	for i, t := range l.layout {
		for part := range slices.Chunk(x[:t.Len()], len(l.noise)/2) {
			for j, v := range l.noise[rng.IntN(len(l.noise)/2):][:len(part)] {
				part[j] = v * (1 + float32(i)/2)
			}
		}
		x = x[t.Len():]
	}
}

// applyRate returns pushes a second, from four senders.
func (l load) applyRate(cores int) (float64, error) {
	const workers, rounds = 4, 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	settings := l.settings(workers).ChooseRule(l.layout)
	rule, density, shard := settings.ExchangeRule(), settings.Pacing().Density, settings.Split(l.layout)[0]
	center, err := easgd.NewCenter(rule, shard.Blocks(), make([]float32, shard.Len()))
	pushes := make([]easgd.Update, workers)
	for i := 0; i < workers && err == nil; i++ {
		staging := make([]float32, shard.Len())
		replica := easgd.NewReplica(rule, shard.Blocks(), shard.View(staging))
		l.fill(staging, rand.New(rand.NewPCG(uint64(i), 1)))
		pushes[i], err = replica.Push(easgd.PushOptions{Workers: workers, Density: density})
	}
	var seconds []float64
	for i := 0; i < rounds && err == nil; i++ {
		start := time.Now()
		var group errgroup.Group
		for rank, update := range pushes {
			group.Go(func() error {
				push, err := center.Check(update)
				if err == nil {
					center.Apply(push, easgd.Origin{Rank: rank, Workers: workers})
				}
				return err
			})
		}
		err = errors.Join(group.Wait(), center.Publish(easgd.PublishOptions{Density: density}))
		seconds = append(seconds, time.Since(start).Seconds())
	}
	if err != nil {
		return 0, err
	}
	return workers / median(seconds), nil
}

// serve runs a job to its end, and returns each shard's status and the first one's peak memory.
func (l load) serve(ctx context.Context, workers, shards int, then func(*agent.Job) error) ([]sparkjob.Status, float64, error) {
	debug.FreeOSMemory()
	servers, err := private.Launch(shards, private.Address{Host: "127.0.0.1"})
	if err != nil {
		return nil, 0, err
	}
	defer servers.Stop()
	job, err := agent.Create(ctx, servers.Cluster, l.settings(workers), l.layout, make([]float32, l.layout.Len()))
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = job.Close(ctx) }()
	group, groupCtx := errgroup.WithContext(ctx)
	for rank := range workers {
		group.Go(func() error { return l.work(groupCtx, job.Ticket(), rank) })
	}
	if err = group.Wait(); err == nil && then != nil {
		debug.FreeOSMemory()
		err = then(job)
	}
	statuses, statusErr := job.Shards(ctx, false)
	peak, peakErr := peakMemory(servers.PID(0))
	return statuses, peak, errors.Join(err, statusErr, peakErr)
}

func (l load) work(ctx context.Context, ticket agent.Ticket, rank int) error {
	staging, rng := make([]float32, l.layout.Len()), rand.New(rand.NewPCG(uint64(rank), 2))
	options := agent.Options{Rank: rank}
	options.Quorum, options.QuorumWait = ticket.Settings.Workers, 120
	w, _, err := agent.Join(ctx, ticket, l.layout, staging, options)
	if err != nil {
		return err
	}
	defer w.Close()
	period := int64(ticket.Settings.Pacing().Period)
	for i, need := range append(slices.Repeat([]agent.Need{agent.Exchange}, scaleExchanges), agent.Leave) {
		w.Ask(need, int64(i+1)*period)
		for order := (agent.Order{Exchanging: true}); order.Exchanging; {
			if order, err = w.Next(); err != nil {
				return err
			}
			if order.Copy { // it keeps no weights, so that many workers fit one machine
				l.fill(staging, rng)
				w.Copied(sparkjob.Report{Steps: period})
			}
		}
	}
	return nil
}

func peakMemory(pid int) (float64, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0, errors.New("a server's memory can be measured only on Linux")
	}
	kilobytes, err := strconv.ParseFloat(string(match[1]), 64)
	return 1024 * kilobytes, err
}
