package exchange

import (
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// encode makes a push of the weights in staging. A lone worker's is exact wherever the job may return
// the centre: at its end, and at an epoch that may be the best.
func (l *Link) encode(header *sparkjob.Push) (easgd.Update, error) {
	mayBeBest := header.EpochEnd != nil && l.settings.Patience != nil && (header.EpochEnd.Weight > 0 || header.Scores != nil)
	if header.Values = l.settings.Lone && (header.Last || mayBeBest || l.replica.Unpruned()); header.Values {
		return l.replica.PushValues()
	}
	return l.replica.Push(max(1, l.state.Live), header.Last)
}

// transmitPending sends the push that is not acknowledged. A server that has restarted may lack any of
// a lone worker's pushes, and publishes nothing that would show which. So it gets all values anew.
func (l *Link) transmitPending() (err error) {
	if l.unsure {
		l.unsure, l.pending.Header.Values = false, true
		if l.pending.Update, err = l.replica.AllValues(); err != nil {
			return err
		}
	}
	l.transmit(l.pending.Transmit)
	return nil
}
