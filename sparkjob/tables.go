package sparkjob

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sparsewire/sparsewire/sparse"
)

// Rowwise reports whether the rule heeds [Settings.Tables]. The elastic rules and plain
// averaging are baselines, so they treat a table as any other tensor.
func (s Settings) Rowwise() bool { return s.ExchangeRule().Rowwise && !s.Unpruned() }

// tables returns the names of the tensors that [Settings.Tables] lists, and that can be tables.
func (s Settings) tables(l Layout) map[string]bool {
	names := map[string]bool{}
	for place := range strings.SplitSeq(s.Tables, ",") {
		if i, err := strconv.Atoi(place); err == nil && i >= 0 && i < len(l) && l[i].canBeTable() {
			names[l[i].Name] = true
		}
	}
	return names
}

func (t Tensor) canBeTable() bool {
	return t.Kind == Weight && len(t.Shape) == 2 && t.Shape[1] >= 1 && t.Shape[1] <= sparse.MaxBlockLen
}

// Ruled returns the layout without the job's tables.
func (s Settings) Ruled(l Layout) Layout {
	tables := s.tables(l)
	return slices.DeleteFunc(slices.Clone(l), func(t Tensor) bool { return tables[t.Name] })
}
