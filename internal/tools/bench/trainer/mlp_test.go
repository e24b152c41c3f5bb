package trainer

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for _, classes := range []int{0, 3} {
		rng := rand.New(rand.NewPCG(1, 1))
		m, labels := newMLP(4, []int{6, 5}, classes, 2), make([]float32, batchSize)
		for i := range m.input.Data {
			m.input.Data[i], labels[i%batchSize] = float32(rng.NormFloat64()), float32(rng.IntN(3))
		}
		for i := range m.weights {
			m.weights[i] = float32(rng.NormFloat64() / 2) // biases too, so that no unit sits on ReLU's kink
		}
		m.forward(labels)
		m.backward()
		const h = 2e-4
		for i, w := range m.weights {
			m.weights[i] = w + h
			above, _ := m.forward(labels)
			m.weights[i] = w - h
			below, _ := m.forward(labels)
			m.weights[i] = w
			if want := (above - below) / (2 * h * batchSize); math.Abs(want-float64(m.gradients[i])) > 5e-3 {
				t.Errorf("%d classes, weight %d: gradient %g, want %g", classes, i, m.gradients[i], want)
			}
		}
	}
}
