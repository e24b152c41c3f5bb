package sparse

import (
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"
)

type indexCoding uint8

const (
	everyIndex indexCoding = iota
	riceGaps
	roaringBitmap
	roaringZstd
)

const (
	// A Roaring bitmap of one container is a header, and then 2 bytes an index,
	// 4 bytes a run or 8 KiB of bits, whichever is least.
	roaringHeaderLen = 11
	roaringBitsLen   = MaxBlockLen / 8
	maxRoaringLen    = roaringBitsLen + 64
)

// smallestIndices codes ascending indices. The result is valid until e's next use.
func (e *Encoder) smallestIndices(indices []uint16) (indexCoding, []byte) {
	var runs int
	e.rice, runs = encodeRice(e.rice, indices)

	// Rice is within 2% of the entropy of scattered indices. Only runs, or a bitmap
	// dense enough to repeat itself, can beat it, so Roaring is not built for the rest.
	if rice := len(e.rice); 2*(roaringHeaderLen+4*runs) > 3*rice && 4*rice < 3*roaringBitsLen {
		return riceGaps, e.rice
	}
	coding, best := riceGaps, e.rice
	bitmap := roaringBytes(indices)
	if len(bitmap) < len(best) {
		coding, best = roaringBitmap, bitmap
	}
	if e.packed = compress(e.packed[:0], bitmap); len(e.packed) < len(best) {
		coding, best = roaringZstd, e.packed
	}
	return coding, best
}

func roaringBytes(indices []uint16) []byte {
	wide := make([]uint32, len(indices))
	for i, index := range indices {
		wide[i] = uint32(index)
	}
	bitmap := roaring.BitmapOf(wide...)
	bitmap.RunOptimize()
	return must(bitmap.ToBytes())
}

// decodeIndices fills indices with ascending positions below blockLen.
func decodeIndices(indices []uint16, data []byte, coding indexCoding, blockLen int) error {
	switch coding {
	case riceGaps:
		return decodeRice(indices, data, blockLen)
	case roaringBitmap:
		return decodeRoaring(indices, data, blockLen)
	case roaringZstd:
		data, err := decompress(data, maxRoaringLen)
		if err != nil {
			return err
		}
		return decodeRoaring(indices, data, blockLen)
	default:
		return fmt.Errorf("unknown index coding %d", coding)
	}
}

func decodeRoaring(indices []uint16, data []byte, blockLen int) error {
	if len(data) > maxRoaringLen {
		return fmt.Errorf("a Roaring bitmap of %d bytes is over the limit of %d", len(data), maxRoaringLen)
	}
	bitmap := roaring.New()
	if err := bitmap.UnmarshalBinary(data); err != nil {
		return fmt.Errorf("bad Roaring bitmap: %w", err)
	}
	if err := bitmap.Validate(); err != nil {
		return fmt.Errorf("bad Roaring bitmap: %w", err)
	}
	if n := bitmap.GetCardinality(); n != uint64(len(indices)) {
		return fmt.Errorf("the Roaring bitmap holds %d indices, the block declares %d", n, len(indices))
	}
	it, next := bitmap.Iterator(), 0
	for i := range indices {
		if !it.HasNext() {
			return errTruncated
		}
		index := int(it.Next())
		if index < next || index >= blockLen {
			return indexRangeError(index, blockLen)
		}
		indices[i], next = uint16(index), index+1
	}
	return nil
}

func indexRangeError(index, blockLen int) error {
	return fmt.Errorf("index %d is out of range for a block of %d", index, blockLen)
}
