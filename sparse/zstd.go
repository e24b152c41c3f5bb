package sparse

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(MaxBlockLen), zstd.WithLowerEncoderMem(true)))
})

// zstd's limits bind DecodeAll and not its streaming reader, so only DecodeAll is used.
var zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(8<<20)))
})

func compress(dst, data []byte) []byte {
	return zstdEncoder().EncodeAll(data, dst)
}

// decompress fails rather than produce more than limit bytes.
func decompress(data []byte, limit int) ([]byte, error) {
	out, err := zstdDecoder().DecodeAll(data, make([]byte, 0, limit))
	if err != nil {
		return nil, fmt.Errorf("zstd data of at most %d bytes: %w", limit, err)
	}
	return out, nil
}

// must is for calls that fail only when their constant arguments are wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
