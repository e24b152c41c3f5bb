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
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGTERM,
	}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("--link needs root or unprivileged user namespaces: %w", err)
	}
	return cmd.Wait()
}

// Lab is a switch and the links to it.
type Lab struct {
	bytesPerSecond uint64
	bridge         *netlink.Bridge
	ports          []string
}

// New builds the switch, and attaches this process to it as [ServerHost].
func New(bitsPerSecond float64) (*Lab, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return nil, fmt.Errorf("refusing to change a network that is in use: unset %s", insideVariable)
		}
	}
	l := &Lab{bytesPerSecond: uint64(bitsPerSecond / 8), bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "switch", Flags: net.FlagUp}}}
	if err := netlink.LinkAdd(l.bridge); err != nil {
		return nil, fmt.Errorf("cannot create a bridge: %w", err)
	}
	return l, l.Attach(os.Getpid())
}

// Isolate makes cmd start without a network, until [Lab.Attach].
func (l *Lab) Isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
}

// Attach links a process's namespace to the switch, and gives it the next address.
func (l *Lab) Attach(pid int) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer namespace.Close()
	host, err := netlink.NewHandleAt(namespace, syscall.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer host.Close()

	name := fmt.Sprint("port", len(l.ports))
	l.ports = append(l.ports, name)
	port := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: Interface, PeerNamespace: netlink.NsFd(namespace), PeerTxQLen: -1}
	port.Name, port.MasterIndex = name, l.bridge.Index
	if err := netlink.LinkAdd(port); err != nil {
		return fmt.Errorf("cannot create a veth pair: %w", err)
	}
	far, farErr := host.LinkByName(Interface)
	loopback, loopbackErr := host.LinkByName("lo")
	if err := errors.Join(farErr, loopbackErr); err != nil {
		return err
	}
	address := &net.IPNet{IP: net.IPv4(198, 18, byte(len(l.ports)>>8), byte(len(l.ports))), Mask: net.CIDRMask(16, 32)}
	return errors.Join(l.shape(new(netlink.Handle), port), l.shape(host, far),
		host.AddrAdd(far, &netlink.Addr{IPNet: address}), host.LinkSetUp(loopback))
}

// shape limits what one end of a link sends, and brings it up.
func (l *Lab) shape(h *netlink.Handle, link netlink.Link) error {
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
	for _, name := range l.ports {
		port, err := netlink.LinkByName(name)
		if err != nil {
			return c, err
		}
		c.Bytes += int64(port.Attrs().Statistics.RxBytes)
		c.Packets += int64(port.Attrs().Statistics.RxPackets)
	}
	return c, nil
}
