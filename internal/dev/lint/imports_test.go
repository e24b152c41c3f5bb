// Package lint holds the tests of the repository's own structure.
package lint

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sparsewire/sparsewire/"

var core = []string{"sparse", "pruning", "easgd", "sparkjob", "arrowio"}

// mayImport lists, for each public package and for the exchange, the packages of ours that it may import.
var mayImport = map[string][]string{
	"sparse":             nil,
	"pruning":            {"sparse"},
	"easgd":              {"sparse", "pruning"},
	"sparkjob":           {"sparse", "easgd"},
	"sparkjob/submit":    nil,
	"sparkjob/balance":   {"sparkjob"},
	"sparkjob/placement": {"sparkjob"},
	"arrowio":            {"sparse"},
	"bridge":             nil,
	"bridge/server":      append(core, "internal/checkpoint", "internal/exchange", "internal/keyed"),
	"bridge/agent":       append(core, "internal/exchange", "internal/keyed"),
	"internal/keyed":     {"sparse", "sparkjob"},
	"internal/exchange":  {"easgd", "sparkjob", "sparkjob/balance"},
}

// pure packages have no I/O and no clock. Some use time for its types.
var pure = map[string][]string{
	"sparse":             {"os", "net", "time"},
	"pruning":            {"os", "net", "time"},
	"easgd":              {"os", "net", "time"},
	"sparkjob":           {"os", "net"},
	"sparkjob/placement": {"os", "net"},
	"sparkjob/balance":   {"os", "net", "time"},
	"sparkjob/submit":    {"os", "net", "time"},
	"internal/exchange":  {"os", "net", "time", "io", "sync", "sync/atomic", "context", "log/slog"},
}

func TestImportsPointOneWay(t *testing.T) {
	const root = "../../.."
	seen := 0
	err := filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == root {
			return err
		}
		if strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		pkg, _ := build.ImportDir(dir, 0)
		if len(pkg.GoFiles) == 0 {
			return nil
		}
		name := strings.TrimPrefix(filepath.ToSlash(dir), root+"/")
		allowed, public := mayImport[name]
		if public {
			seen++
		} else if !strings.HasPrefix(name, "internal/") && !strings.HasPrefix(name, "cmd/") {
			t.Errorf("%s is public, but has no import rule", name)
		}
		for _, path := range pkg.Imports {
			ours, isOurs := strings.CutPrefix(path, module)
			transport := strings.HasPrefix(path, "github.com/apache/arrow") || strings.HasPrefix(path, "google.golang.org/grpc")
			if public && isOurs && !slices.Contains(allowed, ours) || transport && name != "arrowio" || slices.Contains(pure[name], path) {
				t.Errorf("%s must not import %s", name, path)
			}
		}
		return nil
	})
	if err != nil || seen != len(mayImport) {
		t.Errorf("checked %d of %d packages: %v", seen, len(mayImport), err)
	}
}
