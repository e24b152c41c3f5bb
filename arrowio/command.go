package arrowio

import (
	"encoding/json"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
)

// A stream opens with a JSON command, in the descriptor of its first message. That of a DoPut lists a model's
// tensors and history, so it may take several messages: the descriptor of each but the last has the path morePath.
const (
	morePath       = "more"
	commandPartLen = 1 << 20
	// commandTimeout is how long a caller may take over each of those messages.
	commandTimeout = 30 * time.Second
)

func sendCommand(out sender, command any) error {
	data, err := json.Marshal(command)
	if err != nil {
		return err
	}
	if len(data) > maxDocumentSize {
		return tooLarge(len(data), maxDocumentSize)
	}
	for ; err == nil && len(data) > 0; data = data[min(len(data), commandPartLen):] {
		part := &flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: data}
		if len(data) > commandPartLen {
			part.Cmd, part.Path = data[:commandPartLen], []string{morePath}
		}
		err = out.Send(&flight.FlightData{FlightDescriptor: part})
	}
	return err
}

// command reads one of at most limit bytes. Its last message may also begin the stream's data.
func (g *guard) command(limit int) (data []byte, err error) {
	for more := true; more; {
		if g.first, err = receiveSoon(g.in); err != nil {
			return nil, err
		}
		part := g.first.GetFlightDescriptor()
		if len(part.GetCmd()) == 0 {
			return nil, Errorf(Invalid, "the first message needs a descriptor with a JSON command")
		}
		if size := len(data) + len(part.Cmd); size > limit {
			return nil, tooLarge(size, limit)
		}
		data, more = append(data, part.Cmd...), len(part.Path) == 1 && part.Path[0] == morePath
	}
	return data, nil
}

func receiveSoon(in receiver) (*flight.FlightData, error) {
	var message *flight.FlightData
	done := make(chan error, 1)
	go func() { // ends with the call, at the latest
		var err error
		message, err = in.Recv()
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-time.After(commandTimeout):
		return nil, Errorf(Invalid, "no command within %v", commandTimeout)
	}
}
