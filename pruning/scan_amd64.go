//go:build !purego

package pruning

import "golang.org/x/sys/cpu"

//go:generate go run -C ../internal/dev/asmgen . -pkg pruning -out ../../../pruning/kernels_amd64.s -stubs ../../../pruning/kernels_amd64.go

// avx2Width is how many values scanAVX2 takes at a time.
const avx2Width = 16

var hasAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasPOPCNT

// hitLanes lists, for each mask of eight lanes, the lanes that it has set.
var hitLanes = func() (table [256][8]byte) {
	for mask := range table {
		lanes := table[mask][:0]
		for lane := range byte(8) {
			if mask>>lane&1 != 0 {
				lanes = append(lanes, lane)
			}
		}
	}
	return table
}()

func scan(indices []uint16, values, x, r []float32, threshold uint32, erase bool) int {
	n, whole := 0, 0
	if hasAVX2 {
		whole = len(x) &^ (avx2Width - 1)
		n = scanAVX2(indices[:whole], values[:whole], x[:whole], r[:whole], threshold, erase, &hitLanes)
	}
	return n + scanPortable(indices[n:], values[n:], x, r, threshold, erase, whole)
}
