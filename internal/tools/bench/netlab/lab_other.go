//go:build !linux

package netlab

import (
	"context"
	"errors"
	"os/exec"
)

var errUnsupported = errors.New("--link needs Linux")

// Lab exists only on Linux.
type Lab struct{}

// Host exists only on Linux.
type Host struct{}

func Inside() bool                       { return false }
func Rerun(context.Context) error        { return errUnsupported }
func New(Link) (*Lab, error)             { return nil, errUnsupported }
func (*Lab) Isolate(*exec.Cmd)           {}
func (*Lab) Attach(int) (*Host, error)   { return nil, errUnsupported }
func (*Lab) Detach(*Host) error          { return errUnsupported }
func (*Lab) Counters() (Counters, error) { return Counters{}, errUnsupported }
