// Package bridgetest tests the agent and the server against each other, over real
// sockets. Neither may import the other, so their joint tests live here.
package bridgetest
