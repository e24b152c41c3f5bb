package arrowio

import (
	"cmp"
	"os"
)

// HostVariable is the environment variable that replaces this host's name.
const HostVariable = "SPARSEWIRE_HOST"

// Hostname returns the name that this end gives its peers: in a YARN container, its node's.
func Hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(os.Getenv(HostVariable), os.Getenv("NM_HOST"), name)
}
