package agent_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/bridge/server"
	"github.com/sparsewire/sparsewire/sparkjob"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() {
		check(server.Serve(ctx, listener, server.Config{Token: "secret", Log: slog.New(slog.DiscardHandler)}))
	}()

	cluster := agent.Cluster{Servers: []string{listener.Addr().String()}, Token: "secret"}
	layout := sparkjob.Layout{{Name: "w", Shape: []int{2}, Kind: sparkjob.Weight}}
	values := []float32{0, 0}
	job, err := agent.Create(ctx, cluster, sparkjob.DefaultSettings(), layout, values)
	check(err)

	weights := []float32{0, 0}
	loop, err := agent.NewLoop(ctx, job.Ticket(), layout, weights, agent.Options{})
	check(err)
	defer loop.Close()
	for range 100 {
		weights[0]++ // a step of training
		check(loop.Step(sparkjob.Report{Steps: 1}))
	}
	check(loop.Do(agent.Leave, sparkjob.Report{}))

	check(job.Pull(ctx, layout, values, false))
	fmt.Println(values)
	// Output: [100 0]
}
