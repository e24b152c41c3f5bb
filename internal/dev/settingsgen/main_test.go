package main

import (
	"bytes"
	"os"
	"slices"
	"testing"
)

func TestTheGeneratedFilesAreUpToDate(t *testing.T) {
	for name, want := range files() {
		if got, err := os.ReadFile(name); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date: run go generate ./internal/dev/settingsgen (%v)", name, err)
		}
	}
}

func TestASettingIsDefinedOnce(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range slices.Concat(pythonSettings, serverSettings()) {
		if seen[s.Name] {
			t.Errorf("%s is defined twice", s.Name)
		}
		seen[s.Name] = true
	}
}
