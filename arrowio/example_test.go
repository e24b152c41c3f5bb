package arrowio_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
)

// greeter serves one action.
type greeter struct{ arrowio.Service }

func (greeter) Authenticate(token string) error {
	if token != "secret" {
		return arrowio.Errorf(arrowio.Unauthenticated, "wrong token")
	}
	return nil
}

func (greeter) Act(_ arrowio.Call, action string, body []byte) (any, error) {
	return action + " " + string(body), nil
}

func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := arrowio.NewServer(greeter{}, nil, slog.Default())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, token := range []string{"secret", "guess"} {
		client, err := arrowio.Dial(listener.Addr().String(), token, nil)
		if err != nil {
			panic(err)
		}
		var result string
		err = client.Act(ctx, "hello", 42, &result)
		fmt.Printf("%q %v\n", result, err)
		client.Close()
	}
	// Output:
	// "hello 42" <nil>
	// "" wrong token
}
