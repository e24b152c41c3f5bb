package sparkjob

import "testing"

func TestDivergenceNeedsALossThatFollowsTheWeights(t *testing.T) {
	type period struct{ loss, size float32 }
	for name, run := range map[string]struct {
		periods []period
		want    bool
	}{
		"within the first period": {[]period{{1e25, 1e9}, {1e20, 1e9}}, true},
		"slowly":                  {[]period{{3, 1.7}, {9, 3}, {30, 5}, {90, 9}, {900, 30}}, true},
		"ahead of its weights":    {[]period{{1e6, 1}, {1e6, 50}}, true},
		"far ahead of them":       {[]period{{1e20, 1}, {1e20, 1}, {1e20, 1e7}}, true},
		"large labels":            {[]period{{0.9, 100}, {0.1, 1e4}}, false},
		"a harder task":           {[]period{{0.5, 1.5}, {20, 2}, {200, 4}}, false},
		"a sudden, other task":    {[]period{{0.1, 1}, {1e7, 1}, {100, 1.05}, {1e7, 9}}, false},
		"a spike that passes":     {[]period{{1e6, 50}, {2, 50}}, false},
	} {
		p := NewProgress(DefaultSettings())
		p.Measure(1)
		for _, at := range run.periods {
			p.Record(0, Report{Steps: 1, Loss: &at.loss, Opening: new(float32(1))}, false, 1)
			p.Measure(float64(at.size))
		}
		if p.Totals().Diverged != run.want {
			t.Errorf("%s: diverged is %v", name, !run.want)
		}
	}
}

func TestAWorkerThatBeginsLateDoesNotHideDivergence(t *testing.T) {
	settings := DefaultSettings()
	settings.Workers = 2
	p := NewProgress(settings)
	p.Measure(1)
	for rank, opening := range []float32{1, 1e20} {
		p.Record(rank, Report{Steps: 1, Loss: new(float32(1e20)), Opening: &opening}, false, 1)
		p.Measure(1e7)
	}
	if !p.Totals().Diverged {
		t.Error("it has not diverged")
	}
}
