package trainer

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/sparsewire/sparsewire/sparkjob"
)

const batchSize = 16

// mlp is a ReLU network whose weights and gradients are each one flat vector.
type mlp struct {
	layout             sparkjob.Layout
	weights, gradients []float32
	layers             []layer
	input              blas32.General
	classifies         bool
}

type layer struct {
	weight, weightGradient blas32.General // inputs by outputs
	bias, biasGradient     []float32
	output, delta          blas32.General // a row for each of the batch
}

func matrix(rows, columns int, data []float32) blas32.General {
	if data == nil {
		data = make([]float32, rows*columns)
	}
	return blas32.General{Rows: rows, Cols: columns, Stride: columns, Data: data[:rows*columns]}
}

// newMLP has an output for each class, or one if classes is 0.
func newMLP(inputs int, hidden []int, classes int, seed uint64) *mlp {
	sizes := slices.Concat([]int{inputs}, hidden, []int{max(1, classes)})
	m := &mlp{input: matrix(batchSize, inputs, nil), classifies: classes > 0}
	for i, out := range sizes[1:] {
		m.layout = append(m.layout,
			sparkjob.Tensor{Name: fmt.Sprint(i, ".weight"), Shape: []int{sizes[i], out}, Kind: sparkjob.Weight},
			sparkjob.Tensor{Name: fmt.Sprint(i, ".bias"), Shape: []int{out}, Kind: sparkjob.Weight})
	}
	m.weights, m.gradients = make([]float32, m.layout.Len()), make([]float32, m.layout.Len())
	rng, at := rand.New(rand.NewPCG(seed, 0)), 0
	for i, out := range sizes[1:] {
		in := sizes[i]
		l := layer{
			weight: matrix(in, out, m.weights[at:]), weightGradient: matrix(in, out, m.gradients[at:]),
			bias: m.weights[at+in*out:][:out], biasGradient: m.gradients[at+in*out:][:out],
			output: matrix(batchSize, out, nil), delta: matrix(batchSize, out, nil),
		}
		for j := range l.weight.Data {
			l.weight.Data[j] = float32((2*rng.Float64() - 1) / math.Sqrt(float64(in)))
		}
		m.layers, at = append(m.layers, l), at+in*out+out
	}
	return m
}

// resize sets the rows of a batch.
func (m *mlp) resize(rows int) {
	if rows == m.input.Rows {
		return
	}
	m.input = matrix(rows, m.input.Cols, nil)
	for i := range m.layers {
		l := &m.layers[i]
		l.output, l.delta = matrix(rows, len(l.bias), nil), matrix(rows, len(l.bias), nil)
	}
}

func row(m blas32.General, i int) []float32 { return m.Data[i*m.Cols : (i+1)*m.Cols] }

// forward scores the first len(labels) rows of the input. It returns their summed
// loss and how many are right, and leaves the loss's gradient in the last layer.
func (m *mlp) forward(labels []float32) (loss float64, right int) {
	x := m.input
	for i, l := range m.layers {
		for r := range x.Rows {
			copy(row(l.output, r), l.bias)
		}
		blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, x, l.weight, 1, l.output)
		if x = l.output; i < len(m.layers)-1 {
			for j, v := range x.Data {
				x.Data[j] = max(v, 0)
			}
		}
	}
	for r, label := range labels {
		output, delta := row(x, r), row(m.layers[len(m.layers)-1].delta, r)
		if !m.classifies {
			delta[0] = output[0] - label
			loss += float64(delta[0]*delta[0]) / 2
			continue
		}
		top, sum := slices.Max(output), 0.0
		for j, v := range output {
			delta[j] = float32(math.Exp(float64(v - top)))
			sum += float64(delta[j])
		}
		for j := range delta {
			delta[j] /= float32(sum)
		}
		delta[int(label)]--
		loss += math.Log(sum) - float64(output[int(label)]-top)
		if output[int(label)] == top {
			right++
		}
	}
	return loss, right
}

// backward sets the gradients of a whole batch's mean loss.
func (m *mlp) backward() {
	for i, l := range slices.Backward(m.layers) {
		x := m.input
		if i > 0 {
			below := m.layers[i-1]
			x = below.output
			blas32.Gemm(blas.NoTrans, blas.Trans, 1, l.delta, l.weight, 0, below.delta)
			for j, v := range x.Data {
				if v == 0 {
					below.delta.Data[j] = 0
				}
			}
		}
		blas32.Gemm(blas.Trans, blas.NoTrans, 1/float32(x.Rows), x, l.delta, 0, l.weightGradient)
		clear(l.biasGradient)
		for j, v := range l.delta.Data {
			l.biasGradient[j%len(l.bias)] += v / float32(x.Rows)
		}
	}
}
