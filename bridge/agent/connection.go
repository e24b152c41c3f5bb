package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	// connectTimeout bounds the attempts at a first connection. A wrong address
	// should fail fast, where a running job is worth waiting for.
	connectTimeout = 20 * time.Second
	firstRetry     = 50 * time.Millisecond
	longestRetry   = 2 * time.Second
)

// inboxLen bounds the replies that wait while the caller holds the staging vector.
// Beyond it the server waits, and later sends all that was missed as one.
const inboxLen = 4

// packet is a reply, or the error that ended the stream.
type packet struct {
	reply  sparkjob.Reply
	update easgd.Update
	err    error
	lost   bool // the stream had worked, and a new one may
}

// connection is one exchange stream on its own socket. Every failure, of sending
// too, arrives as the last packet in its inbox.
type connection struct {
	inbox  chan packet
	stream *arrowio.Stream // set before the first packet
	cancel context.CancelFunc
	done   chan struct{}
	heard  bool
}

// open returns at once. If the server is unavailable, it keeps trying for so long.
func open(ctx context.Context, ticket Ticket, hello sparkjob.Hello, limit int, patience time.Duration) *connection {
	ctx, cancel := context.WithCancel(ctx)
	c := &connection{inbox: make(chan packet, inboxLen), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		var end packet
		err := retry(ctx, patience, func() error {
			err := c.receive(ctx, ticket, hello, limit)
			if errors.Is(err, io.EOF) {
				err = arrowio.Errorf(arrowio.Unavailable, "the server ended the stream")
			}
			if end.lost = c.heard && arrowio.Is(err, arrowio.Unavailable); end.lost {
				return nil
			}
			return err
		})
		end.err = err
		c.deliver(ctx, end)
	}()
	return c
}

// retry calls f again, ever less often, while the server is unavailable and patience lasts.
func retry(ctx context.Context, patience time.Duration, f func() error) error {
	deadline := time.Now().Add(patience)
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		err := f()
		if !arrowio.Is(err, arrowio.Unavailable) || time.Now().Add(pause).After(deadline) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}

func (c *connection) receive(ctx context.Context, ticket Ticket, hello sparkjob.Hello, limit int) error {
	client, err := ticket.dial(hello.Shard)
	if err != nil {
		return err
	}
	defer client.Close()
	if c.stream, err = client.Exchange(ctx, hello); err != nil {
		return err
	}
	for {
		var p packet
		if p.update, err = c.stream.Receive(&p.reply, limit); err != nil {
			return err
		}
		c.heard = true
		c.deliver(ctx, p)
	}
}

func (c *connection) deliver(ctx context.Context, p packet) {
	select {
	case c.inbox <- p:
	case <-ctx.Done():
	}
}

// send ignores errors: gRPC ends the stream on one, and the receiver learns why.
func (c *connection) send(header sparkjob.Push, update easgd.Update) {
	_ = c.stream.Send(header, update)
}

func (c *connection) close() {
	if c != nil {
		c.cancel()
		<-c.done
	}
}
