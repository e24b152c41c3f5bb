package server

import (
	"sync/atomic"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// tallies count the encoded bytes of each block, to show which tensors cost most.
type tallies struct{ up, down tally }

type tally []atomic.Int64

func newTallies(shard sparkjob.Shard) tallies {
	return tallies{make(tally, len(shard)), make(tally, len(shard))}
}

// add counts an update that is known to be well-formed.
func (t tally) add(u easgd.Update) {
	_ = u.Each(len(t), func(id int, body []byte) error {
		t[id].Add(int64(len(body)))
		return nil
	})
}

func (t tallies) byTensor(shard sparkjob.Shard) map[string]sparkjob.Traffic {
	tensors := map[string]sparkjob.Traffic{}
	for id, span := range shard {
		traffic := tensors[span.Tensor]
		traffic.Add(sparkjob.Traffic{Up: t.up[id].Load(), Down: t.down[id].Load()})
		tensors[span.Tensor] = traffic
	}
	return tensors
}
