//go:build !purego

package pruning

import "testing"

// eachKernel runs a test with each kind of kernel that this processor has.
func eachKernel(t *testing.T, test func(*testing.T)) {
	defer func(fma, avx512 bool) { hasFMA, hasAVX512 = fma, avx512 }(hasFMA, hasAVX512)
	if hasAVX512 {
		t.Run("AVX-512", test)
	}
	if hasAVX512 = false; hasFMA {
		t.Run("AVX2", test)
	}
	hasFMA = false
	t.Run("portable", test)
}
