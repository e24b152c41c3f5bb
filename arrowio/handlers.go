package arrowio

import (
	"encoding/json"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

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
	values := newValueReader(in)
	command := func() ([]byte, error) { return values.guard.command(maxDocumentSize) }
	return h.service.Put(callOf(in.Context()), command, values)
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
	stream := newStream(both, both)
	command, err := stream.guard.command(maxMessageSize)
	if err != nil {
		return err
	}
	return h.service.Exchange(callOf(both.Context()), command, stream)
}
