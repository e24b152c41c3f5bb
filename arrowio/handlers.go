package arrowio

import (
	"encoding/json"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// firstMessageTimeout is how long a caller may take to say what it wants.
const firstMessageTimeout = 30 * time.Second

// handlers translates Flight's calls for a Service.
type handlers struct {
	flight.BaseFlightServer
	service Service
}

func (h *handlers) ListFlights(_ *flight.Criteria, out flight.FlightService_ListFlightsServer) error {
	listings, err := h.service.List(callOf(out.Context()))
	if err != nil {
		return err
	}
	for _, l := range listings {
		ticket, err := json.Marshal(l.Ticket)
		if err != nil {
			return err
		}
		status, err := json.Marshal(l.Status)
		if err != nil {
			return err
		}
		err = out.Send(&flight.FlightInfo{
			Schema:           flight.SerializeSchema(valuesSchema, memory.DefaultAllocator),
			FlightDescriptor: &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{l.Name}},
			Endpoint:         []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: ticket}}},
			TotalRecords:     int64(l.Values),
			TotalBytes:       4 * int64(l.Values),
			AppMetadata:      status,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *handlers) DoGet(ticket *flight.Ticket, out flight.FlightService_DoGetServer) error {
	values := newValueWriter(out)
	if err := h.service.Get(callOf(out.Context()), ticket.Ticket, values); err != nil {
		return err
	}
	return values.writer.Close() // sends the schema if no value did
}

func (h *handlers) DoPut(in flight.FlightService_DoPutServer) error {
	first, err := firstMessage(in)
	if err != nil {
		return err
	}
	values := newValueReader(in)
	values.guard.first = first
	return h.service.Put(callOf(in.Context()), first.FlightDescriptor.Cmd, values)
}

func (h *handlers) DoAction(action *flight.Action, out flight.FlightService_DoActionServer) error {
	result, err := h.service.Act(callOf(out.Context()), action.Type, action.Body)
	if err != nil {
		return err
	}
	body, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return out.Send(&flight.Result{Body: body})
}

func (h *handlers) DoExchange(both flight.FlightService_DoExchangeServer) error {
	first, err := firstMessage(both)
	if err != nil {
		return err
	}
	stream := newStream(both, both)
	stream.guard.first = first
	return h.service.Exchange(callOf(both.Context()), first.FlightDescriptor.Cmd, stream)
}

// firstMessage returns the message that opens a stream, which must hold a command.
func firstMessage(in receiver) (*flight.FlightData, error) {
	var first *flight.FlightData
	done := make(chan error, 1)
	go func() { // ends with the call, at the latest
		var err error
		first, err = in.Recv()
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, err
		}
	case <-time.After(firstMessageTimeout):
		return nil, Errorf(Invalid, "no first message within %v", firstMessageTimeout)
	}
	if len(first.GetFlightDescriptor().GetCmd()) == 0 {
		return nil, Errorf(Invalid, "the first message needs a descriptor with a JSON command")
	}
	return first, nil
}
