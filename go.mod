module github.com/sparsewire/sparsewire

go 1.26.0

require (
	github.com/RoaringBitmap/roaring/v2 v2.33.3
	github.com/klauspost/compress v1.21.0
	github.com/mmcloughlin/avo v0.6.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/google/go-cmp v0.7.0 // indirect
	github.com/mschoch/smat v0.2.0 // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)
