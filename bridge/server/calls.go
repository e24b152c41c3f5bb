package server

import (
	"time"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/internal/exchange"
	"github.com/sparsewire/sparsewire/sparkjob"
)

// minTokenLen keeps a client from guarding its job with a guessable token.
const minTokenLen = 16

func (s *service) List(call arrowio.Call) ([]arrowio.Listing, error) {
	var listings []arrowio.Listing
	for _, j := range s.visible(call.Token) {
		listings = append(listings, arrowio.Listing{
			Name: j.Job, Ticket: sparkjob.Request{Job: j.Job}, Values: j.center.Shard.Len(), Status: j.status(false),
		})
	}
	return listings, nil
}

func (s *service) Put(call arrowio.Call, readCommand func() ([]byte, error), in *arrowio.ValueReader) (err error) {
	if err := s.requireServerToken(call, "create"); err != nil {
		return err
	}
	command, err := readCommand()
	if err != nil {
		return err
	}
	spec := sparkjob.Spec{Description: sparkjob.Description{Settings: sparkjob.DefaultSettings()}}
	if err := arrowio.Unmarshal(command, &spec); err != nil {
		return err
	}
	if err := spec.Validate(); err != nil {
		return invalid(err)
	}
	if len(spec.Token) < minTokenLen {
		return arrowio.Errorf(arrowio.Invalid, "a job's token needs at least %d characters", minTokenLen)
	}
	if err := s.claim(spec.Description); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.release(spec.Job)
		}
	}()
	values := make([]float32, spec.Settings.Split(spec.Layout)[spec.Shard].Len())
	read := make(chan error, 1)
	go func() { read <- in.ReadAll(values) }() // ends with the call, at the latest
	select {
	case err = <-read:
	case <-time.After(spec.Settings.Deadline()):
		err = arrowio.Errorf(arrowio.Timeout, "the initial values did not arrive within the job's timeout")
	}
	if err != nil {
		return err
	}
	j := s.newJob(spec.Description, hashToken(spec.Token))
	center, err := exchange.NewCenter(exchange.State{Description: spec.Description, Progress: spec.Progress}, values, j.options())
	if err == nil {
		err = j.openRows(s)
	}
	if err != nil {
		return wireError(err)
	}
	j.start(center, center.Checkpoint())
	s.add(j)
	j.log.Info("job created", "values", len(values), "workers", j.Settings.Workers, "rule", j.Settings.Rule)
	return nil
}

func (s *service) Get(call arrowio.Call, ticket []byte, out *arrowio.ValueWriter) error {
	j, request, err := s.open(call, ticket)
	if err != nil {
		return err
	}
	select {
	case <-j.recovered: // at the latest after a lease
	case <-call.Done():
		return call.Err()
	}
	if request.Best {
		best, err := ask(j, func(c *exchange.Center) ([]float32, error) { return c.Best(request.Epoch) })
		if err != nil {
			return err
		}
		return out.Write(best)
	}
	for block := range j.center.Blocks() {
		if err := out.Write(block); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) Act(call arrowio.Call, action string, body []byte) (any, error) {
	j, request, err := s.open(call, body)
	if err != nil {
		return nil, err
	}
	switch action {
	case sparkjob.ActionDescribe:
		return sparkjob.Manifest{Description: j.Description, LayoutDigest: j.center.LayoutDigest, Blocks: j.center.Shard}, nil
	case sparkjob.ActionStatus:
		return j.status(request.Detail), nil
	case sparkjob.ActionProgress:
		return ask(j, func(c *exchange.Center) (any, error) { return c.Progress(), nil })
	case sparkjob.ActionAbort:
		j.abort(request.Reason)
		return struct{}{}, nil
	case sparkjob.ActionStop:
		return ask(j, func(c *exchange.Center) (any, error) { c.Stop(); return struct{}{}, nil })
	case sparkjob.ActionPostNote, sparkjob.ActionListNotes, sparkjob.ActionReadNote:
		call.ChargeTo(&j.meter)
		return j.actOnNotes(call, action, request)
	case sparkjob.ActionDelete:
		if err := s.requireServerToken(call, "delete"); err != nil {
			return nil, err
		}
		s.remove(j, "its owner has closed it")
		return struct{}{}, nil
	default:
		return nil, arrowio.Errorf(arrowio.Invalid, "unknown action %.64q", action)
	}
}

func (j *job) actOnNotes(call arrowio.Call, action string, request sparkjob.Request) (any, error) {
	switch {
	case request.Note == nil:
		return nil, arrowio.Errorf(arrowio.Invalid, "action %q needs a note", action)
	case action == sparkjob.ActionPostNote:
		return struct{}{}, j.postNote(call, *request.Note)
	case action == sparkjob.ActionReadNote:
		return ask(j, func(c *exchange.Center) (any, error) { return c.ReadNote(request) })
	default:
		return ask(j, func(c *exchange.Center) (any, error) { return c.ListNotes(request) })
	}
}

func (s *service) Exchange(call arrowio.Call, command []byte, stream *arrowio.Stream) error {
	var hello sparkjob.Hello
	if err := arrowio.Unmarshal(command, &hello); err != nil {
		return err
	}
	j, err := s.find(call, hello.Job)
	if err != nil {
		return err
	}
	if hello.Rows {
		return j.serveRows(call, hello, stream)
	}
	call.ChargeTo(&j.meter)
	return j.serve(call, hello, stream)
}

func invalid(err error) error { return arrowio.Errorf(arrowio.Invalid, "%v", err) }
