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

// TablePlaces returns those that [Settings.Tables] lists, and whose tensors can be tables.
func (s Settings) TablePlaces(l Layout) []int { return places(s.Tables, l, Tensor.canBeTable) }

// places reads a list such as "0,3", and keeps those whose tensors suit.
func places(list string, l Layout, suits func(Tensor) bool) []int {
	found := []int{}
	for place := range strings.SplitSeq(list, ",") {
		if i, err := strconv.Atoi(place); err == nil && i >= 0 && i < len(l) && suits(l[i]) {
			found = append(found, i)
		}
	}
	return found
}

func (s Settings) tables(l Layout) map[string]bool {
	names := map[string]bool{}
	for _, i := range s.TablePlaces(l) {
		names[l[i].Name] = true
	}
	return names
}

func (t Tensor) canBeTable() bool {
	return t.Kind == Weight && len(t.Shape) == 2 && t.Shape[0] >= 1 && t.Shape[1] >= 1 && t.Shape[1] <= sparse.MaxBlockLen
}

// Ruled returns the layout without the job's tables.
func (s Settings) Ruled(l Layout) Layout {
	tables := s.tables(l)
	return slices.DeleteFunc(slices.Clone(l), func(t Tensor) bool { return tables[t.Name] })
}

// RowTables returns all tables whose rows travel by themselves: those of raw ids, and then those of the layout.
func (s Settings) RowTables(l Layout) []KeyedTable {
	all := slices.Clone(s.Keyed)
	for _, i := range s.TablePlaces(l) {
		all = append(all, KeyedTable{Name: l[i].Name, Width: l[i].Shape[1], Rows: l[i].Shape[0], Offset: l[:i].Len(), Absolute: s.Lone, Workers: s.Workers})
	}
	return all
}
