// Package bridge joins the exchange's state machines to sockets, a clock and a disk: its package
// agent on a client, and server on a server. Neither may import the other, so their joint tests live here.
package bridge
