package sparse

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScaledKeepsValuesOfEverySize(t *testing.T) {
	rng, v := rand.New(rand.NewPCG(5, 5)), new(Vector)
	for i := range 4000 {
		v.Values = append(v.Values, float32(rng.NormFloat64()*math.Pow(10, -float64(i%12))))
	}
	v.Values[0], v.Values[1] = 0, 50
	want := slices.Clone(v.Values)
	var got Vector
	if err := Decode(&got, encodeBody(t, len(want), v, Scaled), len(want)); err != nil || !slices.Equal(got.Values, v.Values) {
		t.Fatalf("the decoder differs from the encoder: %v", err)
	}
	for i, x := range want {
		if math.Abs(float64(got.Values[i]-x)) > math.Abs(float64(x))/3 {
			t.Fatalf("%g arrived as %g", x, got.Values[i])
		}
	}
}

func TestPeelLeavesLayersThatOneMagnitudeCanStandFor(t *testing.T) {
	v := &Vector{Indices: []uint16{0, 1, 2, 3, 4, 5, 6}, Values: []float32{1, -1e6, 2, 900, -1, -1100, 1.5}}
	var layers [][]uint16
	for layer := new(Vector); v.Peel(layer, 1); {
		layers = append(layers, slices.Clone(layer.Indices))
	}
	if want := [][]uint16{{1}, {3, 5}}; !slices.EqualFunc(layers, want, slices.Equal) || !slices.Equal(v.Values, []float32{1, 2, -1, 1.5}) {
		t.Errorf("peeled %v, and left %v", layers, v.Values)
	}
	for _, odd := range [][]float32{nil, {float32(math.NaN()), 1}, {7, 7}} {
		if (&Vector{Indices: []uint16{0, 1}[:len(odd)], Values: odd}).Peel(new(Vector), 1e-45) {
			t.Errorf("peeled %v", odd)
		}
	}
}

func TestPeelFreesAnOutlierThatTooManyValuesHideFromTheMean(t *testing.T) {
	var v, layer Vector
	for i := range 1000 {
		v.Indices, v.Values = append(v.Indices, uint16(i)), append(v.Values, 1)
	}
	v.Values[7] = -40
	if !v.Peel(&layer, 1) || !slices.Equal(layer.Values, []float32{-40}) || v.Peel(&layer, 1) {
		t.Errorf("peeled %v", layer.Values)
	}
}

func TestRoundedKeepsTwelveBitsOfEveryValueInUnderHalfTheBytes(t *testing.T) {
	rng, want := rand.New(rand.NewPCG(5, 5)), []float32{0, -MaxMagnitude, MaxMagnitude, 1e-30, -4095}
	for range 10_000 {
		want = append(want, float32(rng.NormFloat64()))
	}
	sent, got := &Vector{Values: slices.Clone(want)}, Vector{}
	body := encodeBody(t, len(want), sent, Rounded)
	if err := Decode(&got, body, len(want)); err != nil || !slices.Equal(got.Values, sent.Values) || len(body) > 19*len(want)/10 {
		t.Fatalf("%d bytes were not decoded to what was sent: %v", len(body), err)
	}
	for i, x := range want {
		if math.Abs(float64(got.Values[i]-x)) > math.Abs(float64(x))/(1<<11) {
			t.Errorf("%g became %g", x, got.Values[i])
		}
	}
}
