package sparkjob

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func parse(text string) (Settings, error) {
	var s Settings
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return s, err
	}
	return s, s.Validate()
}

func settings(t *testing.T, text string) Settings {
	t.Helper()
	s, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestABadSettingIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`{"workers": 0}`:                    "workers must be from 1",
		`{"rule": "sgd"}`:                   `rule must be "whiten", "follow"`,
		`{"period": 0}`:                     "period must be at least 1, got 0",
		`{"period": 2.5}`:                   "period must be a whole number, got number 2.5",
		`{"density": "low"}`:                "density must be a number, got string",
		`{"density": 0}`:                    "density must be above 0",
		`{"density": 0.5, "rule": "easgd"}`: `rule "easgd" is dense`,
		`{"staleness": -1}`:                 "staleness must be at least 0",
		`{"shards": 1000}`:                  "shards must be from 1 to 256",
		`{"patience": 0}`:                   "patience must be at least 1",
		`{"timeout": 0}`:                    "timeout must be above 0",
		`{"densty": 1}`:                     `unknown setting "densty"`,
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestDenseBytesAreThoseOfEASGDWithTheSameSettings(t *testing.T) {
	if got := settings(t, `{}`).DenseBytes(100, 80); got != 10*800 {
		t.Errorf("at easgd's own period: %d", got)
	}
	if got := settings(t, `{"period": 40}`).DenseBytes(100, 80); got != 2*800 {
		t.Errorf("at a period that was set: %d", got)
	}
}

func TestShardsCoverTheModelOnceAndEvenly(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		layout := Layout{{Name: "big", Shape: []int{300, 500}, Kind: Weight}}
		for i := range rng.IntN(30) {
			layout = append(layout, Tensor{fmt.Sprint(i), []int{rng.IntN(1 << rng.IntN(14))}, []Kind{Weight, Buffer, Frozen}[i%3], ""})
		}
		n := 1 + rng.IntN(8)
		flat := make([]float32, layout.Len())
		for _, shard := range layout.Split(n) {
			if share := float64(n*shard.Len()) / float64(len(flat)); share > 1.1 {
				t.Fatalf("a shard has %.2f times its share", share)
			}
			for _, block := range shard.View(flat) {
				for i := range block {
					block[i]++
				}
			}
		}
		if slices.Min(flat) != 1 || slices.Max(flat) != 1 {
			t.Fatalf("values are in %g to %g shards", slices.Min(flat), slices.Max(flat))
		}
	}
}

func TestALayoutThatDiffersIsExplained(t *testing.T) {
	w, frozen := Tensor{"w", []int{2, 3}, Weight, ""}, Tensor{"f", []int{1}, Frozen, "aa"}
	job := Layout{w, frozen}
	for want, model := range map[string]Layout{
		`lacks the job's tensor "f"`:       {w},
		`lacks the model's tensor "x"`:     {w, frozen, {Name: "x"}},
		`"w" has shape [3 2], but [2 3]`:   {{"w", []int{3, 2}, Weight, ""}, frozen},
		`"f" is of kind weight`:            {w, {"f", []int{1}, Weight, ""}},
		`frozen tensor "f" differs`:        {w, {"f", []int{1}, Frozen, "bb"}},
		`tensor "f" where the job has "w"`: {frozen, w},
	} {
		if err := job.Match(model); err == nil || !strings.Contains(err.Error(), want) || job.Digest() == model.Digest() {
			t.Errorf("got %v, want %q and another digest", err, want)
		}
	}
}

func FuzzDescription(f *testing.F) {
	f.Add(`{"job":"a","settings":{"shards":2},"layout":[{"name":"w","shape":[3,700],"kind":"weight"}]}`)
	f.Add(`{"job":"../a","settings":{},"layout":[{"name":"w","shape":[4294967296,4294967296],"kind":"weight"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var d Description
		if json.Unmarshal([]byte(text), &d) != nil || d.Validate() != nil {
			return
		}
		total := 0
		for _, shard := range d.Layout.Split(d.Settings.Shards) {
			total += shard.Len()
		}
		if total != d.Layout.Len() || total <= 0 || strings.Contains(d.Job, "/") {
			t.Fatalf("accepted job %q with %d values in shards of %d", d.Job, d.Layout.Len(), total)
		}
	})
}

// script drives Members as a server does.
type script struct {
	*Members
	t *testing.T
}

func newScript(t *testing.T, text string) script {
	s := settings(t, text)
	return script{NewMembers(s, NewPacer(s, Layout{{Shape: []int{1_000_000}, Kind: Weight}})), t}
}

func (s script) publishes() bool {
	due, _ := s.TakePublication(1)
	return due
}

func (s script) join(rank int, attempt int64, session string) *Member {
	s.t.Helper()
	member, err := s.Join(Identity{rank, attempt, session, ""}, nil, 0)
	if err != nil {
		s.t.Fatal(err)
	}
	return member
}

// push returns the workers that the push is one of, and whether it sets off a publication.
func (s script) push(member *Member, last bool) (int, bool) {
	s.t.Helper()
	workers, err := s.Admit(member, Push{Seq: member.Acked + 1, Last: last, Report: Report{Steps: 1}})
	if err != nil {
		s.t.Fatal(err)
	}
	s.Applied(member, 1)
	return workers, s.publishes()
}

func TestAPublicationComesOnceInAsManyPushesAsThereAreWorkers(t *testing.T) {
	s := newScript(t, `{"workers": 3}`)
	a, _, c := s.join(0, 0, "a"), s.join(1, 0, "b"), s.join(2, 0, "c")
	var got []bool
	for i := range 7 {
		if i == 3 {
			s.Leave(c)
		}
		_, published := s.push(a, false)
		got = append(got, published)
	}
	if want := []bool{false, false, true, false, true, false, true}; !slices.Equal(got, want) || a.Due != 3 {
		t.Errorf("got %v and due %d, want %v and 3", got, a.Due, want)
	}
}

func TestEachPushIsAdmittedOnce(t *testing.T) {
	s := newScript(t, `{}`)
	a := s.join(0, 0, "a")
	s.push(a, false)
	s.Leave(a)
	a, err := s.Join(a.Identity, &Resume{}, 0)
	if err != nil || a.Acked != 1 {
		t.Fatalf("resuming: %+v, %v", a, err)
	}
	if workers, err := s.Admit(a, Push{Seq: 1}); workers != 0 || err != nil {
		t.Errorf("a repeat: %d, %v", workers, err)
	}
	for _, seq := range []uint64{0, 3} {
		if _, err := s.Admit(a, Push{Seq: seq}); err == nil {
			t.Errorf("push %d was admitted after push 1", seq)
		}
	}
}

func TestANewerAttemptFencesAnOlder(t *testing.T) {
	s := newScript(t, `{}`)
	old := s.join(0, 5, "old")
	s.join(0, 9, "new")
	_, pushErr := s.Admit(old, Push{Seq: 1})
	_, resumeErr := s.Join(Identity{0, 9, "old", ""}, &Resume{}, 0)
	_, zombieErr := s.Join(Identity{0, 7, "late", ""}, nil, 0)
	if !errors.Is(pushErr, ErrFenced) || !errors.Is(resumeErr, ErrFenced) || !errors.Is(zombieErr, ErrFenced) || s.Live() != 1 {
		t.Errorf("got %v, %v, %v with %d live", pushErr, resumeErr, zombieErr, s.Live())
	}
}

func TestStalenessHoldsBackTheFastest(t *testing.T) {
	s := newScript(t, `{"workers": 2, "staleness": 1}`)
	fast, slow := s.join(0, 0, "a"), s.join(1, 0, "b")
	var got []bool
	for _, member := range []*Member{fast, fast, slow, fast} {
		s.push(member, false)
		got = append(got, s.MayProceed(fast))
	}
	s.Leave(slow)
	if want := []bool{true, false, true, false}; !slices.Equal(got, want) || !s.MayProceed(fast) {
		t.Errorf("got %v, want %v and no waiting for a worker that has left", got, want)
	}
}

func TestLastPushesAreWeightedAsOneMean(t *testing.T) {
	s := newScript(t, `{"workers": 4}`)
	a, b, idle := s.join(0, 0, "a"), s.join(1, 0, "b"), s.join(2, 0, "c")
	if _, err := s.Admit(idle, Push{Seq: 1, Last: true}); err != nil {
		t.Fatal(err)
	}
	s.Applied(idle, 1)
	first, _ := s.push(a, true)
	second, _ := s.push(b, true)
	later, _ := s.push(s.join(3, 0, "d"), true)
	if first != 2 || second != 2 || later != 1 {
		t.Errorf("got shares of 1/%d, 1/%d and 1/%d, want 1/2, 1/2 and 1/1", first, second, later)
	}
}

func TestEarlyStoppingWeighsAllWorkersAndKeepsTheBest(t *testing.T) {
	p := NewProgress(settings(t, `{"workers": 3, "patience": 2}`))
	p.Record(2, Report{}, true, 0) // no rows
	var kept []int
	for epoch, loss := range []float64{3, 1, 2, 2} {
		if p.Stopped() {
			t.Fatalf("stopped before epoch %d", epoch+1)
		}
		first := p.Record(0, Report{Steps: 1, Samples: 10, Loss: new(float32(1)), EpochEnd: &EpochEnd{loss + 3, 1}}, false, 0)
		if p.Record(1, Report{Steps: 3, Samples: 30, Loss: new(float32(5)), EpochEnd: &EpochEnd{loss - 1, 3}}, false, 0) && !first {
			kept = append(kept, epoch+1)
		}
	}
	best := p.History()[1]
	if !p.Stopped() || p.Totals().BestEpoch != 2 || !slices.Equal(kept, []int{1, 2}) {
		t.Errorf("totals %+v, kept %v", p.Totals(), kept)
	}
	if *best.ValidationLoss != 1 || *best.Loss != 4 || best.Samples != 40 || p.Position(1).Steps != 12 || p.Position(1).Epochs != 4 {
		t.Errorf("epoch 2 has losses %g and %g, %d samples; rank 1 is at %v", *best.Loss, *best.ValidationLoss, best.Samples, p.Position(1))
	}
}

func TestOnlyASilentWorkerLosesItsLease(t *testing.T) {
	s := newScript(t, `{"workers": 2, "staleness": 0, "lease": 5}`)
	waiting, frozen := s.join(0, 0, "a"), s.join(1, 0, "b")
	s.push(waiting, false)
	if early, late := s.Expire(4), s.Expire(9); len(early) > 0 || !slices.Equal(late, []*Member{frozen}) {
		t.Fatalf("expired: %v after 4 s, %v after 9 s", early, late)
	}
	if !s.MayProceed(waiting) || !s.publishes() || s.Describe(9)[1].State != "expired" {
		t.Errorf("the round did not end without the frozen worker: %+v", s.Describe(9))
	}
}

func TestProgressSurvivesACheckpoint(t *testing.T) {
	p := NewProgress(settings(t, `{"workers": 2}`))
	for _, rank := range []int{0, 1, 0} {
		p.Record(rank, Report{Steps: 5, Samples: 50, Loss: new(float32(2)), EpochEnd: &EpochEnd{}}, false, 0)
	}
	p.Record(1, Report{Steps: 3, Samples: 30}, false, 0)
	data, err := json.Marshal(p.Save())
	var record Record
	if err := errors.Join(err, json.Unmarshal(data, &record)); err != nil {
		t.Fatal(err)
	}
	if got := RestoreProgress(settings(t, `{"workers": 3}`), record).Position(2); got != (Position{Epochs: 1, Samples: 60}) {
		t.Errorf("with another number of workers, a rank starts at %+v", got)
	}
	same := RestoreProgress(settings(t, `{"workers": 2}`), record)
	at := same.Position(1)
	same.Record(1, Report{Steps: 2, Samples: 20, EpochEnd: &EpochEnd{}}, false, 0)
	if history := same.History(); at.Steps != 8 || at.Epochs != 1 || at.EpochSteps != 3 || len(history) != 2 || history[1].Samples != 100 {
		t.Errorf("rank 1 went on from %+v to the history %+v", at, history)
	}
}

func TestAPushCountsByItsBatchAmongThoseWhoTrainWithIt(t *testing.T) {
	m := newScript(t, `{"workers": 3}`).Members
	var members []*Member
	for rank, samples := range []int64{80, 240, 0} {
		member, err := m.Join(Identity{Rank: rank}, nil, 0)
		if _, admitErr := m.Admit(member, Push{Seq: 1, Report: Report{Steps: 10, Samples: samples}}); err != nil || admitErr != nil {
			t.Fatal(err, admitErr)
		}
		members = append(members, member)
	}
	small, large, silent := m.Weight(members[0]), m.Weight(members[1]), m.Weight(members[2])
	if m.Leave(members[0]); small != 0.5 || large != 1.5 || silent != 1 || m.Weight(members[1]) != 1 {
		t.Errorf("got %g, %g and %g, and then %g", small, large, silent, m.Weight(members[1]))
	}
}
