package easgd

import (
	"slices"
	"testing"

	"github.com/sparsewire/sparsewire/sparse"
)

func layer(id int, indices ...uint16) []byte {
	return must(new(sparse.Encoder).Append(nil, id, 9, &sparse.Vector{Indices: indices, Values: slices.Repeat([]float32{1}, len(indices))}, sparse.Sign))
}

func nineByTwo(t testing.TB) *cluster {
	return newCluster(t, Average, 1, []Block{{Len: 9}, {Len: 9}}, make([]float32, 18), 1)
}

func TestABlockMayComeInLayersThatShareNoCoordinate(t *testing.T) {
	c := nineByTwo(t)
	c.center.Apply(must(c.center.Check(Update{layer(0, 1), layer(0, 0, 2), layer(1, 1), layer(1, 2)})), Origin{Workers: 1})
	if got := c.values(); !slices.Equal(got[:4], []float32{1, 1, 1, 0}) || !slices.Equal(got[9:13], []float32{0, 1, 1, 0}) {
		t.Errorf("got %v", got)
	}
	for name, bad := range map[string]Update{
		"with the first":  {layer(0, 1), layer(0, 2), layer(0, 1)},
		"with the second": {layer(0, 1), layer(0, 2), layer(0, 2)},
		"apart":           {layer(0, 1), layer(1, 1), layer(0, 2)},
		"too many":        {layer(0, 1), layer(0, 2), layer(0, 3), layer(0, 4), layer(0, 5)},
	} {
		if _, err := c.center.Check(bad); err == nil {
			t.Errorf("layers that overlap %s were accepted", name)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(slices.Concat(layer(0, 1), layer(0, 0, 2), layer(1, 8)))
	f.Add(layer(2, 1))
	f.Fuzz(func(t *testing.T, run []byte) {
		c := newCluster(t, Follow, 0.5, []Block{{Len: 9}, {Len: 9}, {Len: 9, Width: 3}}, make([]float32, 27), 1)
		if push, err := c.center.Check(Update{run}); err == nil {
			if c.center.Apply(push, Origin{Workers: 1}); !sparse.Finite(c.values()) {
				t.Fatalf("one push took the centre to %v", c.values())
			}
		}
	})
}
