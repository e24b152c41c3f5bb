package sparkjob

import "math"

const (
	// grace is the share of a period for which a round waits for a push that is overdue.
	grace = 0.5
	// leastPause is the share of a period for which a worker trains on a new centre, however late that came.
	leastPause = 0.25
	// leadGain is the share of a push's miss that is made up for in the next round.
	leadGain = 0.3
	// MostPeriods is how many periods of steps a worker may take in one round.
	MostPeriods = 4
)

// rounds lines the pushes of a job up in time, without making any worker wait.
//
// A round's publication is late for each worker by the time since its own push, and lateness
// costs quality. So each is told when to push next, such that all pushes arrive together
// whatever the workers' speeds and links. The time between rounds is that in which the mean
// worker takes a period of steps. A round ends when all who took part in the one before have
// pushed, or when they are overdue.
type rounds struct {
	pacer   *Pacer
	number  int // of the open round; members of a new job count as having taken part in round 0
	awaited int // live members that took part in the round before, and not yet in this one
	present int // live members that have taken part in this one

	began, first   float64 // when the open round began, and had its first push
	arrivals       mean    // of its pushes
	seconds, steps float64 // that its members took since their pushes before
	longest        float64 // of those times

	stepSeconds, roundSeconds float64 // estimates; 0 while unknown
	aim                       float64 // when the open round's pushes should arrive; 0 while unknown
}

// attendance is one member's part in the rounds.
type attendance struct {
	round  int     // the latest in which it took part
	pushed float64 // when; 0 before it has
	steps  int64   // since then
	aim    float64 // when its next push should arrive, if it has been told
	lead   float64 // the time that its reply and its push spend on their way
}

// period is the steps of a round. In a job that is [Settings.Staggered], that is one turn.
func (r *rounds) period() float64 { return float64(r.pacer.Pacing().Period) / float64(r.pacer.Turns()) }

// newAttendance has only the first round wait for a newcomer.
func (r *rounds) newAttendance() attendance {
	if r.number == 1 && r.arrivals.Weight == 0 {
		return attendance{}
	}
	return attendance{round: -1}
}

// count adds a live member or, with a sign of -1, takes it out.
func (r *rounds) count(t *attendance, sign int) {
	switch t.round {
	case r.number:
		r.present += sign
	case r.number - 1:
		r.awaited += sign
	}
}

// arrive notes a push. The member must not be counted meanwhile. joined is when it did.
func (r *rounds) arrive(t *attendance, joined, now float64) {
	if r.arrivals.Weight == 0 {
		r.first = now
	}
	r.arrivals.add(now, 1)
	if t.pushed == 0 { // its time includes its start
		r.longest = max(r.longest, now-joined)
	} else if t.steps > 0 {
		r.seconds, r.steps = r.seconds+bounded(now-t.pushed, r.roundSeconds), r.steps+float64(t.steps)
		r.longest = max(r.longest, now-t.pushed)
	}
	// A push that comes before it was asked for, as at the end of an epoch, says nothing of the way.
	if miss := now - t.aim; t.aim > 0 && miss > -t.lead {
		t.lead += leadGain * min(miss, r.period()*r.stepSeconds/2)
	}
	*t = attendance{round: r.number, pushed: now, lead: t.lead}
}

// bounded keeps one long wait from spoiling an estimate.
func bounded(sample, estimate float64) float64 {
	if estimate == 0 {
		return sample
	}
	return min(sample, 2*estimate)
}

// revise moves an estimate towards a sample, or all the way if it was far too high.
func revise(estimate, sample float64) float64 {
	if estimate == 0 || sample < estimate/2 {
		return sample
	}
	return (estimate + bounded(sample, estimate)) / 2
}

// deadline is when the open round ends, whoever is missing.
func (r *rounds) deadline() float64 {
	switch turns := float64(r.pacer.Turns()); {
	case r.arrivals.Weight == 0:
		return math.Inf(1)
	case r.awaited == 0:
		return r.first
	case r.roundSeconds == 0:
		return r.first + grace*turns*r.longest
	default:
		return max(r.first, r.began+r.roundSeconds) + grace*max(r.roundSeconds, (turns-1)*r.period()*r.stepSeconds)
	}
}

// end begins the next round.
func (r *rounds) end(now float64) {
	if r.steps > 0 {
		r.stepSeconds = revise(r.stepSeconds, r.seconds/r.steps)
		r.roundSeconds = revise(r.roundSeconds, now-r.began)
	}
	before, steps := r.period(), r.period()
	if r.stepSeconds > 0 {
		steps = (now - r.began) / r.stepSeconds
	}
	r.pacer.endRound(steps)
	r.roundSeconds *= r.period() / before
	next := rounds{pacer: r.pacer, number: r.number + 1, awaited: r.present, began: now, stepSeconds: r.stepSeconds, roundSeconds: r.roundSeconds}
	if length := r.period() * r.stepSeconds; length > 0 {
		next.aim = max(r.arrivals.Sum/r.arrivals.Weight, now-length/4) + length
	}
	*r = next
}

// pause returns for how long a member that is sent a publication now should train before it pushes.
func (r *rounds) pause(t *attendance, now float64) float64 {
	if r.aim == 0 {
		return 0
	}
	seconds := max(r.aim-t.lead-now, leastPause*r.period()*r.stepSeconds)
	t.aim = now + seconds + t.lead
	return seconds
}
