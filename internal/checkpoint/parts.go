package checkpoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sparsewire/sparsewire/internal/keyed"
)

const partSuffix = ".rows"

// Part is a file with rows of keyed tables, which one shard wrote as of one moment; see [keyed.Writer]. Several checkpoints may name it.
type Part struct {
	Name  string `json:"name"`
	Shard int    `json:"shard"`
	Bytes int64  `json:"bytes"`
}

type countingWriter struct {
	io.Writer
	bytes *int64
}

func (c countingWriter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	*c.bytes += int64(n)
	return n, err
}

// WritePart adds one to the folder. It is removed after the next checkpoint, unless that names it.
func (w *Writer) WritePart(shard int, write func(io.Writer) error) (Part, error) {
	part := Part{Name: fmt.Sprintf("shard-%d-%.12s%s", shard, strings.ToLower(rand.Text()), partSuffix), Shard: shard}
	err := w.Folder.Write(part.Name, func(out io.Writer) error {
		part.Bytes = 0
		return write(countingWriter{out, &part.Bytes})
	})
	return part, err
}

// Rows calls f with the rows of some parts, in turn.
func Rows(folder Folder, parts []Part, f func(keyed.Row) error) error {
	for _, part := range parts {
		if err := readPart(folder, part, func(file io.Reader) error { return keyed.Read(file, f) }); err != nil {
			return err
		}
	}
	return nil
}

func readPart(folder Folder, part Part, read func(io.Reader) error) error {
	if strings.ContainsAny(part.Name, `/\`) {
		return fmt.Errorf("a checkpoint in %s names the part %q, which is not in that folder", folder, part.Name)
	}
	file, _, err := folder.Open(part.Name)
	if err == nil {
		defer file.Close()
		if err = read(file); !errors.Is(err, keyed.ErrDamaged) {
			return err
		}
	}
	return fmt.Errorf("cannot use %s: %w", locate(folder, part.Name), err)
}

func (w *Writer) copyParts(from Folder, parts []Part) error {
	for _, part := range parts {
		err := readPart(from, part, func(file io.Reader) error {
			return w.Folder.Write(part.Name, func(out io.Writer) error { _, err := io.Copy(out, file); return err })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// removeParts keeps those that any checkpoint or best epoch names, and all if one of those cannot be read.
func (w *Writer) removeParts() error {
	names, err := w.Folder.List()
	named := map[string]bool{}
	for _, file := range names {
		if !strings.HasSuffix(file, ".safetensors") || !strings.HasPrefix(file, "checkpoint-") && !strings.HasPrefix(file, "best-") {
			continue
		}
		c, err := read(w.Folder, file, nil)
		if err != nil && !damaged(err) {
			return err
		} else if err == nil {
			for _, part := range c.Parts {
				named[part.Name] = true
			}
		}
	}
	for _, file := range slices.DeleteFunc(names, func(file string) bool { return named[file] }) {
		if strings.HasPrefix(file, "shard-") && strings.HasSuffix(file, partSuffix) {
			err = errors.Join(err, w.Folder.Remove(file))
		}
	}
	return err
}
