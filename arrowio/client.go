package arrowio

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

// Client is a connection to one server. Commands, tickets and bodies are sent as JSON.
type Client struct {
	conn   *grpc.ClientConn
	flight flight.Client
	token  string
	meter  Meter
}

// Dial prepares a connection to host:port, in clear text if config is nil. The
// first call opens it, and fails at once with [Unavailable] if it is refused.
func Dial(address, token string, config *tls.Config) (*Client, error) {
	if len(token) > maxTokenLen {
		return nil, Errorf(TooLarge, "the token has %d bytes; the limit is %d", len(token), maxTokenLen)
	}
	c := &Client{token: token}
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	var err error
	c.conn, err = grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(c.dial),
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxDocumentSize)),
		grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	)
	if err != nil {
		return nil, err
	}
	c.flight = flight.NewClientFromConn(c.conn, nil)
	return c, nil
}

func (c *Client) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	metered := newMeteredConn(conn)
	metered.chargeTo(&c.meter)
	return metered, nil
}

// Close ends the connection and its calls.
func (c *Client) Close() { _ = c.conn.Close() } // fails only when already closed

// Meter counts the client's bytes.
func (c *Client) Meter() *Meter { return &c.meter }

func (c *Client) withHeaders(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, tokenHeader, tokenPrefix+c.token, protocolHeader, strconv.Itoa(ProtocolVersion))
}

// Act performs an action and decodes its result, unless result is nil.
func (c *Client) Act(ctx context.Context, action string, body, result any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in, err := c.flight.DoAction(c.withHeaders(ctx), &flight.Action{Type: action, Body: data})
	if err != nil {
		return fromStatus(err)
	}
	reply, err := in.Recv()
	if err = fromStatus(err); Is(err, TooLarge) {
		return fmt.Errorf("%s: %w", action, err)
	} else if err != nil || result == nil {
		return err
	}
	return Unmarshal(reply.Body, result)
}

// List returns the status of each job that the token opens, as JSON.
func (c *Client) List(ctx context.Context) (statuses []json.RawMessage, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in, err := c.flight.ListFlights(c.withHeaders(ctx), &flight.Criteria{})
	for err == nil {
		var info *flight.FlightInfo
		if info, err = in.Recv(); err == nil {
			statuses = append(statuses, info.AppMetadata)
		}
	}
	if errors.Is(err, io.EOF) {
		return statuses, nil
	}
	return nil, fromStatus(err)
}

// Put sends a command and the values in parts.
func (c *Client) Put(ctx context.Context, command any, parts [][]float32) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	both, err := c.flight.DoPut(c.withHeaders(ctx))
	if err != nil {
		return fromStatus(err)
	}
	err = sendCommand(both, command)
	values := newValueWriter(both)
	for i := 0; err == nil && i < len(parts); i++ {
		err = values.Write(parts[i])
	}
	if err == nil {
		err = both.CloseSend()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fromStatus(err)
	}
	if _, err := both.Recv(); !errors.Is(err, io.EOF) {
		return fromStatus(err)
	}
	return nil
}

// Get reads the values that a ticket names into parts.
func (c *Client) Get(ctx context.Context, ticket any, parts [][]float32) error {
	data, err := json.Marshal(ticket)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in, err := c.flight.DoGet(c.withHeaders(ctx), &flight.Ticket{Ticket: data})
	if err != nil {
		return fromStatus(err)
	}
	return newValueReader(in).ReadAll(parts...)
}

// Exchange opens a stream with a command. It lasts until ctx or the client ends.
func (c *Client) Exchange(ctx context.Context, command any) (*Stream, error) {
	both, err := c.flight.DoExchange(c.withHeaders(ctx))
	if err != nil {
		return nil, fromStatus(err)
	}
	if err := sendCommand(both, command); err != nil && !errors.Is(err, io.EOF) {
		return nil, fromStatus(err)
	}
	return newStream(both, both), nil
}
