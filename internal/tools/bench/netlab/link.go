// Package netlab gives each process of the benchmark a host of its own: a network
// namespace, joined to one switch by a link of limited speed. The kernel does the
// shaping, so it binds programs that we did not write, and counts their bytes too.
// A delay is added to each packet by the switch, which then runs in this process.
//
// The whole lab lives in a new namespace and reaches nothing else. It needs Linux,
// and either root or unprivileged user namespaces.
package netlab

import (
	"fmt"
	"strings"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob"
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
	// Dropped are the packets that the relay of a delay had no room for.
	Dropped int64 `json:"dropped,omitempty"`
}

// Payload returns the bytes less the 66 of headers that each packet of a TCP stream has.
func (c Counters) Payload() int64 { return c.Bytes - 66*c.Packets }

// Link describes every host's link.
type Link struct {
	// Rate is in bits a second, in each direction. 0 is no limit.
	Rate float64
	// Delay is added to the round trip between any two hosts, half in each direction.
	Delay time.Duration
}

// ParseLink reads a rate, a delay or both, such as "100mbit,20ms".
func ParseLink(text string) (link Link, err error) {
	for part := range strings.SplitSeq(strings.ToLower(text), ",") {
		rate, _ := sparkjob.ParseRate(part)
		delay, _ := time.ParseDuration(part)
		switch {
		case link.Rate == 0 && rate > 0:
			link.Rate = rate
		case link.Delay == 0 && delay >= time.Millisecond && delay <= 2*time.Second:
			link.Delay = delay
		default:
			return Link{}, fmt.Errorf("--link must be a rate from 100kbit to 100gbit, a round-trip delay from 1ms to 2s, or both, such as 100mbit,20ms, got %q", text)
		}
	}
	return link, nil
}
