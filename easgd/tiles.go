package easgd

import "github.com/sparsewire/sparsewire/pruning"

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

// whitenBand evens out a band's moves in place, in tiles that are side by side.
func (ws *workspace) whitenBand(band []float32, rows, columns int) {
	if columns <= maxTileSide {
		ws.whitener.Whiten(band, rows, columns)
		return
	}
	tiles := (columns + maxTileSide - 1) / maxTileSide
	for i := range tiles {
		left := columns * i / tiles
		width := columns*(i+1)/tiles - left
		tile := ws.values(rows * width)
		for row := range rows {
			copy(tile[row*width:][:width], band[row*columns+left:])
		}
		ws.whitener.Whiten(tile, rows, width)
		for row := range rows {
			copy(band[row*columns+left:], tile[row*width:][:width])
		}
	}
}
