package sparkjob

import "testing"

func TestThePacerLeavesHalfOfEachPeriodFreeOfTraffic(t *testing.T) {
	for _, c := range []struct {
		bandwidth string
		step      float64
		want      Pacing
	}{
		{"50mbit", 0.2, Pacing{12, 0.3}}, // 33 Mbit take 0.66 s
		{"50mbit", 0.1, Pacing{16, 0.2}},
		{"50 Mbit", 0.03, Pacing{24, 0.095}},
		{"5mbit", 0.1, Pacing{65, 0.095}},
		{"", 0.001, Pacing{12, 0.3}},
	} {
		pacer := NewPacer(Settings{Rule: RuleWhiten, Bandwidth: c.bandwidth, Shards: 1}, Layout{{Shape: []int{10_000_000}, Kind: Weight}})
		pacer.Observe(Report{}, 1, Course{})
		if pacer.Observe(Report{StepSeconds: c.step}, 1, Course{}); pacer.Pacing() != c.want {
			t.Errorf("%+v: got %v", c, pacer.Pacing())
		}
	}
}

func TestThePacerFollowsTheStepsButNotTheirNoise(t *testing.T) {
	pacer := NewPacer(Settings{Rule: RuleWhiten, Bandwidth: "1mbit", Shards: 1}, Layout{{Shape: []int{1_000_000}, Kind: Weight}})
	periods := map[int]bool{}
	for i := range 200 {
		if pacer.Observe(Report{StepSeconds: []float64{1, 0.01, 0.011}[min(i, 1+i%2)]}, 2, Course{}); i >= 100 {
			periods[pacer.Pacing().Period] = true
		}
	}
	if period := pacer.Pacing().Period; len(periods) != 1 || period < 275 || period > 340 {
		t.Errorf("the periods were %v", periods)
	}
}

func TestWhitenKeepsEachBandOnOneShard(t *testing.T) {
	layout := Layout{{Name: "a", Shape: []int{512, 600}, Kind: Weight}, {Name: "b", Shape: []int{2000}, Kind: Weight}, {Name: "c", Shape: []int{30, 30}, Kind: Buffer}}
	covered := 0
	for _, shard := range (Settings{Rule: RuleWhiten, Shards: 2}).Split(layout) {
		for id, span := range shard {
			if covered += span.Len; span.Rows > 0 && (span.Offset%(128*600) != 0 || span.Len+shard[id+1].Len != span.Rows*span.Columns) {
				t.Errorf("%+v does not begin a whole band", span)
			}
			if (span.Columns > 0) != (span.Tensor == "a") {
				t.Errorf("%+v is mistaken for a matrix or a vector", span)
			}
		}
		if shard.Len() != layout.Len()/2 {
			t.Errorf("a shard has %d of %d values", shard.Len(), layout.Len())
		}
	}
	if covered != layout.Len() {
		t.Errorf("the shards have %d of %d values", covered, layout.Len())
	}
}
