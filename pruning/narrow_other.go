//go:build !amd64 || purego

package pruning

func halveDifferenceVectors([]Half, []float32, []float32) (n int, largest uint32) { return 0, 0 }
func widenVectors([]float32, []Half) int                                          { return 0 }
func addHalvesVectors([]float32, []Half, float32) int                             { return 0 }
func addResidualVectors([]float32, []Half, []int8, float32) int                   { return 0 }
func setResidualVectors([]int8, []float32, []float32, float32) int                { return 0 }
