package sparkjob

import "github.com/sparsewire/sparsewire/easgd"

const (
	// A model of fewer weights is hardly pruned, so whitening has nothing to improve.
	fewestToWhiten = 4096
	// A matrix with a shorter side has too few directions to even out.
	narrowest = 8
	// One that is so many times longer than wide is a lookup table. A step touches little of it,
	// so whitening all of it would cost far more than training does.
	tableRatio = 1024
	// whiten hands over only what it sends. Below this density follow, which keeps the rest for later, does better.
	sparsest = 0.03
)

// ChooseRule fills in a rule that is empty: whiten, unless follow serves these settings or this model better.
func (s Settings) ChooseRule(l Layout) Settings {
	if s.Rule != "" {
		return s
	}
	l, inMatrices := s.Ruled(l), 0
	for _, t := range l {
		columns, _ := easgd.Bands(t.Shape)
		side := min(columns, t.Len()/max(1, columns))
		if t.Kind == Weight && side >= narrowest && t.Len()/side < tableRatio*side {
			inMatrices += t.Len()
		}
	}
	suits := !s.Lone && inMatrices >= fewestToWhiten && 2*inMatrices >= l.Weights()
	if s.Rule = RuleFollow; s.Bandwidth != "" || suits && (s.Density == nil || *s.Density >= sparsest && *s.Density < 1) {
		s.Rule = RuleWhiten
	}
	return s
}
