package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// Folder is where checkpoints lie. Files are written and read in one pass, so an
// object store can be one.
type Folder interface {
	fmt.Stringer
	// Create makes the folder if it is missing.
	Create() error
	// Claim creates the folder and prepares it for this process to write to, until the result is closed.
	Claim() (io.Closer, error)
	List() (names []string, err error)
	Open(name string) (file io.ReadCloser, size int64, err error)
	// Write makes a file appear whole, or not at all.
	Write(name string, write func(io.Writer) error) error
	Remove(name string) error
}

// errInUse reports a folder that has been claimed.
var errInUse = errors.New("in use by another process")

// Dir is a Folder on a local file system.
type Dir struct {
	Path string
	// Scratch says that files need only outlive the process, so a write does not wait for the disk.
	Scratch bool
}

func (d Dir) String() string { return d.Path }

// Create implements Folder.
func (d Dir) Create() error { return os.MkdirAll(d.Path, 0o700) }

// List implements Folder.
func (d Dir) List() (names []string, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// Open implements Folder.
func (d Dir) Open(name string) (io.ReadCloser, int64, error) {
	file, err := os.Open(filepath.Join(d.Path, name))
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// Write implements Folder.
func (d Dir) Write(name string, write func(io.Writer) error) error {
	return writeFile(filepath.Join(d.Path, name), !d.Scratch, write)
}

// Remove implements Folder.
func (d Dir) Remove(name string) error { return os.Remove(filepath.Join(d.Path, name)) }

// Claim creates the folder and locks it. The lock also ends with the process.
func (d Dir) Claim() (io.Closer, error) {
	if err := d.Create(); err != nil {
		return nil, err
	}
	return Lock(filepath.Join(d.Path, ".lock"), d)
}

// Lock claims a folder by way of a local file.
func Lock(path string, folder Folder) (io.Closer, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	// Any other error is a file system without locks, which is no reason to refuse it.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("%s is %w", folder, errInUse), file.Close())
	}
	return file, nil
}

// writeFile replaces a file all at once, or leaves it as it was.
func writeFile(name string, durable bool, write func(io.Writer) error) error {
	draft := name + ".partial" // one left by a crash is overwritten by the next attempt
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	if err = write(file); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(draft, name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	if !durable {
		return nil
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
