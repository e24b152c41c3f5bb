package exchange

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// BenchmarkPush times all that a server decides and computes for one push, with its share of
// the publications and the replies. The model is small, so that any cost of more workers shows.
func BenchmarkPush(b *testing.B) {
	for _, workers := range []int{16, 1000} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			settings := sparkjob.DefaultSettings()
			settings.Workers, settings.BatchSize = workers, 32
			shard, staging := layout.Split(1)[0], make([]float32, layout.Len())
			c := must(NewCenter(State{Description: sparkjob.Description{Settings: settings, Layout: layout}}, make([]float32, layout.Len()), Options{}))
			replica := easgd.NewReplica(settings.ExchangeRule(), shard.Blocks(), shard.View(staging))
			copy(staging, normal(rand.New(rand.NewPCG(0, 0)), len(staging), 1))
			update := must(replica.Push(easgd.PushOptions{Workers: workers, Density: settings.Pacing().Density, Buffers: true}))

			var carryOut func([]Action)
			carryOut = func(actions []Action) {
				for _, action := range actions {
					switch a := action.(type) {
					case Send:
						carryOut(c.Sent(0, a.Conn))
					case Work:
						a.Run()
						carryOut(c.Finish(0, a))
					}
				}
			}
			for rank := range workers {
				carryOut(c.Join(0, Conn(rank), sparkjob.Hello{Identity: sparkjob.Identity{Rank: rank}, LayoutDigest: c.LayoutDigest}))
			}
			report := sparkjob.Report{Steps: 24, Samples: 24 * 32, Batch: 32, StepSeconds: 0.01, Planned: 1 << 39, Loss: new(float32(1))}
			for i := 0; b.Loop(); i++ {
				header := sparkjob.Push{Seq: uint64(1 + i/workers), Version: c.values.Version(), Report: report}
				carryOut(c.Push(0, Conn(i%workers), c.Check(header, update)))
			}
			if c.members.Live() != workers {
				b.Fatal("some workers were refused")
			}
		})
	}
}
