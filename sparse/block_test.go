package sparse

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
)

func vectorWhere(rng *rand.Rand, n int, keep func(i int) bool) *Vector {
	v := new(Vector)
	for i := range n {
		if keep(i) {
			v.Indices = append(v.Indices, uint16(i))
			v.Values = append(v.Values, float32(rng.NormFloat64()))
		}
	}
	return v
}

func scattered(rng *rand.Rand, n int, density float64) *Vector {
	return vectorWhere(rng, n, func(int) bool { return rng.Float64() < density })
}

func inRuns(rng *rand.Rand, n, length int, density float64) *Vector {
	left := 0
	return vectorWhere(rng, n, func(int) bool {
		if left == 0 && rng.Float64() < density/float64(length) {
			left = 1 + rng.IntN(2*length)
		}
		keep := left > 0
		left = max(0, left-1)
		return keep
	})
}

func encodeBody(t testing.TB, n int, v *Vector, q Quantizer) []byte {
	t.Helper()
	run, err := new(Encoder).Append(nil, 7, n, v, q)
	if err != nil {
		t.Fatal(err)
	}
	id, body, rest, err := Next(run, 8)
	if err != nil || id != 7 || len(rest) != 0 {
		t.Fatalf("Next = block %d, %d bytes left, %v", id, len(rest), err)
	}
	if len(run) > MaxEncodedLen(n) {
		t.Fatalf("%d bytes for a block of %d is over MaxEncodedLen", len(run), n)
	}
	return body
}

func TestDecodeReturnsExactlyWhatTheEncoderLeftBehind(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	codings := map[indexCoding]int{}
	for range 600 {
		n := 1 + rng.IntN(1<<rng.IntN(17))
		v := scattered(rng, n, 2*math.Pow(rng.Float64(), 4))
		switch rng.IntN(4) {
		case 0:
			v = inRuns(rng, n, 1+rng.IntN(200), rng.Float64())
		case 1:
			stride := 2 + rng.IntN(3)
			v = vectorWhere(rng, n, func(i int) bool { return i%stride == 0 || i == n-1 })
		}
		if len(v.Values) == 0 {
			continue
		}
		indices := slices.Clone(v.Indices)
		body := encodeBody(t, n, v, Quantizer(rng.IntN(3)))
		codings[indexCoding(body[0]&0xf)]++
		var got Vector
		if err := Decode(&got, body, n); err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(got.Values, v.Values) || len(indices) < n && !slices.Equal(got.Indices, indices) {
			t.Fatalf("block of %d with format %#x did not survive", n, body[0])
		}
	}
	if len(codings) != 4 {
		t.Errorf("not every index coding was exercised: %v", codings)
	}
}

func TestOneHugeGapAmongSmallOnesSurvives(t *testing.T) {
	want := []uint16{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 65535}
	for _, indices := range [][]uint16{want, want[len(want)-1:]} {
		data, _ := encodeRice(nil, indices)
		got := make([]uint16, len(indices))
		if err := decodeRice(got, data, MaxBlockLen); err != nil || !slices.Equal(got, indices) {
			t.Errorf("got %v, %v", got, err)
		}
	}
}

func TestIndicesTakeTheSmallestCoding(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	const n = MaxBlockLen
	for name, c := range map[string]struct {
		v       *Vector
		maxBits float64
	}{
		"scattered 1%":   {scattered(rng, n, 0.01), 8.08 * 1.05}, // entropy plus 5%
		"scattered 30%":  {scattered(rng, n, 0.30), 2.94 * 1.07},
		"runs":           {inRuns(rng, n, 16, 0.01), 2.6},
		"every 3rd":      {vectorWhere(rng, n, func(i int) bool { return i%3 == 0 }), 0.1},
		"rows and noise": {vectorWhere(rng, n, func(i int) bool { return i/512%16 == 0 && rng.IntN(8) > 0 }), 2.5},
	} {
		_, got := new(Encoder).smallestIndices(c.v.Indices)
		rice, _ := encodeRice(nil, c.v.Indices)
		bitmap := roaringBytes(c.v.Indices)
		if best := min(len(rice), len(bitmap), len(compress(nil, bitmap))); float64(len(got)) > 1.05*float64(best) {
			t.Errorf("%s: %d bytes, but %d were possible", name, len(got), best)
		}
		if bits := 8 * float64(len(got)) / float64(len(c.v.Indices)); bits > c.maxBits {
			t.Errorf("%s: %.2f bits an index, want at most %.2f", name, bits, c.maxBits)
		}
	}
}

func TestSignKeepsSignsAndTheMeanMagnitude(t *testing.T) {
	v := &Vector{Indices: []uint16{1, 4, 9}, Values: []float32{1, -2, 6}}
	encodeBody(t, 10, v, Sign)
	if want := []float32{3, -3, 3}; !slices.Equal(v.Values, want) {
		t.Errorf("got %v, want %v", v.Values, want)
	}
}

func TestSignKernelsAgreeWithThePortableOnes(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	for n := range 200 {
		got := scattered(rng, n, 1).Values
		want, gotSigns, wantSigns := slices.Clone(got), make([]byte, (n+7)/8), make([]byte, (n+7)/8)
		if a, b := sumMagnitudes(got), sumMagnitudesPortable(want); math.Abs(a-b) > 1e-5*b {
			t.Fatalf("%d values: sum %g, want %g", n, a, b)
		}
		takeSigns(gotSigns, got, 3)
		takeSignsPortable(wantSigns, want, 3)
		if !slices.Equal(got, want) || !bytes.Equal(gotSigns, wantSigns) {
			t.Fatalf("%d values: signs %x, want %x", n, gotSigns, wantSigns)
		}
	}
}

func TestLevelsLoseLittleInFewBits(t *testing.T) {
	v := scattered(rand.New(rand.NewPCG(3, 3)), MaxBlockLen, 1)
	before := slices.Clone(v.Values)
	body := encodeBody(t, MaxBlockLen, v, Levels)
	var lost float64
	for i, x := range before {
		lost += math.Pow(float64(x-v.Values[i]), 2) / MaxBlockLen
	}
	if bits := 8 * float64(len(body)) / MaxBlockLen; lost > 0.1 || bits > 4 {
		t.Errorf("lost %.3f of the energy at %.1f bits a value", lost, bits)
	}
}

func TestExtremeValuesThatEncodeAlsoDecode(t *testing.T) {
	for _, x := range []float32{0, math.SmallestNonzeroFloat32, 1e-38, -MaxMagnitude} {
		for q := range Quantizer(3) {
			v := &Vector{Values: slices.Repeat([]float32{x, x / 3}, 100)}
			var got Vector
			if err := Decode(&got, encodeBody(t, 200, v, q), 200); err != nil || !slices.Equal(got.Values, v.Values) {
				t.Errorf("%g under quantiser %d: %v", x, q, err)
			}
		}
	}
}

func TestNonFiniteValuesAreNotEncoded(t *testing.T) {
	for _, x := range []float64{math.NaN(), math.Inf(-1), 3e30} {
		_, err := new(Encoder).Append(nil, 0, 2, &Vector{Values: []float32{1, float32(x)}}, Sign)
		if !errors.Is(err, ErrNotFinite) {
			t.Errorf("%g: got %v", x, err)
		}
	}
}

func rawBody(coding indexCoding, q Quantizer, count uint64, indices, values []byte) []byte {
	body := binary.AppendUvarint([]byte{byte(q)<<4 | byte(coding)}, count)
	if coding != everyIndex {
		body = appendSized(body, indices)
	}
	return append(body, values...)
}

func TestBadBlocksAreRefusedWithTheirCause(t *testing.T) {
	one, nan := appendFloat(nil, 1), appendFloat(nil, float32(math.NaN()))
	far, _ := encodeRice(nil, []uint16{100})
	huge := roaring.New()
	huge.AddRange(0, 1<<24)
	bomb := compress(nil, make([]byte, 1<<24))
	for want, body := range map[string][]byte{
		"truncated":                rawBody(riceGaps, Exact, 1, bytes.Repeat([]byte{0}, 40), one),
		"do not fit a block":       rawBody(riceGaps, Exact, 1<<40, far, one),
		"index 100 is out of":      rawBody(riceGaps, Exact, 1, far, one),
		"index 70000 is out of":    rawBody(roaringBitmap, Exact, 1, must(roaring.BitmapOf(70000).ToBytes()), one),
		"holds 16777216 indices":   rawBody(roaringBitmap, Exact, 1, must(huge.ToBytes()), one),
		"bad Roaring bitmap":       rawBody(roaringBitmap, Exact, 1, []byte("not a bitmap"), one),
		"zstd data of at most 825": rawBody(roaringZstd, Exact, 1, bomb, one),
		"zstd data of at most 100": rawBody(everyIndex, Levels, 100, nil, append(one, bomb...)),
		"wrong size":               rawBody(everyIndex, Exact, 100, nil, one),
		"NaN":                      rawBody(everyIndex, Sign, 100, nil, append(nan, make([]byte, 13)...)),
		"unknown index coding":     rawBody(9, Exact, 1, far, one),
		"unknown value coding":     rawBody(everyIndex, 9, 100, nil, one),
	} {
		if err := Decode(new(Vector), body, 100); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	rng := rand.New(rand.NewPCG(4, 4))
	for _, q := range []Quantizer{Exact, Sign, Levels, Scaled, Rounded} {
		for _, v := range []*Vector{scattered(rng, 900, 0.05), scattered(rng, 900, 1), inRuns(rng, 900, 60, 0.9)} {
			f.Add(must(new(Encoder).Append(nil, 3, 900, v, q)), uint16(899))
		}
	}
	packed := compress(nil, roaringBytes([]uint16{1, 5}))
	f.Add(appendSized([]byte{0}, rawBody(roaringZstd, Sign, 2, packed, make([]byte, 5))), uint16(9))
	f.Fuzz(func(t *testing.T, run []byte, last uint16) {
		n := int(last) + 1
		var v Vector
		if _, body, _, err := Next(run, 4); err != nil || Decode(&v, body, n) != nil {
			return
		}
		block := make([]float32, n)
		v.AddTo(block, 1)
		if !Finite(block) || !slices.IsSorted(v.Indices) || len(slices.Compact(slices.Clone(v.Indices))) != len(v.Indices) {
			t.Fatalf("accepted a bad vector: %v", v)
		}
		var again Vector
		if err := Decode(&again, encodeBody(t, n, &v, Exact), n); err != nil || !slices.Equal(again.Indices, v.Indices) {
			t.Fatalf("what was accepted does not survive a round trip: %v", err)
		}
	})
}
