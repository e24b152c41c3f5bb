package agent

import (
	"context"
	"errors"
	"io"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// inboxLen bounds the replies that wait while the caller holds the staging vector.
// Beyond it the server waits, and later sends all that was missed as one.
const inboxLen = 4

// packet is a reply, or the error that ended the stream.
type packet struct {
	reply  sparkjob.Reply
	update easgd.Update
	err    error
}

// connection is one exchange stream on its own socket. Every failure, of sending
// too, arrives as the last packet in its inbox.
type connection struct {
	inbox  chan packet
	stream *arrowio.Stream // set before the first packet
	cancel context.CancelFunc
	done   chan struct{}
}

func open(ctx context.Context, ticket Ticket, hello sparkjob.Hello, limit int) *connection {
	ctx, cancel := context.WithCancel(ctx)
	c := &connection{inbox: make(chan packet, inboxLen), cancel: cancel, done: make(chan struct{})}
	if hello.Resume != nil {
		hello.Resume = new(*hello.Resume)
	}
	go func() {
		defer close(c.done)
		err := c.receive(ctx, ticket, hello, limit)
		if errors.Is(err, io.EOF) {
			err = arrowio.Errorf(arrowio.Unavailable, "the server ended the stream")
		}
		c.deliver(ctx, packet{err: err})
	}()
	return c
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
