//go:build !amd64 || purego

package pruning

import "testing"

func eachKernel(t *testing.T, test func(*testing.T)) { test(t) }
