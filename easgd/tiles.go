package easgd

import (
	"github.com/sparsewire/sparsewire/pruning"
	"github.com/sparsewire/sparsewire/sparse"
)

// maxTileSide bounds the longer side of a tile.
const maxTileSide = 2048

// Bands says how [Whiten] sees a tensor: as a matrix with so many columns, in bands of whole
// rows that must each lie on one shard. It returns no bands for a vector.
//
// Frameworks order a kernel's axes differently, so the matrix is the squarest that the shape allows.
func Bands(shape []int) (columns int, rows []int) {
	size, height := 1, 1
	for _, n := range shape {
		size *= n
	}
	leading := 1
	for _, n := range shape {
		if leading *= n; size > 0 && min(leading, size/leading) > min(height, size/height) {
			height = leading
		}
	}
	if height == 1 {
		return 0, nil
	}
	if columns = size / height; columns <= pruning.MaxTileRows {
		return columns, evenly(height, maxTileSide)
	}
	return columns, evenly(height, pruning.MaxTileRows)
}

// evenly cuts n into the fewest parts of at most so many.
func evenly(n, most int) []int {
	parts := make([]int, (n+most-1)/most)
	for i := range parts {
		parts[i] = n*(i+1)/len(parts) - n*i/len(parts)
	}
	return parts
}

// tile is a rectangle of a band, which is whitened as one. A vector's block is a tile of one row.
type tile struct {
	block         int // the band's first
	stride        int // the band's columns
	left          int
	rows, columns int
}

func tilesOf(blocks []Block, ids []int) (tiles []tile) {
	for _, id := range ids {
		switch b := blocks[id]; {
		case b.Columns == 0:
			tiles = append(tiles, tile{id, b.Len, 0, 1, b.Len})
		case b.Rows > 0:
			left := 0
			for _, columns := range evenly(b.Columns, maxTileSide) {
				tiles, left = append(tiles, tile{id, b.Columns, left, b.Rows, columns}), left+columns
			}
		}
	}
	return tiles
}

// each pairs the parts of dense, which holds the tile row by row, with where they lie in the blocks.
func (t tile) each(dense []float32, f func(part []float32, id, from int)) {
	for row := range t.rows {
		at := row*t.stride + t.left
		for rest := dense[row*t.columns:][:t.columns]; len(rest) > 0; {
			from := at % sparse.MaxBlockLen
			n := min(len(rest), sparse.MaxBlockLen-from)
			f(rest[:n], t.block+at/sparse.MaxBlockLen, from)
			rest, at = rest[n:], at+n
		}
	}
}
