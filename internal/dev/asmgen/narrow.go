package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// narrowKernels are those of pruning/narrow.go. Each takes a multiple of 8 values.
func narrowKernels() {
	halveDifference()
	widen()
	addHalves()
	addResidual()
	setResidual()
}

func half(halves, i reg.Register) operand.Mem { return operand.Mem{Base: halves, Index: i, Scale: 2} }

func loadHalves(halves, i reg.Register) reg.VecVirtual {
	v := build.YMM()
	build.VPMOVZXWD(half(halves, i), v)
	build.VPSLLD(operand.U8(16), v, v)
	return v
}

func upperLanes(v reg.VecVirtual) reg.VecVirtual {
	upper := build.XMM()
	build.VEXTRACTI128(operand.U8(1), v, upper)
	return upper
}

func halveDifference() {
	function("halveDifferenceAVX2", "func(dst *uint16, x, r []float32, largest *[8]uint32)", "also finds the largest magnitude in each lane.")
	dst, x, r := pointer("dst"), base("x"), base("r")
	magnitude, rounding, largest := constant(signBit-1), constant(1<<15), zeros(1)[0]
	loop("x", lanes, func(i reg.Register) {
		d, size := build.YMM(), build.YMM()
		build.VMOVUPS(float(x, i, 0), d)
		build.VSUBPS(float(r, i, 0), d, d)
		build.VPAND(magnitude, d, size)
		build.VPMAXUD(size, largest, largest)
		build.VPADDD(rounding, d, d)
		build.VPSRLD(operand.U8(16), d, d)
		build.VPACKUSDW(upperLanes(d), d.AsX(), d.AsX())
		build.VMOVDQU(d.AsX(), half(dst, i))
	})
	build.VMOVDQU(largest, operand.Mem{Base: pointer("largest")})
	ret()
}

func widen() {
	function("widenAVX2", "func(dst []float32, src *uint16)", "is Widen.")
	dst, src := base("dst"), pointer("src")
	loop("dst", lanes, func(i reg.Register) { build.VMOVUPS(loadHalves(src, i), float(dst, i, 0)) })
	ret()
}

func addHalves() {
	function("addHalvesAVX2", "func(dst []float32, src *uint16, factor float32)", "is AddHalves.")
	dst, src, factor := base("dst"), pointer("src"), broadcastFloat(argument("factor"))
	loop("dst", lanes, func(i reg.Register) {
		v := loadHalves(src, i)
		build.VFMADD213PS(float(dst, i, 0), factor, v)
		build.VMOVUPS(v, float(dst, i, 0))
	})
	ret()
}

func addResidual() {
	function("addResidualAVX2", "func(values []float32, move *uint16, residual []int8, unit float32)", "is AddResidual.")
	values, move, residual := base("values"), pointer("move"), base("residual")
	unit, zero := broadcastFloat(argument("unit")), zeros(1)[0]
	loop("values", lanes, func(i reg.Register) {
		v, left := loadHalves(move, i), build.YMM()
		build.VPCMPEQD(zero, v, v)
		build.VPANDN(float(values, i, 0), v, v)
		build.VPMOVSXBD(operand.Mem{Base: residual, Index: i, Scale: 1}, left)
		build.VCVTDQ2PS(left, left)
		build.VFMADD231PS(unit, left, v)
		build.VMOVUPS(v, float(values, i, 0))
	})
	ret()
}

func setResidual() {
	function("setResidualAVX2", "func(residual []int8, values, sent []float32, factor float32)", "is SetResidual.")
	residual, values, sent, factor := base("residual"), base("values"), base("sent"), broadcastFloat(argument("factor"))
	most, least := constant(math.Float32bits(math.MaxInt8)), constant(math.Float32bits(-math.MaxInt8))
	loop("values", lanes, func(i reg.Register) {
		v := build.YMM()
		build.VMOVUPS(float(values, i, 0), v)
		build.VSUBPS(float(sent, i, 0), v, v)
		build.VMULPS(factor, v, v)
		build.VMINPS(most, v, v)
		build.VMAXPS(least, v, v)
		build.VCVTPS2DQ(v, v)
		build.VPACKSSDW(upperLanes(v), v.AsX(), v.AsX())
		build.VPACKSSWB(v.AsX(), v.AsX(), v.AsX())
		build.VMOVQ(v.AsX(), operand.Mem{Base: residual, Index: i, Scale: 1})
	})
	ret()
}
