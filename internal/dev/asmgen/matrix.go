package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These two repeat the constants of pruning/matrix.go, whose tests fail if they differ.
const (
	rowStride  = 144
	negligible = 0x1p-40
)

const lessThan, notLessThan = 0x11, 0x15 // predicates of VCMPPS and VCMPPD

func matrixKernels() {
	for _, height := range []int{2, 4, 6} {
		multiply(height)
	}
	multiplyWide()
	transpose()
	sumSquares()
	scale()
}

func pointer(name string) reg.Register { return build.Load(build.Param(name), build.GP64()) }

func element(matrix reg.Register, row, col int) operand.Mem {
	return operand.Mem{Base: matrix, Disp: 4 * (row*rowStride + col)}
}

// argument returns a parameter's place on the stack. Loading a float with
// build.Load would mix an SSE instruction into AVX code, which some processors punish.
func argument(name string) operand.Mem {
	basic, err := build.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func broadcastFloat(at operand.Mem) reg.VecVirtual {
	v := build.YMM()
	build.VBROADCASTSS(at, v)
	return v
}

func zeros(n int) []reg.VecVirtual {
	vectors := make([]reg.VecVirtual, n)
	for i := range vectors {
		vectors[i] = build.YMM()
		build.VXORPS(vectors[i], vectors[i], vectors[i])
	}
	return vectors
}

// multiply keeps a whole block of the product in registers, two to a row. Six rows
// leave just enough of the sixteen for the operands.
func multiply(height int) {
	function(fmt.Sprintf("multiply%dAVX2", height), "func(c, a, b, d *float32, depth int, alpha, beta float32)",
		fmt.Sprintf("is multiplyPortable for %d rows and 16 columns. depth is at least 1.", height))
	a, b, depth := pointer("a"), pointer("b"), build.Load(build.Param("depth"), build.GP64())
	sums := zeros(2 * height)
	build.Label("loop")
	left, right := build.YMM(), build.YMM()
	build.VMOVUPS(element(b, 0, 0), left)
	build.VMOVUPS(element(b, 0, lanes), right)
	for row := range height {
		factor := broadcastFloat(element(a, 0, row))
		build.VFMADD231PS(left, factor, sums[2*row])
		build.VFMADD231PS(right, factor, sums[2*row+1])
	}
	build.ADDQ(operand.U32(4*rowStride), a)
	build.ADDQ(operand.U32(4*rowStride), b)
	build.DECQ(depth)
	build.JNZ(operand.LabelRef("loop"))

	c, d := pointer("c"), pointer("d")
	alpha, beta := broadcastFloat(argument("alpha")), broadcastFloat(argument("beta"))
	for i, sum := range sums {
		build.VMULPS(alpha, sum, sum)
		build.VFMADD231PS(element(d, i/2, i%2*lanes), beta, sum)
	}
	magnitude, floor := constant(signBit-1), constant(math.Float32bits(negligible))
	for i, sum := range sums {
		v := build.YMM()
		build.VANDPS(magnitude, sum, v)
		build.VCMPPS(operand.U8(lessThan), floor, v, v)
		build.VANDNPS(sum, v, v)
		build.VMOVUPS(v, element(c, i/2, i%2*lanes))
	}
	ret()
}

// multiplyWide holds a row of the product in one of AVX-512's registers. Its factors are broadcast as they are loaded.
func multiplyWide() {
	function("multiply16AVX512", "func(c, a, b, d *float32, depth int, alpha, beta float32)",
		"is multiplyPortable for 16 rows and 16 columns. depth is at least 1.")
	a, b, depth := pointer("a"), pointer("b"), build.Load(build.Param("depth"), build.GP64())
	sums := make([]reg.VecVirtual, 2*lanes)
	for i := range sums {
		sums[i] = build.ZMM()
		build.VPXORD(sums[i], sums[i], sums[i])
	}
	build.Label("loop")
	right := build.ZMM()
	build.VMOVUPS(element(b, 0, 0), right)
	for row, sum := range sums {
		build.VFMADD231PS_BCST(element(a, 0, row), right, sum)
	}
	build.ADDQ(operand.U32(4*rowStride), a)
	build.ADDQ(operand.U32(4*rowStride), b)
	build.DECQ(depth)
	build.JNZ(operand.LabelRef("loop"))

	c, d := pointer("c"), pointer("d")
	alpha, beta, magnitude, floor, bits := build.ZMM(), build.ZMM(), build.ZMM(), build.ZMM(), build.GP32()
	build.VBROADCASTSS(argument("alpha"), alpha)
	build.VBROADCASTSS(argument("beta"), beta)
	build.MOVL(operand.U32(signBit-1), bits)
	build.VPBROADCASTD(bits, magnitude)
	build.MOVL(operand.U32(math.Float32bits(negligible)), bits)
	build.VPBROADCASTD(bits, floor)
	for row, sum := range sums {
		v, kept := build.ZMM(), build.K()
		build.VMULPS(alpha, sum, sum)
		build.VFMADD231PS(element(d, row, 0), beta, sum)
		build.VPANDD(magnitude, sum, v)
		build.VCMPPS(operand.U8(notLessThan), floor, v, kept)
		build.VMOVAPS_Z(sum, kept, v)
		build.VMOVUPS(v, element(c, row, 0))
	}
	ret()
}

// transpose loads rows r and r+4 into the halves of one register, so that no
// shuffle has to cross between the halves.
func transpose() {
	function("transposeAVX2", "func(dst, src *float32)", "is transposePortable.")
	dst, src := pointer("dst"), pointer("src")
	for _, col := range []int{0, 4} {
		var rows [4]reg.VecVirtual
		for r := range rows {
			rows[r] = build.YMM()
			build.VMOVUPS(element(src, r, col), rows[r].AsX())
			build.VINSERTF128(operand.U8(1), element(src, r+4, col), rows[r], rows[r])
		}
		for i, interleave := range []func(_ ...operand.Op){build.VUNPCKLPS, build.VUNPCKHPS} {
			upper, lower, v := build.YMM(), build.YMM(), build.YMM()
			interleave(rows[1], rows[0], upper)
			interleave(rows[3], rows[2], lower)
			build.VUNPCKLPD(lower, upper, v)
			build.VMOVUPS(v, element(dst, col+2*i, 0))
			build.VUNPCKHPD(lower, upper, v)
			build.VMOVUPS(v, element(dst, col+2*i+1, 0))
		}
	}
	ret()
}

func sumSquares() {
	function("sumSquaresAVX2", "func(sums *[4]float64, values []float32)", "sums the squares of a multiple of 16 values, in four parts.")
	values, sums := base("values"), zeros(4)
	loop("values", 2*lanes, func(i reg.Register) {
		for part, sum := range sums {
			v := build.YMM()
			build.VCVTPS2PD(float(values, i, 4*part), v)
			build.VFMADD231PD(v, v, sum)
		}
	})
	for _, sum := range sums[1:] {
		build.VADDPD(sum, sums[0], sums[0])
	}
	build.VMOVUPD(sums[0], operand.Mem{Base: pointer("sums")})
	ret()
}

func scale() {
	function("scaleAVX2", "func(dst, src []float32, factor, floor float64)", "is scalePortable for a multiple of 4 values.")
	dst, src, factor, floor, magnitude := base("dst"), base("src"), build.YMM(), build.YMM(), constant(math.MaxUint32)
	build.VBROADCASTSD(argument("factor"), factor)
	build.VBROADCASTSD(argument("floor"), floor)
	build.VPSRLQ(operand.U8(1), magnitude, magnitude)
	loop("src", lanes/2, func(i reg.Register) {
		v, small := build.YMM(), build.YMM()
		build.VCVTPS2PD(float(src, i, 0), v)
		build.VMULPD(factor, v, v)
		build.VANDPD(magnitude, v, small)
		build.VCMPPD(operand.U8(lessThan), floor, small, small)
		build.VANDNPD(v, small, v)
		build.VCVTPD2PSY(v, v.AsX())
		build.VMOVUPS(v.AsX(), float(dst, i, 0))
	})
	ret()
}
