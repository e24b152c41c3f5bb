package keyed

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// The operations on a stream for rows.
const (
	OpExchange = "exchange" // its data are requests, and those of the answer replies
	OpLoad     = "load"     // its data are a file of rows
	OpPart     = "part"     // the answer's data are a file of rows, in any number of packets
)

// Header heads each packet to a shard.
type Header struct {
	Op string `json:"op"`
	// Worker may be left out after the first packet of a stream. Seq counts its exchanges that push, from 1.
	Worker *sparkjob.Identity `json:"worker,omitempty"`
	Seq    uint64             `json:"seq,omitempty"`
	// Exact has values travel as float32, both ways.
	Exact bool `json:"exact,omitempty"`
	// A part has the rows that have changed Since a cut, or else those of the Best epoch.
	Since Cut `json:"since,omitzero"`
	Best  int `json:"best,omitempty"`
}

// Answer heads each packet from a shard.
type Answer struct {
	// More says that the next packet goes on with the part.
	More bool `json:"more,omitempty"`
	// Cut is the part's, and Whole says that it has all rows.
	Cut   Cut  `json:"cut,omitzero"`
	Whole bool `json:"whole,omitempty"`
}

// Cut names the moment at which a part was written. It means nothing once its shard has restarted.
type Cut struct {
	Life   string `json:"life"`
	Number uint16 `json:"number"`
}

// The refusals of a Store. Any other error is the disk's.
var (
	ErrFull    = errors.New("the shard has no memory for more rows")
	ErrInvalid = errors.New("bad request for rows")
	ErrNoBest  = errors.New("the shard does not have the rows of that epoch")
)

// Options are what a Store must know of its server.
type Options struct {
	// Dir is its own folder.
	Dir string
	// Logged has all that it has answered outlive its process, and Synced also its machine.
	Logged, Synced bool
	// Borrow reports whether it may take so many bytes more.
	Borrow func(bytes int64) bool
}

// receipt names a rank's latest push.
type receipt struct {
	sparkjob.Identity
	Seq uint64
}

// Store is a [Shard] that applies each push once, and loses none that it has answered.
type Store struct {
	Options
	settings sparkjob.Settings
	values   atomic.Int64

	mu       sync.Mutex
	shard    *Shard
	receipts map[int]receipt
	life     string
	log      changeLog
}

// Open takes up what its folder holds.
func Open(settings sparkjob.Settings, o Options) (*Store, error) {
	s := &Store{Options: o, settings: settings, shard: NewShard(settings), receipts: map[int]receipt{}, life: rand.Text()}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil || !o.Logged {
		return s, err
	}
	if err := s.recover(); err != nil {
		return nil, fmt.Errorf("the rows in %s cannot be read: %w", o.Dir, err)
	}
	if !o.Borrow(s.shard.bytes()) {
		s.Close()
		return nil, ErrFull
	}
	return s, nil
}

// Close leaves the folder as it is.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.close()
}

// Values counts those of all rows. It never waits.
func (s *Store) Values() int { return int(s.values.Load()) }

// Exchange applies a worker's push, unless it has before, and returns the replies.
func (s *Store) Exchange(h Header, message []byte) ([]byte, error) {
	requests, err := DecodeRequests(s.settings.Keyed, message, h.Exact)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	replies, err := s.exchange(h, message, requests)
	return EncodeReplies(requests, replies, h.Exact), err
}

func (s *Store) exchange(h Header, message []byte, requests []Request) ([]Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !Pushes(requests) {
		return s.shard.Answer(requests), nil
	}
	if h.Worker == nil || h.Worker.Rank < 0 || h.Worker.Rank >= s.settings.Workers || h.Seq == 0 {
		return nil, fmt.Errorf("%w: a push needs its number, and a rank of the job", ErrInvalid)
	}
	switch last, known := s.receipts[h.Worker.Rank]; {
	case known && last.Session == h.Worker.Session && h.Seq <= last.Seq:
	case known && last.Session != h.Worker.Session && (h.Worker.Attempt < last.Attempt || h.Worker.Attempt == last.Attempt && h.Seq > 1):
		return nil, sparkjob.ErrFenced
	default:
		if err := s.change(h, message, s.shard.Growth(requests), func() error { s.apply(h, requests); return nil }); err != nil {
			return nil, err
		}
	}
	return s.shard.Answer(requests), nil
}

func (s *Store) apply(h Header, requests []Request) {
	s.shard.Apply(requests)
	s.receipts[h.Worker.Rank] = receipt{*h.Worker, h.Seq}
	for _, r := range requests {
		s.log.work += len(r.Moved) + len(r.Seen)
	}
}

// Load is [Shard.Load], and changes nothing if the file is bad.
func (s *Store) Load(file []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	growth, err := s.shard.check(file)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return s.change(Header{Op: OpLoad}, file, growth, func() error { return s.shard.Load(bytes.NewReader(file)) })
}

func (s *Store) change(h Header, data []byte, growth int64, apply func() error) error {
	if !s.Borrow(growth) {
		rows, _ := s.shard.Size()
		return fmt.Errorf("%w than its %d, which take %d MB", ErrFull, rows, s.shard.bytes()/1e6)
	}
	if s.Logged {
		if err := s.logChange(h, data); err != nil {
			return fmt.Errorf("the shard cannot store its rows in %s: %w", s.Dir, err)
		}
	}
	defer s.count()
	return apply()
}

func (s *Store) count() {
	_, values := s.shard.Size()
	s.values.Store(int64(values))
}

func (s *Store) bestFile(epoch int) string {
	return filepath.Join(s.Dir, fmt.Sprintf("best-%010d", epoch))
}

// KeepBest notes the rows as they are at the end of an epoch. It also keeps those of the best one before, which a checkpoint may be reading.
func (s *Store) KeepBest(epoch int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.writeRows(s.bestFile(epoch))
	for kept := s.files("best-*"); err == nil && len(kept) > 2; kept = kept[1:] {
		err = os.Remove(kept[0])
	}
	return err
}

// Part returns a file of rows as of one moment. Pushes wait while it is written to the local disk, and not while it is read.
func (s *Store) Part(h Header) (io.ReadCloser, Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.Best > 0 {
		file, err := os.Open(s.bestFile(h.Best))
		if errors.Is(err, os.ErrNotExist) {
			err = ErrNoBest
		}
		return file, Answer{Whole: true}, err
	}
	if h.Since.Life != s.life {
		h.Since.Number = 0
	}
	file, err := os.CreateTemp(s.Dir, "part-")
	if err != nil {
		return nil, Answer{}, err
	}
	if err = errors.Join(os.Remove(file.Name()), s.shard.write(file, h.Since.Number)); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, Answer{}, errors.Join(fmt.Errorf("the shard cannot write its rows in %s: %w", s.Dir, err), file.Close())
	}
	// Once the numbers have run out, each part has all that has changed since.
	answer := Answer{Cut: Cut{s.life, min(s.shard.cut, math.MaxUint16-1)}, Whole: h.Since.Number == 0}
	s.shard.cut = answer.Cut.Number + 1
	return file, answer, nil
}
