package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// prefetchAhead, in values, carries the reads over the page boundaries at which
// the processor's own prefetcher stops.
const prefetchAhead = 512

// scan has no branch that depends on the data. It moves the hits of eight lanes to
// the front and stores all eight; the next store overwrites the rest.
func scan() {
	function("scanAVX2", "func(indices []uint16, values, x, r []float32, threshold uint32, erase bool, hitLanes *[256][8]byte) int",
		"is scanPortable for slices of one length, a multiple of 16.")
	indices, values, x, r := base("indices"), base("values"), base("x"), base("r")
	table, erase := build.Load(build.Param("hitLanes"), build.GP64()), build.Load(build.Param("erase"), build.GP8())
	threshold := build.Load(build.Param("threshold"), build.GP32())
	build.DECL(threshold)
	below, magnitude := broadcast(threshold), constant(signBit-1)
	zero, first, stride := constant(0), constant(0), constant(lanes<<16|lanes) // first is lane 0's index, as 16-bit words
	n := build.GP64()
	build.XORQ(n, n)

	loop("x", 2*lanes, func(i reg.Register) {
		build.PREFETCHT0(float(x, i, prefetchAhead))
		build.PREFETCHT0(float(r, i, prefetchAhead))
		for _, at := range []int{0, lanes} {
			d, v, hits := build.YMM(), build.YMM(), build.GP64()
			build.VMOVUPS(float(x, i, at), d)
			build.VSUBPS(float(r, i, at), d, d)
			build.VPAND(magnitude, d, v)
			build.VPCMPGTD(below, v, v)
			build.VMOVMSKPS(v, hits.As32())
			order := operand.Mem{Base: table, Index: hits, Scale: 8}
			build.VPMOVZXBD(order, v)
			build.VPERMPS(d, v, d)
			build.VMOVUPS(d, float(values, n, 0))
			build.VPMOVZXBW(order, v.AsX())
			build.VPADDW(first.AsX(), v.AsX(), v.AsX())
			build.VMOVDQU(v.AsX(), operand.Mem{Base: indices, Index: n, Scale: 2})
			build.VPADDW(stride.AsX(), first.AsX(), first.AsX())
			build.POPCNTQ(hits, hits)
			build.ADDQ(hits, n)
		}
		build.TESTB(erase, erase)
		build.JZ(operand.LabelRef("kept"))
		build.VMOVUPS(zero, float(x, i, 0))
		build.VMOVUPS(zero, float(x, i, lanes))
		build.Label("kept")
	})
	build.Store(n, build.ReturnIndex(0))
	ret()
}

func sumMagnitudes() {
	function("sumMagnitudesAVX2", "func(sums *[8]float32, values []float32)", "sums each lane's magnitudes, for a multiple of 8 values.")
	values, magnitude, sums := base("values"), constant(signBit-1), constant(0)
	loop("values", lanes, func(i reg.Register) {
		v := build.YMM()
		build.VANDPS(float(values, i, 0), magnitude, v)
		build.VADDPS(v, sums, sums)
	})
	build.VMOVUPS(sums, operand.Mem{Base: build.Load(build.Param("sums"), build.GP64())})
	ret()
}

func takeSigns() {
	function("takeSignsAVX2", "func(signs []byte, values []float32, magnitude float32)", "is takeSignsPortable for a multiple of 8 values.")
	signs, values, magnitude := base("signs"), base("values"), build.YMM()
	build.VBROADCASTSS(build.Load(build.Param("magnitude"), build.XMM()), magnitude) // first, as this load is not VEX-coded
	sign := constant(signBit)
	loop("values", lanes, func(i reg.Register) {
		v, bits := build.YMM(), build.GP32()
		build.VANDPS(float(values, i, 0), sign, v)
		build.VMOVMSKPS(v, bits)
		build.MOVB(bits.As8(), operand.Mem{Base: signs})
		build.INCQ(signs)
		build.VORPS(magnitude, v, v)
		build.VMOVUPS(v, float(values, i, 0))
	})
	ret()
}

func mark() {
	function("markAVX2", "func(marks []byte, sums *[8]float32, values []float32, belowFirst, belowOuter uint32)",
		"is markPortable for a multiple of 8 values. It takes the bits of the largest magnitudes below the two bounds.")
	marks, values := base("marks"), base("values")
	first, outer := broadcast(build.Load(build.Param("belowFirst"), build.GP32())), broadcast(build.Load(build.Param("belowOuter"), build.GP32()))
	magnitude, sums := constant(signBit-1), constant(0)
	loop("values", lanes, func(i reg.Register) {
		x, size, far, inner, side := build.YMM(), build.YMM(), build.YMM(), build.YMM(), build.YMM()
		build.VMOVUPS(float(values, i, 0), x)
		build.VPAND(magnitude, x, size)
		build.VPCMPGTD(outer, size, far)
		build.VPCMPGTD(first, size, inner)
		build.VPANDN(inner, far, inner)
		build.VPAND(inner, size, size)
		build.VADDPS(size, sums, sums)
		// Only the sign bits count from here on. Each half of the lanes gives one byte.
		build.VPANDN(inner, x, side)
		build.VPAND(inner, x, x)
		build.VPOR(far, side, side)
		build.VPOR(far, x, x)
		for half, halves := range []operand.U8{0x20, 0x31} {
			both, bits := build.YMM(), build.GP32()
			build.VPERM2F128(halves, x, side, both)
			build.VMOVMSKPS(both, bits)
			build.MOVB(bits.As8(), operand.Mem{Base: marks, Disp: half})
		}
		build.ADDQ(operand.U8(2), marks)
	})
	build.VMOVUPS(sums, operand.Mem{Base: build.Load(build.Param("sums"), build.GP64())})
	ret()
}

func largestMagnitude() {
	function("largestMagnitudeAVX2", "func(lanes *[8]float32, values []float32)", "finds that of each lane, in a multiple of 8 values.")
	values, magnitude, largest := base("values"), constant(signBit-1), zeros(1)[0]
	loop("values", lanes, func(i reg.Register) {
		v := build.YMM()
		build.VPAND(float(values, i, 0), magnitude, v)
		build.VPMAXUD(v, largest, largest)
	})
	build.VMOVDQU(largest, operand.Mem{Base: pointer("lanes")})
	ret()
}
