package bench

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"
)

func TestTheSearchWidensUntilTheBestRateIsInside(t *testing.T) {
	bowl := func(best, divergesAt float64) func(float64) float64 {
		return func(rate float64) float64 {
			if rate >= divergesAt {
				return math.Inf(1)
			}
			return math.Abs(math.Log(rate / best))
		}
	}
	for name, c := range map[string]struct {
		rates  []float64
		fixed  bool
		loss   func(float64) float64
		tried  []float64
		best   float64
		atEdge bool
	}{
		"at the start":     {rates: []float64{2}, loss: bowl(2, 99), tried: []float64{2, 4, 1}, best: 2},
		"above":            {rates: []float64{2}, loss: bowl(8, 99), tried: []float64{2, 4, 8, 16}, best: 8},
		"below":            {rates: []float64{2}, loss: bowl(0.5, 99), tried: []float64{2, 4, 1, 0.5, 0.25}, best: 0.5},
		"under a cliff":    {rates: []float64{2}, loss: bowl(8, 1), tried: []float64{2, 1, 0.5, 0.25}, best: 0.5},
		"among the given":  {rates: []float64{9, 1, 3}, loss: bowl(3, 99), tried: []float64{9, 1, 3}, best: 3},
		"beyond the given": {rates: []float64{1, 3}, loss: bowl(6, 99), tried: []float64{1, 3, 6, 12}, best: 6},
		"not tuned":        {rates: []float64{1}, fixed: true, loss: bowl(6, 99), tried: []float64{1}, best: 1},
		"out of reach":     {rates: []float64{2}, loss: bowl(1e4, 1e9), tried: []float64{2, 4, 8, 16, 32, 64, 128, 256, 512}, best: 512, atEdge: true},
		"always diverging": {rates: []float64{256}, loss: bowl(1, 0), tried: []float64{256, 128, 64, 32, 16, 8, 4, 2, 1}, best: 1, atEdge: true},
	} {
		var tried []float64
		best, atEdge, err := search(c.rates, !c.fixed, func(rate float64) (float64, error) {
			tried = append(tried, rate)
			return c.loss(rate), nil
		})
		if err != nil || best != c.best || atEdge != c.atEdge || !slices.Equal(tried, c.tried) {
			t.Errorf("%s: tried %v, and got %g, %v, %v", name, tried, best, atEdge, err)
		}
	}
}

func TestAFailedRunEndsTheSearch(t *testing.T) {
	if _, _, err := search([]float64{1}, true, func(float64) (float64, error) { return 0, io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
