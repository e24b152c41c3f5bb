package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"math/big"
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// extraStateKey is where an export's metadata holds the extra state that is no tensor.
const extraStateKey = "sparsewire.extra_state"

// note is what Python's core/extras.py leaves with a job. The two merge notes alike.
type note struct {
	// These are the owner's. Whole has the type of each buffer of whole numbers, and Outside the shape of
	// each tensor outside the layout. Extra names the extra state.
	Initial map[string]string `json:"initial"`
	Whole   map[string]string `json:"whole"`
	Outside map[string][]int  `json:"outside"`
	Extra   []string          `json:"extra"`
	// These are a worker's. Starts has the first values of what it changed, where those were infinite.
	Trained    map[string]string `json:"trained"`
	Attributes map[string]string `json:"attributes"`
	Starts     map[string]string `json:"starts"`
}

// Gaps name what an export does not give to a module that loads it as a state dict.
type Gaps struct {
	// Unchanged is as the model was built. It never reached the job, and is not in the file.
	Unchanged []string
	// Outside is in the file, but in no state dict.
	Outside []string
	// Extra is in the file's metadata.
	Extra []string
	// Lost has changed in training, and is not in the file.
	Lost []string
}

// whole gathers what a model's notes add to its values.
type whole struct {
	Gaps
	owner   note
	workers []note // oldest first
	tensors []tensor
}

// Export writes all that a job knows of its model to a local file, as plain safetensors.
func Export(file string, layout sparkjob.Layout, model Model) (Gaps, error) {
	var all whole
	for _, given := range model.ExtraState {
		var n note
		if err := json.Unmarshal(given.Data, &n); err != nil {
			return Gaps{}, fmt.Errorf("the module state that rank %d left with the job cannot be read: %w", given.Rank, err)
		}
		if given.Rank == sparkjob.MaxWorkers {
			all.owner = n
		} else {
			all.workers = append(all.workers, n)
		}
	}
	var plain sparkjob.Layout // the tensors that are written as the values have them
	var parts [][]float32
	values := model.Values
	for _, t := range layout {
		added := len(all.tensors)
		switch t.Kind {
		case sparkjob.Frozen:
			all.addUnbounded(t)
		case sparkjob.Buffer:
			all.addIntegers(t, values[:t.Len()])
		case sparkjob.Weight:
		}
		if len(all.tensors) == added {
			plain, parts = append(plain, t), append(parts, values[:t.Len()])
		}
		values = values[t.Len():]
	}
	all.addAttributes()
	var metadata map[string]string
	if texts := all.addExtraState(layout); len(texts) > 0 {
		text, _ := json.Marshal(texts) // strings cannot fail
		metadata = map[string]string{extraStateKey: string(text)}
	}
	return all.Gaps, writeFile(file, true, func(w io.Writer) error {
		return encode(w, contents{plain, slices.Values(parts), all.tensors, metadata, false})
	})
}

// trained returns what each worker says of a name, and the first values if one of them says those.
func (w *whole) trained(name string) (texts []string, start string) {
	for _, n := range w.workers {
		for _, changed := range []map[string]string{n.Trained, n.Attributes} {
			if text, ok := changed[name]; ok {
				texts = append(texts, text)
			}
		}
		start = max(start, n.Starts[name])
	}
	return texts, start
}

// addUnbounded takes a frozen tensor, which is a buffer that started infinite if a worker has changed it.
func (w *whole) addUnbounded(t sparkjob.Tensor) {
	texts, start := w.trained(t.Name)
	if len(texts) == 0 {
		w.Unchanged = append(w.Unchanged, t.Name)
		return
	}
	read := func(text string) tensor { return tensor{t.Name, "F64", t.Shape, fromBase64(text)} }
	// The notes of an earlier release do not say which way several workers' values are to be merged.
	if merged := extremes(read, texts, start); merged.valid() && (start != "" || len(slices.Compact(texts)) == 1) {
		w.tensors = append(w.tensors, merged)
	} else {
		w.Lost = append(w.Lost, t.Name)
	}
}

// extremes returns the last of the tensors, but the largest of them all where start is minus infinity, and
// the least where it is infinity.
func extremes(read func(string) tensor, texts []string, start string) tensor {
	merged, first := read(texts[len(texts)-1]), read(start)
	size := typeSizes[merged.Type]
	at := func(t tensor, i int) float64 {
		if size == 4 {
			return float64(math.Float32frombits(binary.LittleEndian.Uint32(t.Data[i:])))
		}
		return math.Float64frombits(binary.LittleEndian.Uint64(t.Data[i:]))
	}
	like := func(t tensor) bool { return t.valid() && t.Type == merged.Type && slices.Equal(t.Shape, merged.Shape) }
	for _, text := range texts {
		other := read(text)
		if merged.Type != "F32" && merged.Type != "F64" || !like(merged) || !like(first) || !like(other) {
			continue
		}
		for i := 0; i < len(merged.Data); i += size {
			if at(first, i) < -1e30 && at(other, i) > at(merged, i) || at(first, i) > 1e30 && at(other, i) < at(merged, i) {
				copy(merged.Data[i:i+size], other.Data[i:])
			}
		}
	}
	return merged
}

// addIntegers rounds a buffer of whole numbers, and takes the notes' mean where the centre agrees with that.
func (w *whole) addIntegers(t sparkjob.Tensor, center []float32) {
	texts, _ := w.trained(t.Name)
	if initial, ok := w.owner.Initial[t.Name]; ok && len(texts) == 0 {
		texts = []string{initial}
	}
	kind, known := w.owner.Whole[t.Name]
	if !known && len(texts) == 0 || len(center) == 0 {
		return
	}
	unsigned := kind == "u"
	out, least, most := tensor{t.Name, "I64", t.Shape, nil}, float64(math.MinInt64), math.Nextafter(math.MaxInt64, 0)
	if unsigned {
		out.Type, least, most = "U64", 0, math.Nextafter(math.MaxUint64, 0)
	}
	var noted [][]byte
	for _, text := range texts {
		if data := fromBase64(text); len(data) == 4*len(center) || len(data) == 8*len(center) {
			noted = append(noted, data)
		}
	}
	for i, x := range center {
		rounded := max(least, min(most, math.RoundToEven(float64(x))))
		value, _ := big.NewFloat(rounded).Int(nil)
		if len(noted) > 0 {
			mean := meanAt(noted, i, len(center), unsigned)
			if near, _ := mean.Float64(); math.Abs(near-rounded) <= math.Abs(rounded)/(1<<22) {
				value = mean
			}
		}
		if unsigned {
			out.Data = binary.LittleEndian.AppendUint64(out.Data, value.Uint64())
		} else {
			out.Data = binary.LittleEndian.AppendUint64(out.Data, uint64(value.Int64()))
		}
	}
	w.tensors = append(w.tensors, out)
}

// meanAt takes arrays of n integers of 4 or 8 bytes, and rounds halves up.
func meanAt(arrays [][]byte, i, n int, unsigned bool) *big.Int {
	sum, count := new(big.Int), big.NewInt(int64(len(arrays)))
	for _, data := range arrays {
		size := len(data) / n
		var padded [8]byte
		copy(padded[8-size:], data[i*size:][:size])
		if bits, shift := binary.LittleEndian.Uint64(padded[:]), 8*(8-size); unsigned {
			sum.Add(sum, new(big.Int).SetUint64(bits>>shift))
		} else {
			sum.Add(sum, big.NewInt(int64(bits)>>shift))
		}
	}
	sum.Add(sum.Lsh(sum, 1), count)
	return sum.Div(sum, count.Lsh(count, 1))
}

// addAttributes takes those that have kept their shape. Any other may be a cache, and would keep
// the file from loading as a state dict.
func (w *whole) addAttributes() {
	var latest map[string]string
	for _, n := range w.workers {
		if len(n.Attributes) > 0 {
			latest = n.Attributes
		}
	}
	for _, name := range slices.Sorted(maps.Keys(latest)) {
		texts, start := w.trained(name)
		t := extremes(func(text string) tensor { return tensorIn(name, text) }, texts, start)
		if shape, ok := w.owner.Outside[name]; ok && t.valid() && slices.Equal(shape, t.Shape) {
			w.tensors, w.Outside = append(w.tensors, t), append(w.Outside, name)
		} else {
			w.Lost = append(w.Lost, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.owner.Outside)) {
		if _, changed := latest[name]; !changed {
			w.Unchanged = append(w.Unchanged, name)
		}
	}
}

// addExtraState returns the part that is no tensor.
func (w *whole) addExtraState(layout sparkjob.Layout) map[string]string {
	texts := map[string]string{}
	for _, n := range w.workers {
		maps.Copy(texts, n.Trained)
	}
	for _, t := range layout {
		delete(texts, t.Name)
	}
	for _, name := range w.owner.Extra {
		if _, changed := texts[name]; !changed {
			w.Unchanged = append(w.Unchanged, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if t := tensorIn(name, texts[name]); t.valid() {
			w.tensors = append(w.tensors, t)
			delete(texts, name)
		} else {
			w.Extra = append(w.Extra, name)
		}
	}
	return texts
}
