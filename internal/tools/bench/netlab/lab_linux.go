package netlab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

const insideVariable = "SPARSEWIRE_BENCH_LAB"

// Inside reports whether [Rerun] started this process.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Rerun runs this program again, with the same arguments, in a new network namespace.
func Rerun(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 30*time.Second
	cmd.SysProcAttr = isolation()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("--link needs root or unprivileged user namespaces: %w", err)
	}
	return cmd.Wait()
}

// isolation starts a process in a new network namespace that it may change.
func isolation() *syscall.SysProcAttr {
	if os.Geteuid() == 0 {
		return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGTERM,
	}
}

// Lab is a switch and the links to it.
type Lab struct {
	bytesPerSecond uint64
	bridge         *netlink.Bridge // the switch, without a delay
	relay          *relay          // the switch, with one
	hosts          map[int]*Host
}

// Host is a namespace with a link. It outlasts its process, as a machine does.
type Host struct {
	number    int
	namespace netns.NsHandle
	port      *netlink.Veth
}

// hardwareAddress goes with the IP address, so that a host which takes over the one has the other too.
func (h *Host) hardwareAddress() net.HardwareAddr {
	return net.HardwareAddr{2, 0, 198, 18, byte(h.number >> 8), byte(h.number)}
}

// New builds the switch, and attaches this process to it as [ServerHost].
func New(each Link) (*Lab, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return nil, fmt.Errorf("refusing to change a network that is in use: unset %s", insideVariable)
		}
	}
	l := &Lab{bytesPerSecond: uint64(each.Rate / 8), hosts: map[int]*Host{}}
	if each.Delay > 0 {
		l.relay = &relay{oneWay: each.Delay / 2, ports: map[[6]byte]*relayPort{}}
	} else {
		l.bridge = &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "switch", Flags: net.FlagUp}}
		if err := netlink.LinkAdd(l.bridge); err != nil {
			return nil, fmt.Errorf("cannot create a bridge: %w", err)
		}
		// The bridge is in the servers' namespace. If it answered for their address, packets would go round their link.
		if err := netlink.LinkSetARPOff(l.bridge); err != nil {
			return nil, err
		}
	}
	_, err = l.Attach(os.Getpid())
	return l, err
}

// Isolate makes cmd start without a network, until [Lab.Attach].
func (l *Lab) Isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
}

// Attach links a process's namespace to the switch, and gives it the first free address.
func (l *Lab) Attach(pid int) (*Host, error) {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return nil, err
	}
	number := 1
	for l.hosts[number] != nil {
		number++
	}
	h := &Host{number: number, namespace: namespace}
	if err := l.connect(h); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	l.hosts[number] = h
	return h, nil
}

func (l *Lab) connect(h *Host) error {
	inside, err := netlink.NewHandleAt(h.namespace, syscall.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()

	h.port = &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: Interface, PeerHardwareAddr: h.hardwareAddress(), PeerNamespace: netlink.NsFd(h.namespace), PeerTxQLen: -1}
	h.port.Name = fmt.Sprint("port", h.number)
	if l.bridge != nil {
		h.port.MasterIndex = l.bridge.Index
	}
	if err := netlink.LinkAdd(h.port); err != nil {
		return fmt.Errorf("cannot create a veth pair: %w", err)
	}
	far, farErr := inside.LinkByName(Interface)
	loopback, loopbackErr := inside.LinkByName("lo")
	if err := errors.Join(farErr, loopbackErr); err != nil {
		return err
	}
	address := &net.IPNet{IP: net.IPv4(198, 18, byte(h.number>>8), byte(h.number)), Mask: net.CIDRMask(16, 32)}
	err = errors.Join(l.shape(new(netlink.Handle), h.port), l.shape(inside, far),
		inside.AddrAdd(far, &netlink.Addr{IPNet: address}), inside.LinkSetUp(loopback))
	if err != nil || l.relay == nil {
		return err
	}
	// Like the bridge, a port must not answer for the servers' address.
	if err := netlink.LinkSetARPOff(h.port); err != nil {
		return err
	}
	return l.relay.connect(h.port.Index, h.hardwareAddress())
}

// Detach removes a host, and its bytes from [Lab.Counters].
func (l *Lab) Detach(h *Host) (err error) {
	delete(l.hosts, h.number)
	if l.relay != nil {
		err = l.relay.disconnect(h.hardwareAddress())
	}
	return errors.Join(err, netlink.LinkDel(h.port), h.namespace.Close())
}

// shape limits what one end of a link sends, and brings it up.
func (l *Lab) shape(h *netlink.Handle, link netlink.Link) error {
	if l.bytesPerSecond == 0 {
		return h.LinkSetUp(link) // packets stay merged, which spares the relay most of its work
	}
	burst := uint32(max(l.bytesPerSecond/1000, 4<<10)) // a millisecond's worth
	return errors.Join(
		h.LinkSetGSOMaxSegs(link, 1), // or one header would be counted for many packets
		h.QdiscAdd(&netlink.Tbf{
			QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
			Rate:       l.bytesPerSecond,
			Buffer:     netlink.Xmittime(l.bytesPerSecond, burst),
			Limit:      100 * burst,
		}),
		h.LinkSetUp(link))
}

// Counters returns what the switch has received.
func (l *Lab) Counters() (c Counters, err error) {
	for _, h := range l.hosts {
		port, err := netlink.LinkByIndex(h.port.Index)
		if err != nil {
			return c, err
		}
		c.Bytes += int64(port.Attrs().Statistics.RxBytes)
		c.Packets += int64(port.Attrs().Statistics.RxPackets)
	}
	if l.relay != nil {
		c.Dropped, err = l.relay.drops()
	}
	return c, err
}
