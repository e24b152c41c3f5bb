package arrowio

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Kind classifies an error that crosses the wire.
type Kind codes.Code

// The kinds of error. Each is the gRPC status code of the same meaning.
const (
	Invalid         = Kind(codes.InvalidArgument)
	Unauthenticated = Kind(codes.Unauthenticated)
	Denied          = Kind(codes.PermissionDenied)
	NotFound        = Kind(codes.NotFound)
	Exists          = Kind(codes.AlreadyExists)      // another job has the name, or a newer worker the rank
	Mismatch        = Kind(codes.FailedPrecondition) // another layout, shard or protocol version
	Aborted         = Kind(codes.Aborted)            // the job has ended
	TooLarge        = Kind(codes.ResourceExhausted)
	Timeout         = Kind(codes.DeadlineExceeded)
	Unavailable     = Kind(codes.Unavailable) // the only kind worth retrying
)

type wireError struct {
	kind    Kind
	message string
}

func (e *wireError) Error() string { return e.message }

func (e *wireError) GRPCStatus() *status.Status { return status.New(codes.Code(e.kind), e.message) }

// Errorf returns an error whose kind and message reach the peer.
func Errorf(kind Kind, format string, args ...any) error {
	return &wireError{kind, fmt.Sprintf(format, args...)}
}

// Is reports whether err is of a kind.
func Is(err error, kind Kind) bool {
	e, ok := errors.AsType[*wireError](err)
	return ok && e.kind == kind
}

// fromStatus strips gRPC's and Arrow's wording from an error.
func fromStatus(err error) error {
	if errors.Is(err, io.EOF) {
		return io.EOF
	}
	var e interface{ GRPCStatus() *status.Status }
	if !errors.As(err, &e) {
		return err
	}
	// gRPC itself refuses a message that is too large, at either end, and gives the sizes only in words.
	var size, limit int
	if n, _ := fmt.Sscanf(e.GRPCStatus().Message(), "grpc: received message larger than max (%d vs. %d)", &size, &limit); n == 2 {
		return tooLarge(size, limit)
	}
	return &wireError{Kind(e.GRPCStatus().Code()), e.GRPCStatus().Message()}
}

func tooLarge(size, limit int) error {
	return Errorf(TooLarge, "a message of %d bytes is over Sparsewire's limit of %d MiB", size, limit>>20)
}
