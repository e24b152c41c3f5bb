//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// The bits of the constant negligible, and those of a float32's magnitude.
#define NEGLIGIBLE $0x2b800000
#define MAGNITUDE $0x7fffffff

// A row of the product is summed in four of V16 to V31. V0 to V3 hold a row of b.
#define CLEAR(s0, s1, s2, s3) \
	VEOR s0.B16, s0.B16, s0.B16; \
	VEOR s1.B16, s1.B16, s1.B16; \
	VEOR s2.B16, s2.B16, s2.B16; \
	VEOR s3.B16, s3.B16, s3.B16

#define ADD_PRODUCTS(factor, s0, s1, s2, s3) \
	VFMLA factor.S4, V0.S4, s0.S4; \
	VFMLA factor.S4, V1.S4, s1.S4; \
	VFMLA factor.S4, V2.S4, s2.S4; \
	VFMLA factor.S4, V3.S4, s3.S4

// CONSTANTS puts alpha and beta, which R6 and R7 hold, in V4 and V5, and the two masks in V6 and V7.
#define CONSTANTS \
	VDUP R6, V4.S4; \
	VDUP R7, V5.S4; \
	MOVW MAGNITUDE, R6; \
	MOVW NEGLIGIBLE, R7; \
	VDUP R6, V6.S4; \
	VDUP R7, V7.S4

// FINISH sets d to alpha sum + beta d, or to zero if that is negligible. As integers, magnitudes keep their order.
#define FINISH(sum, d) \
	VEOR  V8.B16, V8.B16, V8.B16; \
	VFMLA V4.S4, sum.S4, V8.S4; \
	VFMLA V5.S4, d.S4, V8.S4; \
	VAND  V6.B16, V8.B16, V9.B16; \
	VUMAX V7.S4, V9.S4, V10.S4; \
	VCMEQ V9.S4, V10.S4, V10.S4; \
	VAND  V10.B16, V8.B16, d.B16

#define STORE_ROW(s0, s1, s2, s3) \
	VLD1.P (R3)(R5), [V0.S4, V1.S4, V2.S4, V3.S4]; \
	FINISH(s0, V0); \
	FINISH(s1, V1); \
	FINISH(s2, V2); \
	FINISH(s3, V3); \
	VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], (R0)(R5)

// func multiply2NEON(c, a, b, d *float32, depth int, alpha, beta float32)
TEXT ·multiply2NEON(SB), NOSPLIT, $0-48
	MOVD  c+0(FP), R0
	MOVD  a+8(FP), R1
	MOVD  b+16(FP), R2
	MOVD  d+24(FP), R3
	MOVD  depth+32(FP), R4
	MOVWU alpha+40(FP), R6
	MOVWU beta+44(FP), R7
	MOVD  $(4*const_rowStride), R5
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)

loop:
	VLD1.P  (R2)(R5), [V0.S4, V1.S4, V2.S4, V3.S4]
	VLD2R.P (R1)(R5), [V4.S4, V5.S4]
	ADD_PRODUCTS(V4, V16, V17, V18, V19)
	ADD_PRODUCTS(V5, V20, V21, V22, V23)
	SUBS    $1, R4
	BNE     loop

	CONSTANTS
	STORE_ROW(V16, V17, V18, V19)
	STORE_ROW(V20, V21, V22, V23)
	RET

// func multiply4NEON(c, a, b, d *float32, depth int, alpha, beta float32)
TEXT ·multiply4NEON(SB), NOSPLIT, $0-48
	MOVD  c+0(FP), R0
	MOVD  a+8(FP), R1
	MOVD  b+16(FP), R2
	MOVD  d+24(FP), R3
	MOVD  depth+32(FP), R4
	MOVWU alpha+40(FP), R6
	MOVWU beta+44(FP), R7
	MOVD  $(4*const_rowStride), R5
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)
	CLEAR(V24, V25, V26, V27)
	CLEAR(V28, V29, V30, V31)

loop:
	VLD1.P  (R2)(R5), [V0.S4, V1.S4, V2.S4, V3.S4]
	VLD4R.P (R1)(R5), [V4.S4, V5.S4, V6.S4, V7.S4]
	ADD_PRODUCTS(V4, V16, V17, V18, V19)
	ADD_PRODUCTS(V5, V20, V21, V22, V23)
	ADD_PRODUCTS(V6, V24, V25, V26, V27)
	ADD_PRODUCTS(V7, V28, V29, V30, V31)
	SUBS    $1, R4
	BNE     loop

	CONSTANTS
	STORE_ROW(V16, V17, V18, V19)
	STORE_ROW(V20, V21, V22, V23)
	STORE_ROW(V24, V25, V26, V27)
	STORE_ROW(V28, V29, V30, V31)
	RET

// func transposeNEON(dst, src *float32)
TEXT ·transposeNEON(SB), NOSPLIT, $0-16
	MOVD   dst+0(FP), R0
	MOVD   src+8(FP), R1
	MOVD   $(4*const_rowStride), R5
	VLD1.P (R1)(R5), [V0.S4]
	VLD1.P (R1)(R5), [V1.S4]
	VLD1.P (R1)(R5), [V2.S4]
	VLD1   (R1), [V3.S4]
	VTRN1  V1.S4, V0.S4, V4.S4
	VTRN2  V1.S4, V0.S4, V5.S4
	VTRN1  V3.S4, V2.S4, V6.S4
	VTRN2  V3.S4, V2.S4, V7.S4
	VTRN1  V6.D2, V4.D2, V0.D2
	VTRN1  V7.D2, V5.D2, V1.D2
	VTRN2  V6.D2, V4.D2, V2.D2
	VTRN2  V7.D2, V5.D2, V3.D2
	VST1.P [V0.S4], (R0)(R5)
	VST1.P [V1.S4], (R0)(R5)
	VST1.P [V2.S4], (R0)(R5)
	VST1   [V3.S4], (R0)
	RET
