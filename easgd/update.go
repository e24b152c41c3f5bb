package easgd

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"

	"github.com/sparsewire/sparsewire/sparse"
)

// Block describes one block of a shard. Its id is its place in the shard's list.
type Block struct {
	Len    int  // at most sparse.MaxBlockLen
	Buffer bool // averaged by value instead of exchanged under the rule
	Shared bool // a buffer that training reads, so that the workers must keep it alike
	// Columns is set if the block is part of one of a matrix's [Bands], and Rows on the first
	// block of the band. All of a band's blocks but its last are full.
	Rows, Columns int
	// Linear marks the weights of a linear model, which [Whiten] does not whiten. Whitening shifts the point at
	// which the workers' moves cancel, and such a model is trained until that shows.
	Linear bool
	// Width is set if the block is whole rows of a table, as they were when the job began. Only a
	// rule that is Rowwise can have such blocks.
	Width int
	// Fragment is set on a worker, from 1 up, if the block is staged only along with the others of that number. It
	// does not fall from one dense block to the next. Only a rule that is Fragmented can have such blocks.
	Fragment int
}

// BeginsBand is also true of each block of a vector.
func (b Block) BeginsBand() bool { return b.Rows > 0 || b.Columns == 0 }

// Update is a push, a publication or a snapshot: runs of encoded blocks. A run is
// little more than 1 MiB at most, so a transport can split an update between runs.
type Update [][]byte

// Size returns the bytes in u.
func (u Update) Size() int {
	n := 0
	for _, run := range u {
		n += len(run)
	}
	return n
}

// Each calls f with every encoded block of u, for a shard of so many blocks.
// It stops at the first error.
func (u Update) Each(blocks int, f func(id int, body []byte) error) error {
	for _, run := range u {
		for len(run) > 0 {
			id, body, rest, err := sparse.Next(run, blocks)
			if err != nil {
				return err
			}
			if err := f(id, body); err != nil {
				return &BlockError{id, err}
			}
			run = rest
		}
	}
	return nil
}

// MaxUpdateSize bounds the bytes of a push or a snapshot, and of any catch-up
// that [Center.Since] returns, with room for a transport's cost per run.
func MaxUpdateSize(blocks []Block) int {
	n := 0
	for _, b := range blocks {
		n += sparse.MaxEncodedLen(b.Len) + runOverhead
	}
	return n
}

// BlockError says which block was at fault.
type BlockError struct {
	Block int
	Err   error
}

func (e *BlockError) Error() string { return fmt.Sprintf("block %d: %v", e.Block, e.Err) }
func (e *BlockError) Unwrap() error { return e.Err }

// split cuts a shard's values into its blocks.
func split(values []float32, blocks []Block) [][]float32 {
	parts := make([][]float32, len(blocks))
	for i, b := range blocks {
		parts[i], values = values[:b.Len:b.Len], values[b.Len:]
	}
	return parts
}

func countValues(blocks []Block, ids []int) (n int) {
	for _, id := range ids {
		n += blocks[id].Len
	}
	return n
}

// digest is the SHA-256 of the values as little-endian float32, in hexadecimal.
func digest(parts [][]float32) string {
	hash := sha256.New()
	var buf []byte
	for _, part := range parts {
		buf = slices.Grow(buf[:0], 4*len(part))[:4*len(part)]
		for i, x := range part {
			binary.LittleEndian.PutUint32(buf[4*i:], math.Float32bits(x))
		}
		hash.Write(buf)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// checkFinite names the first block that holds a value which could not travel.
func checkFinite(parts [][]float32) error {
	for id, part := range parts {
		if !sparse.Finite(part) {
			return &BlockError{id, sparse.ErrNotFinite}
		}
	}
	return nil
}

// decode reads one block, which must send every value if whole is set.
func decode(v *sparse.Vector, body []byte, blockLen int, whole bool) error {
	if err := sparse.Decode(v, body, blockLen); err != nil {
		return err
	}
	if whole && len(v.Values) != blockLen {
		return fmt.Errorf("it must travel whole, but has %d of %d values", len(v.Values), blockLen)
	}
	return nil
}
