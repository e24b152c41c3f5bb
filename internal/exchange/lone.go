package exchange

// transmitPending sends the push that is not acknowledged. A server that has restarted may lack any of
// a lone worker's pushes, and publishes nothing that would show which. So it gets all values anew.
func (l *Link) transmitPending() (err error) {
	if l.unsure {
		l.unsure, l.pending.Header.Values = false, true
		if l.pending.Update, err = l.replica.Snapshot(true); err != nil {
			return err
		}
	}
	l.transmit(l.pending.Transmit)
	return nil
}
