package sparkjob

import "testing"

func TestThePeriodSuitsTheRun(t *testing.T) {
	dense := Layout{{Name: "small", Shape: []int{100, 100}, Kind: Weight}, {Name: "large", Shape: []int{5000, 4}, Kind: Weight}}
	long, seven := Course{Age: 4000, Length: 8000}, 7
	for name, c := range map[string]struct {
		change  func(*Settings)
		course  Course
		step    float64
		period  int
		damping float64
	}{
		"a short run":              {nil, Course{Age: 300, Length: 600}, 0.01, 12, 1},
		"a long run":               {nil, long, 0.01, 80, 0.4},
		"its first steps":          {nil, Course{Age: 12, Length: 8000}, 0.01, 12, 0.4},
		"a very long run":          {nil, Course{Age: 1e6, Length: 2e6}, 0.01, 500, 0.4},
		"a run without a plan":     {nil, Course{Age: 1000}, 0.01, 25, 0.75},
		"a plan that is a bound":   {func(s *Settings) { s.Patience = &seven }, Course{Age: 1000, Length: 1e6}, 0.01, 25, 0.75},
		"many workers":             {func(s *Settings) { s.Workers = 16 }, long, 0.01, 64, 0.4},
		"slow steps":               {nil, long, 2, 20, 0.85},
		"very slow steps":          {nil, long, 100, 1, 1},
		"frequent checkpoints":     {func(s *Settings) { s.CheckpointSeconds = 0.5 }, long, 0.01, 50, 0.45},
		"a period that is set":     {func(s *Settings) { s.Period = &seven }, long, 100, 7, 1},
		"a rule without rounds":    {func(s *Settings) { s.Rule = RuleFollow }, long, 0.01, 24, 0},
		"weights mostly in tables": {func(s *Settings) { s.Tables = "1" }, long, 0.01, 12, 1},
		"few steps on tables":      {func(s *Settings) { s.Tables = "1" }, Course{Age: 100, Length: 680}, 0.01, 8, 1},
		"very few on raw ids":      {func(s *Settings) { s.Keyed = []KeyedTable{{}} }, Course{Age: 50, Length: 100}, 0.01, 4, 1},
		"a small table":            {func(s *Settings) { s.Tables = "0" }, long, 0.01, 80, 1},
	} {
		s := Settings{Rule: RuleWhiten, Workers: 4, Shards: 1, CheckpointSeconds: 60}
		if c.change != nil {
			c.change(&s)
		}
		pacer := NewPacer(s, dense)
		pacer.Observe(Report{StepSeconds: c.step}, s.Workers, c.course)
		pacer.endRound(0)
		if period, damping := pacer.Pacing().Period, pacer.Damping(4); period != c.period || s.Rule == RuleWhiten && damping != c.damping {
			t.Errorf("%s: got the period %d and the damping %g", name, period, damping)
		}
	}
}
