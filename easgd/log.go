package easgd

// publicationLog keeps the latest publications: as many as fit its limit in
// bytes, and always the newest.
type publicationLog struct {
	records     []Update
	size, limit int
}

func (l *publicationLog) append(d Update) {
	l.records = append(l.records, d)
	l.size += cost(d)
	for len(l.records) > 1 && l.size > l.limit {
		l.size -= cost(l.records[0])
		l.records[0], l.records = nil, l.records[1:]
	}
}

// runOverhead is the memory that a run takes beside its bytes.
const runOverhead = 24

// cost is above zero, so that empty publications cannot pile up.
func cost(d Update) int { return d.Size() + runOverhead*(1+len(d)) }

// last returns the n newest publications as one update, if it still has them.
func (l *publicationLog) last(n uint64) (u Update, ok bool) {
	if n > uint64(len(l.records)) {
		return nil, false
	}
	for _, d := range l.records[len(l.records)-int(n):] {
		u = append(u, d...)
	}
	return u, true
}
