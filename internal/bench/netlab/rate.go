// Package netlab gives each process of the benchmark a host of its own: a network
// namespace, joined to one switch by a link of limited speed. The kernel does the
// shaping, so it binds programs that we did not write, and counts their bytes too.
//
// The whole lab lives in a new namespace and reaches nothing else. It needs Linux,
// and either root or unprivileged user namespaces.
package netlab

import (
	"fmt"
	"strconv"
	"strings"
)

// ServerHost is the address of the process that builds the lab, and of its servers.
const ServerHost = "198.18.0.1"

// Interface is the name of each other host's network interface.
const Interface = "eth0"

// Counters are what all hosts have sent, as the kernel counts it.
type Counters struct {
	// Bytes include the Ethernet, IP and TCP headers.
	Bytes   int64 `json:"bytes"`
	Packets int64 `json:"packets"`
}

// Payload returns the bytes less the 66 of headers that each packet of a TCP stream has.
func (c Counters) Payload() int64 { return c.Bytes - 66*c.Packets }

// ParseRate returns the bits per second in a rate such as "100mbit".
func ParseRate(text string) (float64, error) {
	for unit, scale := range map[string]float64{"kbit": 1e3, "mbit": 1e6, "gbit": 1e9} {
		if number, ok := strings.CutSuffix(strings.ToLower(text), unit); ok {
			if x, err := strconv.ParseFloat(number, 64); err == nil && x*scale >= 1e5 && x*scale <= 1e11 {
				return x * scale, nil
			}
		}
	}
	return 0, fmt.Errorf("--link must be a rate from 100kbit to 100gbit, such as 100mbit, got %q", text)
}
