package server_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/bridge/server"
	"github.com/sparsewire/sparsewire/sparkjob"
)

func ExampleServe() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go func() { _ = server.Serve(ctx, listener, server.Config{Token: "secret"}) }()

	client, err := arrowio.Dial(listener.Addr().String(), "secret", nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	fmt.Println(client.Act(ctx, sparkjob.ActionStatus, sparkjob.Request{Job: "mnist"}, nil))
	// Output: there is no job "mnist" for this token
}
