package sparse

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrNotFinite reports NaN, an infinity or a value beyond [MaxMagnitude].
var ErrNotFinite = errors.New("a value is NaN, infinite or beyond 1e30")

var (
	errTruncated     = errors.New("the block is truncated")
	errRiceParameter = errors.New("a Rice parameter is above 14")
)

// Encoder encodes blocks. Its zero value is ready, and it reuses its buffers.
type Encoder struct {
	body, rice, packed, codes []byte
}

// Append quantises v in place and appends it to dst as block id, which holds
// blockLen values. Afterwards v is exactly what [Decode] will return, so the
// sender can account for what was sent. An empty vector appends nothing.
func (e *Encoder) Append(dst []byte, id, blockLen int, v *Vector, q Quantizer) ([]byte, error) {
	if len(v.Values) == 0 {
		return dst, nil
	}
	q = q.forCount(len(v.Values))
	coding := everyIndex
	body := binary.AppendUvarint(append(e.body[:0], 0), uint64(len(v.Values)))
	if len(v.Values) == blockLen {
		v.Indices = v.Indices[:0]
	} else {
		var indices []byte
		coding, indices = e.smallestIndices(v.Indices)
		body = appendSized(body, indices)
	}
	body[0] = byte(q)<<4 | byte(coding)
	var finite bool
	if e.body, finite = e.appendValues(body, v.Values, q); !finite {
		return dst, ErrNotFinite
	}
	return appendSized(binary.AppendUvarint(dst, uint64(id)), e.body), nil
}

// Next splits the first block off a run of blocks, without decoding it.
// Its id must be below blocks.
func Next(run []byte, blocks int) (id int, body, rest []byte, err error) {
	n, run, err := cutUvarint(run)
	if err != nil {
		return 0, nil, nil, err
	}
	if n >= uint64(blocks) {
		return 0, nil, nil, fmt.Errorf("block %d is out of range: there are %d", n, blocks)
	}
	body, rest, err = cutSized(run)
	return int(n), body, rest, err
}

// Decode reads into v the body of a block that holds blockLen values.
func Decode(v *Vector, body []byte, blockLen int) error {
	if len(body) == 0 {
		return errTruncated
	}
	format := body[0]
	coding, q := indexCoding(format&0xf), Quantizer(format>>4)
	n, body, err := cutUvarint(body[1:])
	if err != nil {
		return err
	}
	if n == 0 || n > uint64(blockLen) || coding == everyIndex && n != uint64(blockLen) {
		return fmt.Errorf("%d values do not fit a block of %d", n, blockLen)
	}
	if v.Reset(); coding != everyIndex {
		var indices []byte
		if indices, body, err = cutSized(body); err != nil {
			return err
		}
		v.Indices = resize(v.Indices, int(n))
		if err := decodeIndices(v.Indices, indices, coding, blockLen); err != nil {
			return err
		}
	}
	v.Values = resize(v.Values, int(n))
	return decodeValues(v.Values, body, q)
}

// MaxEncodedLen bounds the bytes that an [Encoder] emits for a block of n values.
func MaxEncodedLen(n int) int {
	return 5*n + 64
}

func appendSized(dst, data []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(data))), data...)
}

func cutUvarint(b []byte) (uint64, []byte, error) {
	n, size := binary.Uvarint(b)
	if size <= 0 {
		return 0, nil, errTruncated
	}
	return n, b[size:], nil
}

func cutSized(b []byte) (data, rest []byte, err error) {
	n, b, err := cutUvarint(b)
	if err != nil || n > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:n], b[n:], nil
}
