package checkpoint

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const (
	metadataKey   = "__metadata__"
	checksumName  = "sparsewire.sha256"
	maxHeaderSize = 100 << 20 // the format's own limit
	chunkLen      = 1 << 16
)

type entry struct {
	Type    string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
}

// contents are those of a file.
type contents struct {
	layout   sparkjob.Layout
	parts    iter.Seq[[]float32] // the layout's values
	others   []tensor
	metadata map[string]string
	checksum bool
}

// encode streams the file, so it needs neither a copy of the model nor a seek.
func encode(w io.Writer, c contents) error {
	entries, size := map[string]any{}, 0
	add := func(name, kind string, shape []int, bytes int) {
		entries[name] = entry{kind, append([]int{}, shape...), [2]int{size, size + bytes}}
		size += bytes
	}
	for _, t := range c.layout {
		if t.Kind != sparkjob.Frozen {
			add(t.Name, "F32", t.Shape, 4*t.Len())
		}
	}
	for _, t := range c.others {
		add(t.Name, t.Type, t.Shape, len(t.Data))
	}
	for _, name := range []string{metadataKey, checksumName} {
		if entries[name] != nil {
			return fmt.Errorf("a tensor cannot be saved under the name %q", name)
		}
	}
	if len(c.metadata) > 0 {
		entries[metadataKey] = c.metadata
	}
	if c.checksum {
		add(checksumName, "U8", []int{sha256.Size}, sha256.Size)
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if len(header) > maxHeaderSize-8 {
		return fmt.Errorf("the tensors' names, the history and the module's extra state take %d MB, and a checkpoint has room for %d", len(header)>>20, maxHeaderSize>>20)
	}
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...) // aligns the values

	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, hash), 1<<20)
	if _, err := out.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	var buf []byte
	for part := range c.parts {
		for chunk := range slices.Chunk(part, chunkLen) {
			buf, _ = binary.Append(buf[:0], binary.LittleEndian, chunk) // fails only for other types
			if _, err := out.Write(buf); err != nil {
				return err
			}
		}
	}
	for _, t := range c.others {
		if _, err := out.Write(t.Data); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil || !c.checksum {
		return err
	}
	_, err = w.Write(hash.Sum(nil))
	return err
}

// errNewer is not damage: falling back to an older file would lose good work.
var errNewer = errors.New("it was written by a newer Sparsewire: upgrade this one")

// errNoRoom is not damage either.
var errNoRoom = errors.New("its values cannot be held")

// decode checks a checkpoint of so many bytes. It allocates no more than that.
func decode(r io.Reader, size int64, room Room) (*Checkpoint, error) {
	hash := sha256.New()
	in := io.TeeReader(io.LimitReader(r, size-sha256.Size), hash)
	whole := func() bool {
		_, err := io.Copy(io.Discard, in)
		sum, sumErr := io.ReadAll(io.LimitReader(r, sha256.Size))
		return err == nil && sumErr == nil && bytes.Equal(sum, hash.Sum(nil))
	}
	var headerSize uint64
	if binary.Read(in, binary.LittleEndian, &headerSize) != nil || headerSize > uint64(min(size, maxHeaderSize)) {
		return nil, errors.New("its header is cut short")
	}
	var header struct {
		Metadata struct{ Format, State string } `json:"__metadata__"`
	}
	data := make([]byte, headerSize)
	_, err := io.ReadFull(in, data)
	if err = errors.Join(err, json.Unmarshal(data, &header)); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	if format, _ := strconv.Atoi(header.Metadata.Format); format > formatVersion {
		return nil, fmt.Errorf("its format is %d, so %w", format, errNewer)
	}
	c := new(Checkpoint)
	if err = json.Unmarshal([]byte(header.Metadata.State), &c.State); err == nil {
		err = c.Validate()
	}
	if err != nil && whole() {
		return nil, fmt.Errorf("it is whole, but has a state that is not known here (%w), so %w", err, errNewer)
	} else if err != nil {
		return nil, fmt.Errorf("its state is damaged: %w", err)
	}
	n := c.tensors().Len()
	if want := 8 + int64(headerSize) + 4*int64(n) + sha256.Size; size != want {
		return nil, fmt.Errorf("it has %d bytes instead of %d", size, want)
	}
	if room != nil {
		if c.Values, err = room(n); err != nil {
			return nil, fmt.Errorf("%w: %w", errNoRoom, err)
		}
		data = make([]byte, 4*min(n, chunkLen))
	}
	for chunk := range slices.Chunk(c.Values, chunkLen) {
		if _, err := io.ReadFull(in, data[:4*len(chunk)]); err != nil {
			return nil, err
		}
		for i := range chunk {
			chunk[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
	if !whole() {
		return nil, errors.New("its checksum is wrong")
	}
	return c, nil
}
