package server

import (
	"context"
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/easgd"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// recovery is a job's way back after its server has restarted.
//
// The checkpoint is old, but every worker's replica holds the published centre. So
// the job takes no push until the workers that were live are back, or a lease has
// passed. It then adopts the newest replica, if that is newer than the checkpoint.
// Its fields are guarded by the job's mutex.
type recovery struct {
	restarts  int
	recovered chan struct{} // closed once pushes are taken
	// restored is the checkpoint's version, and afterwards the last of the old versions
	// that the centre takes into account.
	restored uint64
	base     uint64   // the first version since the restart
	donor    *session // is uploading its replica
}

func (r *recovery) recovering() bool {
	select {
	case <-r.recovered:
		return false
	default:
		return true
	}
}

// predates reports whether a version is from before the restart.
func (r *recovery) predates(version uint64) bool { return r.recovering() || version < r.base }

// awaitRecovery returns once the job takes pushes, having uploaded this worker's
// replica if it is the one that is needed.
func (s *session) awaitRecovery(ctx context.Context) error {
	j := s.job
	for j.recovering() {
		if j.chooseDonor(s) {
			return s.donate()
		}
		select {
		case <-s.news: // at least whenever the job is tended
		case <-j.recovered:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (j *job) chooseDonor(s *session) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.recovering() || j.donor != nil && j.sessions[j.donor.member.Rank] == j.donor {
		return false
	}
	var newest *session
	for _, other := range j.sessions {
		if other.resume != nil && (newest == nil || other.resume.Version > newest.resume.Version ||
			other.resume.Version == newest.resume.Version && other == s) {
			newest = other
		}
	}
	if allBack := newest != nil && len(j.sessions) >= newest.resume.Live; !allBack && j.now() < j.Settings.Lease {
		return false
	}
	if newest == nil || newest.resume.Version <= j.restored {
		_ = j.finishRecovery(nil, 0) // fails only for a replica
		return false
	}
	if newest == s {
		j.donor = s
	}
	return newest == s
}

func (s *session) donate() error {
	j := s.job
	if err := s.stream.Send(sparkjob.Reply{Upload: true}, nil); err != nil {
		return err
	}
	// If the donor freezes, the next best worker takes its place.
	defer time.AfterFunc(j.Settings.Deadline()/2, func() {
		s.end(arrowio.Errorf(arrowio.Unavailable, "the replica did not arrive in time"))
	}).Stop()
	replica, err := s.stream.Receive(new(sparkjob.Push), j.packetLimit)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.donor != s || !j.recovering() {
		return arrowio.Errorf(arrowio.Unavailable, "another replica was taken instead")
	}
	if err := j.finishRecovery(append(easgd.Update{}, replica...), s.resume.Version); err != nil {
		return invalid(j.shard.Explain(err))
	}
	return nil
}

// finishRecovery goes on from a replica at some version or, if it is nil, from the checkpoint.
func (j *job) finishRecovery(replica easgd.Update, version uint64) error {
	if replica == nil {
		version = j.restored + 1 // a checkpoint also holds what was not published yet
	}
	// Publications are rarer than microseconds, so the clock is ahead of every old version.
	base := max(uint64(time.Now().UnixMicro()), version+1<<20)
	if err := j.center.Rebase(base, replica, version); err != nil {
		return err
	}
	j.members.Rebase(base, j.now())
	j.restored, j.base = version, base
	close(j.recovered)
	j.log.Info("job recovered", "from_replica", replica != nil, "workers", len(j.sessions))
	return nil
}
