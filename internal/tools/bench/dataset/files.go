package dataset

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// maxBytes bounds a file that has to be read whole, and how much of a folder is sampled.
const maxBytes = 1 << 30

// part is one file of a table.
type part struct {
	path string
	// name is its path within the table's folder, if there is one.
	name string
	size int64
	// keys and values are the columns that its folders stand for, as in day=2024-01-31.
	keys, values []string
}

// Read loads a CSV, Parquet or IDX file, which may be gzipped, or a folder as Spark writes it. The format
// is told from the content. label names the label's column: by default that is "label", or else the last.
func Read(ctx context.Context, path, label string) (*Set, error) {
	parts, err := partsOf(path)
	if err != nil {
		return nil, err
	}
	set, err := readParts(ctx, parts, label)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func readParts(ctx context.Context, parts []part, label string) (*Set, error) {
	t := newTable(ctx, label)
	if some := firstBytes(parts); len(some) < len(parts) {
		t.notes = append(t.notes, fmt.Sprintf("The folder is over 1 GiB, so a sample of %d of its %d files was read.", len(some), len(parts)))
		parts = some
	}
	for _, p := range parts {
		if set, err := t.read(p); err != nil && p.name != "" {
			return nil, fmt.Errorf("%s: %w", p.name, err)
		} else if err != nil || set != nil {
			return set, err
		}
	}
	return t.prepare()
}

// firstBytes returns all the parts, or random ones that fill maxBytes.
func firstBytes(parts []part) (some []part) {
	size := int64(0)
	for _, i := range rand.New(rand.NewPCG(0, 1)).Perm(len(parts)) {
		if size >= maxBytes {
			return some
		}
		size, some = size+parts[i].size, append(some, parts[i])
	}
	return parts
}

// partsOf leaves out the names that Spark does.
func partsOf(root string) (parts []part, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []part{{path: root}}, err
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := filepath.Base(name); {
		case err != nil || name == ".":
			return err
		case base == "_delta_log" || base == ".hoodie":
			return errors.New("the folder of a Delta or Hudi table also holds deleted rows: write the table as plain Parquet")
		case base[0] == '.' || base[0] == '_' && !strings.Contains(base, "="):
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		p := part{path: filepath.Join(root, name), name: name}
		info, err := os.Stat(p.path)
		if err != nil || entry.IsDir() || info.Size() == 0 {
			return err
		}
		for folder := range strings.SplitSeq(filepath.Dir(name), "/") {
			if key, value, found := strings.Cut(folder, "="); found {
				p.keys, p.values = append(p.keys, unescaped(key)), append(p.values, unescaped(value))
			}
		}
		p.size = info.Size()
		parts = append(parts, p)
		return nil
	})
	if err == nil && len(parts) == 0 {
		err = errors.New("the folder has no files of data")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	return parts, nil
}

func unescaped(name string) string {
	if name == "__HIVE_DEFAULT_PARTITION__" {
		return ""
	} else if text, err := url.PathUnescape(name); err == nil {
		return text
	}
	return name
}

// read adds a part's rows. An IDX file is no table, so it gives a whole set.
func (t *table) read(p part) (*Set, error) {
	file, in, err := open(p.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	switch magic, _ := in.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0, 0}) && p.name == "":
		return readIDX(p.path, in)
	case string(magic) != "PAR1":
		return nil, t.readCSV(p, in)
	}
	if info, err := file.Stat(); err == nil && startsWith(file, "PAR1") {
		return nil, t.readParquet(p, file, info.Size())
	}
	data, err := whole(in) // gzipped or piped
	if err != nil {
		return nil, err
	}
	return nil, t.readParquet(p, bytes.NewReader(data), int64(len(data)))
}

func startsWith(file io.ReaderAt, magic string) bool {
	start := make([]byte, len(magic))
	_, err := file.ReadAt(start, 0)
	return err == nil && string(start) == magic
}

// open returns a file, to be closed, and its content without any gzip.
func open(path string) (*os.File, *bufio.Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	in := bufio.NewReader(file)
	if magic, _ := in.Peek(2); !bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		return file, in, nil
	}
	unzipped, err := gzip.NewReader(in)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, bufio.NewReader(unzipped), nil
}

func whole(in io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxBytes+1))
	if len(data) > maxBytes {
		return nil, errors.New("it is over the limit of 1 GiB")
	}
	return data, err
}
