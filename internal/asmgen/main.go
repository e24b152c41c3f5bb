// Asmgen writes the pruning package's AVX2 kernel. Run it with go generate.
package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	lanes = 8  // float32 values in a vector register
	width = 64 // values per iteration: their hits fill one 64-bit mask
	// eager is how many hits of an iteration are stored without asking whether
	// they exist. At the usual densities there are seldom more, so the one branch
	// that depends on the data is rarely taken.
	eager = 4
)

func main() {
	build.ConstraintExpr("!purego")
	build.TEXT("scanAVX2", build.NOSPLIT, "func(indices []uint16, x, r []float32, threshold uint32) int")
	build.Doc("scanAVX2 is scanPortable for slices of one length, a multiple of 64.")
	build.Pragma("noescape")
	out := build.Load(build.Param("indices").Base(), build.GP64())
	x := build.Load(build.Param("x").Base(), build.GP64())
	r := build.Load(build.Param("r").Base(), build.GP64())
	length := build.Load(build.Param("x").Len(), build.GP64())

	scalar := build.GP32()
	build.Load(build.Param("threshold"), scalar)
	build.DECL(scalar)
	below := broadcast(scalar)
	build.MOVL(operand.U32(0x7fffffff), scalar)
	magnitude := broadcast(scalar)

	i, n := build.GP64(), build.GP64()
	build.XORQ(i, i)
	build.XORQ(n, n)
	build.Label("loop")
	build.CMPQ(i, length)
	build.JAE(operand.LabelRef("done"))

	build.Comment("Set one bit of hits for each value that reaches the threshold.")
	hits := build.GP64()
	build.XORQ(hits, hits)
	for at := 0; at < width; at += lanes {
		v, bits := build.YMM(), build.GP64()
		build.VMOVUPS(operand.Mem{Base: x, Index: i, Scale: 4, Disp: 4 * at}, v)
		build.VSUBPS(operand.Mem{Base: r, Index: i, Scale: 4, Disp: 4 * at}, v, v)
		build.VPAND(magnitude, v, v)
		build.VPCMPGTD(below, v, v)
		build.VMOVMSKPS(v, bits.As32())
		build.SHLQ(operand.U8(at), bits)
		build.ORQ(bits, hits)
	}

	build.Comment("Store their indices. Surplus stores land where later hits will overwrite them.")
	cursor, count := build.GP64(), build.GP64()
	build.LEAQ(operand.Mem{Base: out, Index: n, Scale: 2}, cursor)
	build.POPCNTQ(hits, count)
	build.ADDQ(count, n)
	build.Label("store")
	for j := range eager {
		index := build.GP64()
		build.TZCNTQ(hits, index)
		build.ADDQ(i, index)
		build.MOVW(index.As16(), operand.Mem{Base: cursor, Disp: 2 * j})
		build.BLSRQ(hits, hits)
	}
	build.LEAQ(operand.Mem{Base: cursor, Disp: 2 * eager}, cursor)
	build.JNZ(operand.LabelRef("store"))
	build.ADDQ(operand.U8(width), i)
	build.JMP(operand.LabelRef("loop"))

	build.Label("done")
	build.VZEROUPPER()
	build.Store(n, build.ReturnIndex(0))
	build.RET()
	build.Generate()
}

func broadcast(scalar reg.Register) reg.VecVirtual {
	v := build.YMM()
	build.VMOVD(scalar, v.AsX())
	build.VPBROADCASTD(v.AsX(), v)
	return v
}
