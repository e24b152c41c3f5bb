package netlab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// offloadHeader is the length of the virtio_net_hdr before each frame. It carries
	// the checksums and the segmentation that the sender left to its network card.
	offloadHeader  = 10
	ethernetHeader = 14
	largestFrame   = 128 << 10
	socketBuffer   = 32 << 20
	// mostHeld bounds the frames on their way to one host, and mostHeldBytes their size.
	mostHeld      = 1 << 16
	mostHeldBytes = 256 << 20
)

// relay is an Ethernet switch that holds each IP packet for a while. It stands in
// for the kernel's netem, which many kernels lack. Frames are read from the switch's
// end of one link and written to that of another, so both links' rates still bind.
type relay struct {
	oneWay  time.Duration
	dropped atomic.Int64
	mu      sync.RWMutex
	ports   map[[6]byte]*relayPort // by their hosts' addresses
}

type relayPort struct {
	socket    *os.File
	held      chan heldFrame // in the order in which they are due
	heldBytes atomic.Int64
}

type heldFrame struct {
	due  time.Time
	data []byte
}

// connect starts to relay for the host that is behind an interface.
func (r *relay) connect(index int, host net.HardwareAddr) error {
	socket, err := openPacketSocket(index)
	if err != nil {
		return fmt.Errorf("a delay needs packet sockets, on Linux 4.20 or later: %w", err)
	}
	p := &relayPort{socket: socket, held: make(chan heldFrame, mostHeld)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ports[[6]byte(host)] = p
	go r.receive(p)
	go p.deliver()
	return nil
}

func (r *relay) disconnect(host net.HardwareAddr) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.ports[[6]byte(host)]
	delete(r.ports, [6]byte(host))
	close(p.held)
	return p.socket.Close()
}

func openPacketSocket(index int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	for forced, capped := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) != nil { // only root may
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, socketBuffer))
		}
	}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: index}))
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "switch port"), nil
}

// receive passes on what a host sends, until its port is disconnected.
func (r *relay) receive(from *relayPort) {
	buffer := make([]byte, largestFrame)
	for {
		n, err := from.socket.Read(buffer)
		if err != nil {
			return
		}
		if n >= offloadHeader+ethernetHeader {
			r.forward(from, buffer[:n])
		}
	}
}

func (r *relay) forward(from *relayPort, data []byte) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	header := data[offloadHeader:]
	switch binary.BigEndian.Uint16(header[12:]) {
	case unix.ETH_P_ARP: // at once: far hosts ask their own routers, not each other
		for _, to := range r.ports {
			if to != from {
				_, _ = to.socket.Write(data)
			}
		}
	case unix.ETH_P_IP:
		if to := r.ports[[6]byte(header)]; to != nil && !to.hold(heldFrame{time.Now().Add(r.oneWay), bytes.Clone(data)}) {
			r.dropped.Add(1)
		}
	}
}

func (p *relayPort) hold(frame heldFrame) bool {
	if p.heldBytes.Load() > mostHeldBytes {
		return false
	}
	select {
	case p.held <- frame:
		p.heldBytes.Add(int64(len(frame.data)))
		return true
	default:
		return false
	}
}

func (p *relayPort) deliver() {
	for frame := range p.held {
		time.Sleep(time.Until(frame.due))
		_, _ = p.socket.Write(frame.data) // a link whose queue is full drops it, as it does without a delay
		p.heldBytes.Add(-int64(len(frame.data)))
	}
}

// drops returns how many frames the relay has had no room for.
func (r *relay) drops() (int64, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, p := range r.ports {
		raw, err := p.socket.SyscallConn()
		if err != nil {
			return 0, err
		}
		var since *unix.TpacketStats // reading resets them
		closed := raw.Control(func(fd uintptr) {
			since, err = unix.GetsockoptTpacketStats(int(fd), unix.SOL_PACKET, unix.PACKET_STATISTICS)
		})
		if err := errors.Join(closed, err); err != nil {
			return 0, err
		}
		r.dropped.Add(int64(since.Drops))
	}
	return r.dropped.Load(), nil
}
