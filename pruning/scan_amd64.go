//go:build !purego

package pruning

import "golang.org/x/sys/cpu"

//go:generate go run -C ../internal/asmgen . -pkg pruning -out ../../pruning/avx2_amd64.s -stubs ../../pruning/avx2_amd64.go

// avx2Width is how many values scanAVX2 takes at a time.
const avx2Width = 64

var hasAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasPOPCNT

func scan(indices []uint16, x, r []float32, threshold uint32) int {
	n, whole := 0, 0
	if hasAVX2 {
		whole = len(x) &^ (avx2Width - 1)
		n = scanAVX2(indices[:whole], x[:whole], r[:whole], threshold)
	}
	return n + scanPortable(indices[n:], x, r, threshold, whole)
}
