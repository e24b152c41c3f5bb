package netlab

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// The clock is the test's own, and files stand in for the ports' sockets.
func TestTheRelayHoldsEachPacketForTheDelayAndGivesItToItsHostAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &relay{oneWay: 10 * time.Millisecond, ports: map[[6]byte]*relayPort{}}
		var paths []string
		for host := range byte(3) {
			paths = append(paths, filepath.Join(t.TempDir(), "port"))
			file, err := os.Create(paths[host])
			if err != nil {
				t.Fatal(err)
			}
			p := &relayPort{socket: file, held: make(chan heldFrame, 2)}
			r.ports[[6]byte{host}] = p
			go p.deliver()
			defer func() { _ = r.disconnect([]byte{host, 0, 0, 0, 0, 0}) }()
		}
		const size = offloadHeader + ethernetHeader
		send := func(protocol uint16) {
			frame := make([]byte, size)
			frame[offloadHeader] = 1
			binary.BigEndian.PutUint16(frame[size-2:], protocol)
			r.forward(r.ports[[6]byte{0}], frame)
			synctest.Wait()
		}
		after := func(wait time.Duration, want ...int) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			var got []int
			for _, path := range paths {
				data, _ := os.ReadFile(path)
				got = append(got, len(data)/size)
			}
			if !slices.Equal(got, want) {
				t.Errorf("the hosts have %v frames, want %v", got, want)
			}
		}
		send(unix.ETH_P_IP)
		after(4*time.Millisecond, 0, 0, 0)
		for range 3 { // the last finds no room
			send(unix.ETH_P_IP)
		}
		after(5*time.Millisecond, 0, 0, 0)
		after(time.Millisecond, 0, 1, 0)
		after(4*time.Millisecond, 0, 3, 0)
		send(unix.ETH_P_ARP)
		after(0, 0, 4, 1)
		if dropped := r.dropped.Load(); dropped != 1 {
			t.Errorf("%d frames were counted as dropped, want 1", dropped)
		}
	})
}
