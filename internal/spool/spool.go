// Package spool holds a model's values in a file, so that a process which only passes them on needs no memory for them.
package spool

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// smallLen is the most values that are simply held in memory.
	smallLen = 1 << 22
	// shedPause lets some tens of megabytes pass.
	shedPause = 10 * time.Millisecond
)

// Spool is a file of float32 that is mapped.
type Spool struct {
	Values []float32
	mapped []byte
}

// Map takes a file, which may be nil, and closes it.
func Map(f *os.File) (*Spool, error) {
	if f == nil {
		return &Spool{}, nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() < 4 {
		return &Spool{}, err
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return &Spool{unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), len(data)/4), data}, nil
}

// New returns zeros. Many lie in a temporary file without a name, which is written first, so that a full disk is an error and no signal.
func New(values int) (*Spool, error) {
	if values <= smallLen {
		return &Spool{Values: make([]float32, values)}, nil
	}
	f, err := os.CreateTemp("", "sparsewire-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(f.Name())
	if err == nil {
		_, err = io.CopyN(f, zeros{}, 4*int64(values))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("no room for a copy of the model in %s, which TMPDIR names: %w", os.TempDir(), err), f.Close())
	}
	return Map(f)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// Streaming runs f, which passes over the values. Meanwhile it hands the pages that f has touched back to the
// file, because YARN counts mapped pages against a container, and kills it for them.
func (s *Spool) Streaming(f func()) {
	defer s.shed()()
	f()
}

// Lend runs f, which may ask for any number of vectors to stream over. They last until it returns.
func Lend(f func(room func(values int) ([]float32, error)) error) error {
	var returns []func()
	defer func() {
		for _, giveBack := range returns {
			giveBack()
		}
	}()
	return f(func(values int) ([]float32, error) {
		s, err := New(values)
		if err != nil {
			return nil, err
		}
		returns = append(returns, s.shed(), s.Close)
		return s.Values, nil
	})
}

func (s *Spool) shed() (stop func()) {
	if len(s.Values) <= smallLen {
		return func() {}
	}
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for ended := false; !ended; _ = unix.Madvise(s.mapped, unix.MADV_DONTNEED) { // at worst they stay
			select {
			case <-time.After(shedPause):
			case <-done:
				ended = true
			}
		}
	}()
	return func() { close(done); <-stopped }
}

// Close ends the use of the values.
func (s *Spool) Close() {
	if s.Values = nil; s.mapped != nil {
		_ = unix.Munmap(s.mapped) // it fails only for what is not mapped
	}
}
