package exchange

// Receipt names a rank's latest push that is in the centre. If its ack was lost with the server,
// its worker sends it again, and the receipt keeps it from counting twice.
type Receipt struct {
	Rank    int    `json:"rank"`
	Session string `json:"session"`
	Seq     uint64 `json:"seq"`
	// Due is the first version that carries it.
	Due uint64 `json:"due"`
}

// leavers orders last pushes against all that outlives the server.
//
// A last push is a whole unpruned move, and nothing follows that could make up for it. So no checkpoint or publication
// may hold it unless a stored receipt says so: it is applied while neither is under way, and the next publication
// waits for the journal. Other pushes cannot afford that wait, and their receipts may be stored late.
type leavers struct {
	waiting  []Work
	applying int
	unacked  int // those that are being applied, and those that wait for a write
}

// applyLast starts the last pushes that wait, if it may.
func (c *Center) applyLast() {
	if l := &c.leavers; !c.rewriting && !c.storage.checkpoints.running {
		for _, work := range l.waiting {
			c.do(work)
		}
		l.applying, l.unacked, l.waiting = l.applying+len(l.waiting), l.unacked+len(l.waiting), nil
	}
}

func (c *Center) receipts() (all []Receipt) {
	if c.recovery.active {
		return c.recovery.stored
	}
	for _, r := range c.ranks {
		if r.receipt.Seq > 0 {
			all = append(all, r.receipt)
		}
	}
	return all
}

// keepReceipts takes those of the stored ones that are due by a version. They are due at base from now on.
func (c *Center) keepReceipts(stored []Receipt, version, base uint64) {
	for _, r := range stored {
		if r.Due <= version && r.Rank >= 0 && r.Rank < len(c.ranks) {
			r.Due = base
			c.ranks[r.Rank].receipt = r
		}
	}
}
