package bench

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestWithoutPyTorchWhiteningIsStillTimed(t *testing.T) {
	var out strings.Builder
	if err := reportWhitening(t.Context(), filepath.Join(t.TempDir(), "python"), &out); err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile(`(?m)^\d+x\d+ +\d+ µs +[\d.]+ ns *$`).FindAllString(out.String(), -1)
	if len(rows) != len(whitenedShapes) || !strings.Contains(out.String(), "need a Python with Sparsewire and PyTorch") {
		t.Errorf("got:\n%s", &out)
	}
}
