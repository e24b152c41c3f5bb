package sparkjob

import (
	"slices"
	"testing"
)

func TestAWorkerThatHasFinishedCountsForSomePeriodsMore(t *testing.T) {
	s := newScript(t, `{"workers": 3, "period": 1}`)
	a, b, c := s.join(0, 0, "a"), s.join(1, 0, "b"), s.join(2, 0, "c")
	s.push(a, true)
	s.push(b, true)
	var got []int
	for range 6 {
		workers, _ := s.push(c, false)
		got = append(got, workers)
	}
	if want := []int{3, 3, 3, 3, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("its pushes were one of %v, want %v", got, want)
	}
}

func TestSignsOfLifeKeepALeaseWithoutPushes(t *testing.T) {
	s := newScript(t, `{"workers": 2, "lease": 5}`)
	slow, frozen := s.join(0, 0, "a"), s.join(1, 0, "b")
	s.Excuse(frozen, 0)
	var expired []*Member
	for now := range 100 {
		s.Excuse(slow, float64(now))
		expired = append(expired, s.Expire(float64(now))...)
	}
	if !slices.Equal(expired, []*Member{frozen}) {
		t.Errorf("expired: %v", expired)
	}
}
