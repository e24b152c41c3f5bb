package exchange

import "github.com/sparsewire/sparsewire/sparkjob"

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
	// for all but the tables instead: weights += Share * (staging - weights).
	Add   bool    `json:"add"`
	Share float32 `json:"share"`
	// Partial follows a partial copy. The tables then hold a correction only in the Rows that start at
	// these places. With Resend, the rows of that copy must be in the next one too.
	Partial bool    `json:"partial"`
	Rows    []int64 `json:"-"`
	Resend  bool    `json:"resend"`

	// Adopt has the caller replace its shared buffers by those in staging.
	Adopt bool `json:"adopt"`

	// Copy has the caller write its weights to staging, and say so with [Worker.Copied]. With Whole, that must not be partial.
	Copy  bool `json:"copy"`
	Whole bool `json:"whole"`

	// Final ends the caller's wait. It trains, and asks again once it has taken Step steps in all or,
	// unless that is 0, after Seconds. While it is Exchanging, an order may come before that.
	Final      bool    `json:"final"`
	Step       int64   `json:"step"`
	Seconds    float64 `json:"seconds"`
	Exchanging bool    `json:"exchanging"`

	// Stop says that the job has stopped early.
	Stop bool `json:"stop"`
	// The rest is the worker's [sparkjob.Assignment].
	Batch   int     `json:"batch"`
	Quota   int64   `json:"quota"`
	From    float64 `json:"begins"`
	To      float64 `json:"ends"`
	Damping float64 `json:"damping"`
}

// Copied is what a caller says of the weights that it has written to staging.
type Copied struct {
	Report sparkjob.Report `json:"report"`
	// Partial says that of the job's tables, staging holds only the Rows that start at these places. They must
	// include all that have moved since the copy before. The exchange then costs nothing for the other rows.
	Partial bool    `json:"partial"`
	Rows    []int64 `json:"-"`
}

// Add carries out an order's Add and Adopt on a flat vector of weights. It may be called beside any event.
func (w *Worker) Add(o Order, weights []float32) {
	add := func(from, n int, share float32) {
		for i, x := range w.staging[from : from+n] {
			if share > 0 {
				x = share * (x - weights[from+i])
			}
			weights[from+i] += x
		}
	}
	for _, l := range w.links {
		for _, span := range l.shard {
			switch {
			case o.Adopt && span.Shared:
				copy(weights[span.Offset:][:span.Len], w.staging[span.Offset:])
			case !o.Add || span.Buffer:
			case span.Width == 0:
				add(span.Offset, span.Len, o.Share)
			case !o.Partial:
				add(span.Offset, span.Len, 0)
			}
		}
		for _, row := range l.shard.RowsAt(o.Rows) {
			span := l.shard[row.Block]
			add(span.Offset+row.Index*span.Width, span.Width, 0)
		}
	}
}
