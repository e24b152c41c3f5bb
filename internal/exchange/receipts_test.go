package exchange

import (
	"testing"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// The first worker is fast, and its downlink slow enough for the server to die before its last ack has come.
func TestALastPushWhoseAckIsLostInARestartCountsOnce(t *testing.T) {
	for name, holds := range map[string]func(*server) bool{
		"the checkpoint":           func(s *server) bool { return len(s.checkpointed) > 0 },
		"another worker's replica": func(s *server) bool { return len(s.carried[s.center.values.Version()-1]) > 0 },
		"nothing":                  func(s *server) bool { return len(s.left) > 0 },
	} {
		for _, rule := range []string{sparkjob.RuleWhiten, sparkjob.RuleFollow} {
			settings := sparkjob.DefaultSettings()
			if settings.Rule, settings.Workers = rule, 2; name == "the checkpoint" {
				settings.CheckpointSeconds = 0.1
			}
			s := newSimulation(1, settings)
			first, srv := s.launch(0, 0, 0.5, fastRoute), s.servers[0]
			s.launch(1, 0, 1, fastRoute)
			s.runUntil(1e4, func() bool { return first.worker != nil && first.worker.left })
			first.wires[0].downFree = s.now + 30
			if !s.runUntil(20, func() bool { return holds(srv) }) || first.finished {
				t.Fatalf("%s never held the push before its ack", name)
			}
			srv.kill(0.1)
			s.runUntil(100, func() bool { return srv.center != nil && !srv.center.Recovering() })
			if holds := len(srv.left) > 0; holds != (name != "nothing") {
				t.Errorf("%s held the push, and the restored centre holds it: %v", name, holds)
			}
			s.run()
			s.report(t, name+" holds it")
		}
	}
}
