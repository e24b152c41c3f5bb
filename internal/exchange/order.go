package exchange

// Need is what a [Worker]'s caller asks for.
type Need string

// The needs.
const (
	Train    Need = "train"     // to go on, having reached an order's Step or Seconds
	Rest     Need = "rest"      // that no exchange be under way
	Exchange Need = "exchange"  // one now that is sure to arrive, as at the end of an epoch that was validated
	EndEpoch Need = "end_epoch" // that the end of any other epoch arrive, with or without the weights
	Leave    Need = "leave"     // to hand over all that is left
)

// Order tells a [Worker]'s caller what to do: first to add, then to copy, and then to train. Orders
// must be obeyed in turn. One also comes unasked when an exchange ends.
type Order struct {
	// Add says that staging holds a correction: weights += staging. With a Share, it holds a target
	// instead: weights += Share * (staging - weights). No order is about tables, whose first values stay in staging.
	Add   bool    `json:"add"`
	Share float32 `json:"share"`

	// Adopt has the caller replace its shared buffers by those in staging.
	Adopt bool `json:"adopt"`

	// Copy has the caller write its weights to staging, and say so with [Worker.Copied].
	Copy bool `json:"copy"`

	// Either of these, unless it is 0, names a fragment. The window holds its correction, which goes by the Share
	// whatever Add says, or is to be given its weights. The caller then says [Worker.Passed]. Add and Copy leave fragments out.
	AddFragment  int `json:"add_fragment"`
	CopyFragment int `json:"copy_fragment"`
	// Sweeping says that the next order follows soon: with another fragment, or with the end of the exchange.
	Sweeping bool `json:"sweeping"`

	// Final ends the caller's wait. It trains, and asks again once it has taken Step steps in all or,
	// unless that is 0, after Seconds. While it is Exchanging, an order may come before that.
	Final      bool    `json:"final"`
	Step       int64   `json:"step"`
	Seconds    float64 `json:"seconds"`
	Exchanging bool    `json:"exchanging"`

	// Stop says that the job has stopped early.
	Stop bool `json:"stop"`
	// Period is the job's, as it is now.
	Period int `json:"period"`
	// The rest is the worker's [sparkjob.Assignment].
	Batch   int     `json:"batch"`
	Quota   int64   `json:"quota"`
	From    float64 `json:"begins"`
	To      float64 `json:"ends"`
	Damping float64 `json:"damping"`
}

// Add carries out an order's Add, Adopt and AddFragment on a flat vector of weights. It may be called beside any event.
func (w *Worker) Add(o Order, weights []float32) {
	add := func(from int, values []float32, share float32) {
		for i, x := range values {
			if share > 0 {
				x = share * (x - weights[from+i])
			}
			weights[from+i] += x
		}
	}
	for _, l := range w.links {
		for _, span := range l.shard {
			switch staged := w.staging[span.Offset:][:span.Len]; {
			case o.Adopt && span.Shared:
				copy(weights[span.Offset:], staged)
			case o.Add && !span.Buffer && span.Width == 0 && len(w.fragments) == 0:
				add(span.Offset, staged, o.Share)
			}
		}
	}
	w.inWindow(o.AddFragment, func(offset int, values []float32) { add(offset, values, o.Share) })
}

// Fill carries out an order's CopyFragment on a flat vector of weights.
func (w *Worker) Fill(fragment int, weights []float32) {
	w.inWindow(fragment, func(offset int, values []float32) { copy(values, weights[offset:]) })
}

// Load sets a fragment of a flat vector of weights to the published centre. It is for the same times as [Worker.Stage].
func (w *Worker) Load(fragment int, weights []float32) {
	w.Stage(fragment)
	w.inWindow(fragment, func(offset int, values []float32) { copy(weights[offset:], values) })
}

// inWindow calls f with each range of a fragment, unless that is 0: its place in the flat vector, and its part of the window.
func (w *Worker) inWindow(fragment int, f func(offset int, values []float32)) {
	if window := w.options.Window; fragment > 0 {
		for _, r := range w.fragments[fragment-1] {
			f(r.Offset, window[:r.Len])
			window = window[r.Len:]
		}
	}
}
