// Asmgen writes the AVX2 and AVX-512 kernels of the package that -pkg names. Run it with go generate.
package main

import (
	"flag"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	lanes   = 8 // float32 values in a vector register
	signBit = 1 << 31
)

func main() {
	flag.Parse()
	build.ConstraintExpr("!purego")
	if flag.Lookup("pkg").Value.String() == "pruning" {
		scan()
		matrixKernels()
		narrowKernels()
	} else {
		sumMagnitudes()
		largestMagnitude()
		takeSigns()
		mark()
	}
	build.Generate()
}

func function(name, signature, doc string) {
	build.TEXT(name, build.NOSPLIT, signature)
	build.Doc(name + " " + doc)
	build.Pragma("noescape")
}

func base(slice string) reg.Register { return build.Load(build.Param(slice).Base(), build.GP64()) }

// loop emits body for i = 0, step, ... below the length of a slice.
func loop(slice string, step uint8, body func(i reg.Register)) {
	length, i := build.Load(build.Param(slice).Len(), build.GP64()), build.GP64()
	build.XORQ(i, i)
	build.Label("loop")
	build.CMPQ(i, length)
	build.JAE(operand.LabelRef("done"))
	body(i)
	build.ADDQ(operand.U8(step), i)
	build.JMP(operand.LabelRef("loop"))
	build.Label("done")
}

func float(slice, i reg.Register, offset int) operand.Mem {
	return operand.Mem{Base: slice, Index: i, Scale: 4, Disp: 4 * offset}
}

func broadcast(scalar reg.Register) reg.VecVirtual {
	v := build.YMM()
	build.VMOVD(scalar, v.AsX())
	build.VPBROADCASTD(v.AsX(), v)
	return v
}

func constant(bits uint32) reg.VecVirtual {
	scalar := build.GP32()
	build.MOVL(operand.U32(bits), scalar)
	return broadcast(scalar)
}

func ret() {
	build.VZEROUPPER()
	build.RET()
}
