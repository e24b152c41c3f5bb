package netlab

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	roleVariable = "SPARSEWIRE_TEST_LAB_ROLE"
	upload       = 1 << 20
	service      = ServerHost + ":7000"
)

// The test runs itself again as the lab, in a new namespace, and that runs it again as each host.
func TestUploadsCrossTheServersOwnLinkAlsoFromAHostThatReplacedAnother(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	again := func(role string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stdout, os.Stderr
		return cmd
	}
	switch role := os.Getenv(roleVariable); role {
	case "":
		for _, link := range []string{"1gbit", "1gbit,2ms", "2ms"} {
			cmd := again(link)
			cmd.SysProcAttr = isolation()
			if err := cmd.Run(); err != nil {
				t.Errorf("%s: %v", link, err)
			}
		}
	case "host":
		_, _ = io.ReadAll(os.Stdin) // closed once it is attached
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", service)
		check(t, err)
		defer conn.Close()
		_, err = conn.Write(make([]byte, upload))
		check(t, err)
	default:
		link, err := ParseLink(role)
		check(t, err)
		lab, err := New(link)
		check(t, err)
		listener, err := net.Listen("tcp", service)
		check(t, err)
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		for range 2 {
			receiveUpload(t, lab, listener, again("host"))
		}
		own, err := netlink.LinkByName(Interface)
		check(t, err)
		if got := own.Attrs().Statistics.RxBytes; got < 2*upload {
			t.Errorf("only %d of %d bytes came over the servers' link", got, 2*upload)
		}
	}
}

func receiveUpload(t *testing.T, lab *Lab, listener net.Listener, cmd *exec.Cmd) {
	lab.Isolate(cmd)
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	attached, err := cmd.StdinPipe()
	check(t, err)
	check(t, cmd.Start())
	host, err := lab.Attach(cmd.Process.Pid)
	check(t, err)
	check(t, attached.Close())
	conn, err := listener.Accept()
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.CopyN(io.Discard, conn, upload)
	check(t, err)
	check(t, cmd.Wait())
	check(t, lab.Detach(host))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
