package spool

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func Example() {
	s, _ := New(3)
	defer s.Close()
	s.Streaming(func() { s.Values[1] = 2 })
	fmt.Println(s.Values)
	// Output: [0 2 0]
}

func TestValuesOutliveTheirPages(t *testing.T) {
	s, err := New(smallLen + 1)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.Streaming(func() {
		for i := range s.Values {
			if s.Values[i] = float32(i); i%(1<<20) == 0 {
				time.Sleep(shedPause)
			}
		}
	})
	for i, x := range s.Values {
		if x != float32(i) {
			t.Fatalf("value %d is %g", i, x)
		}
	}
}

func TestAMissingFolderIsNamed(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	if _, err := New(smallLen + 1); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("got %v", err)
	}
}
