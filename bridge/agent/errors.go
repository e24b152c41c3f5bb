package agent

import (
	"errors"
	"fmt"
	"os"

	"github.com/sparsewire/sparsewire/arrowio"
)

// ErrUnreachable marks a failure of the network or of a server's process, as
// opposed to a refusal. Another attempt, perhaps from another host, may succeed.
var ErrUnreachable = errors.New("cannot reach the server")

// Transient reports whether an error ended only one worker's attempt, and leaves
// the job sound: the worker could not reach a server, or was fenced.
func Transient(err error) bool {
	return errors.Is(err, ErrUnreachable) || arrowio.Is(err, arrowio.Exists)
}

// describeFailure names both ends of a connection that failed.
func describeFailure(server string, err error) error {
	if errors.Is(err, ErrUnreachable) || !arrowio.Is(err, arrowio.Unavailable) && !arrowio.Is(err, arrowio.Timeout) {
		return err
	}
	host, _ := os.Hostname()
	return fmt.Errorf("%w at %s from host %s: %w", ErrUnreachable, server, host, err)
}
