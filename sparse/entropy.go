package sparse

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/fse"
)

// How a string of bytes is packed. Finite State Entropy can spend less than a bit on a byte, which zstd's literals cannot.
const (
	plainBytes = iota
	entropyCoded
	oneByteRepeated // its count as a uvarint, and the byte
	halvesCoded     // entropyCoded, after each byte has become two: its bits in halfMask, and the others moved there
)

const (
	// halfMask has the marks of two values.
	halfMask = 0x33
	// maxHalved is the length up to which a table of 256 symbols would cost a string of marks too much.
	maxHalved = 4096
)

type packer struct {
	fse.Scratch
	halves []byte
}

var packers = sync.Pool{New: func() any { return new(packer) }}

// CutPacked reads what [AppendPacked] wrote, which must be at most limit bytes.
func CutPacked(b []byte, limit int) (data, rest []byte, err error) {
	u := packers.Get().(*packer)
	defer packers.Put(u)
	if data, rest, err = u.cut(b, limit); len(data) > limit {
		return nil, nil, errTruncated
	}
	return bytes.Clone(data), rest, err
}

// AppendPacked appends the packing, and then the packed data with its length.
func AppendPacked(dst, data []byte) []byte {
	u := packers.Get().(*packer)
	defer packers.Put(u)
	switch packed, err := fse.Compress(data, &u.Scratch); {
	case err == nil:
		return appendSized(append(dst, entropyCoded), packed)
	case errors.Is(err, fse.ErrUseRLE):
		return append(binary.AppendUvarint(append(dst, oneByteRepeated), uint64(len(data))), data[0])
	default:
		return appendSized(append(dst, plainBytes), data)
	}
}

// appendMarks is AppendPacked for the marks of bins.
func appendMarks(dst, marks []byte) []byte {
	if len(marks) > maxHalved {
		return AppendPacked(dst, marks)
	}
	u := packers.Get().(*packer)
	defer packers.Put(u)
	u.halves = resize(u.halves, 2*len(marks))
	for i, m := range marks {
		u.halves[2*i], u.halves[2*i+1] = m&halfMask, m>>2&halfMask
	}
	if packed, err := fse.Compress(u.halves, &u.Scratch); err == nil && len(packed) < len(marks) {
		return appendSized(append(dst, halvesCoded), packed)
	}
	return AppendPacked(dst, marks)
}

// cut reads what either of those wrote, and stops soon after limit bytes. They are valid until the next call.
func (u *packer) cut(b []byte, limit int) (data, rest []byte, err error) {
	if len(b) == 0 {
		return nil, nil, errTruncated
	}
	switch packing, b := b[0], b[1:]; packing {
	case plainBytes:
		return cutSized(b)
	case entropyCoded, halvesCoded:
		if data, rest, err = cutSized(b); err != nil {
			return nil, nil, err
		}
		u.DecompressLimit = limit + 1
		if data, err = fse.Decompress(data, &u.Scratch); err != nil {
			return nil, nil, fmt.Errorf("entropy-coded data of at most %d bytes: %w", limit, err)
		}
		if packing == halvesCoded {
			for i := range len(data) / 2 {
				data[i] = data[2*i] | data[2*i+1]<<2
			}
			data = data[:len(data)/2]
		}
		return data, rest, nil
	case oneByteRepeated:
		n, b, err := cutUvarint(b)
		if err != nil || len(b) == 0 || n > uint64(limit) {
			return nil, nil, errTruncated
		}
		u.Out = resize(u.Out, int(n))
		for i := range u.Out {
			u.Out[i] = b[0]
		}
		return u.Out, b[1:], nil
	default:
		return nil, nil, fmt.Errorf("unknown packing %d", packing)
	}
}
