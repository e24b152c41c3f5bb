package keyed

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// The operations on a stream for rows.
const (
	OpExchange = "exchange" // its data are requests, and those of the answer replies
	OpLoad     = "load"     // its data are a file of rows
	OpBase     = "base"     // its data are a piece of a table's [Base], or none after the last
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
	// A part has the rows that have changed Since a cut, or else those of the Best epoch. They are those of raw
	// ids, or else of the tables that are Sized.
	Since Cut  `json:"since,omitzero"`
	Best  int  `json:"best,omitempty"`
	Sized bool `json:"sized,omitempty"`
	// Changed leaves out of a part the rows that are as in their base.
	Changed bool `json:"changed,omitempty"`
	// A piece of a Table's base begins at an Offset. With a Path, the data are instead the trailer of a
	// file that the shard may have on its own disk.
	Table  int    `json:"table,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	Path   string `json:"path,omitempty"`
}

// Answer heads each packet from a shard.
type Answer struct {
	// More says that the next packet goes on with the part.
	More bool `json:"more,omitempty"`
	// Cut is the part's, and Whole says that it has all rows, or that a base is complete.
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
	Dir   string
	Shard int
	// Links lets a job name a file on this machine. It is for a server that serves only the user who runs it.
	Links bool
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
	workers int
	values  atomic.Int64
	squares atomic.Uint64                     // the bits of a float64
	traffic []struct{ up, down atomic.Int64 } // by table

	mu         sync.Mutex
	shard      *Shard
	receipts   map[int]receipt
	life       string
	log        changeLog
	bases      []*Base // by table of raw ids, or nil
	baseValues int
}

// Open takes up what its folder holds.
func Open(settings sparkjob.Settings, layout sparkjob.Layout, o Options) (*Store, error) {
	tables := settings.RowTables(layout)
	s := &Store{Options: o, workers: settings.Workers, shard: NewShard(tables, settings.Shards), receipts: map[int]receipt{}, life: rand.Text()}
	s.traffic, s.shard.position = make([]struct{ up, down atomic.Int64 }, len(tables)), 1<<63|uint64(crc32.ChecksumIEEE([]byte(s.life)))<<lifeBits
	s.bases = make([]*Base, s.shard.raw)
	if err := os.MkdirAll(o.Dir, 0o700); err != nil || !o.Logged {
		return s, err
	}
	err := s.openBases()
	if err == nil {
		err = s.recover()
	}
	if err != nil {
		s.Close()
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
	for _, b := range s.bases {
		b.Close()
	}
}

// Values is about those of all rows of raw ids. It never waits, and nor do the next two.
func (s *Store) Values() int { return int(s.values.Load()) }

// Squares sums those of the rows of the tables with a size.
func (s *Store) Squares() float64 { return math.Float64frombits(s.squares.Load()) }

// AddTraffic adds the bytes that each table's rows have taken, by its name.
func (s *Store) AddTraffic(tensors map[string]sparkjob.Traffic) {
	for i, t := range s.shard.specs {
		traffic := tensors[t.Name]
		traffic.Add(sparkjob.Traffic{Up: s.traffic[i].up.Load(), Down: s.traffic[i].down.Load()})
		tensors[t.Name] = traffic
	}
}

// Exchange applies a worker's push, unless it has before, and returns the replies.
func (s *Store) Exchange(h Header, message []byte) (b []byte, _ error) {
	requests, err := DecodeRequests(s.shard.specs, message, h.Exact)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	replies, err := s.exchange(h, message, requests)
	for i, reply := range replies {
		before := len(b)
		b = appendReply(b, s.shard.specs[i], requests[i], reply, h.Exact)
		s.traffic[i].up.Add(int64(requests[i].size))
		s.traffic[i].down.Add(int64(len(b) - before))
	}
	return b, err
}

func (s *Store) exchange(h Header, message []byte, requests []Request) ([]Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size, err := s.fetch(requests); err != nil {
		return nil, err
	} else if !s.Borrow(size) {
		return nil, s.full()
	}
	if s.shard.Follow(requests); !Pushes(requests) {
		return s.shard.Answer(requests), nil
	}
	if h.Worker == nil || h.Worker.Rank < 0 || h.Worker.Rank >= s.workers || h.Seq == 0 {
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
	for i, r := range requests {
		if s.log.work += len(r.Moved) + len(r.Seen); r.Decay > 0 {
			s.log.work += s.shard.table(i).rows / decayedPerPush
		}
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
		return s.full()
	}
	if s.Logged {
		if err := s.logChange(h, data); err != nil {
			return fmt.Errorf("the shard cannot store its rows in %s: %w", s.Dir, err)
		}
	}
	defer s.count()
	return apply()
}

func (s *Store) full() error {
	rows, _ := s.shard.Size()
	return fmt.Errorf("%w than its %d, which take %d MB", ErrFull, rows, s.shard.bytes()/1e6)
}

func (s *Store) count() {
	_, values := s.shard.Size()
	s.values.Store(int64(max(values, s.baseValues)))
	var squares float64
	for i := range s.shard.tables {
		squares += max(0, s.shard.tables[i].squares)
	}
	s.squares.Store(math.Float64bits(squares))
}

// bestNames are those of the files for a best epoch, by whether their tables are sized.
var bestNames = map[bool]string{false: "best", true: "sized"}

// KeepBest notes the rows as they are at the end of an epoch. It also keeps those of the best one before, which a checkpoint may be reading.
func (s *Store) KeepBest(epoch int) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for sized, name := range bestNames {
		err = errors.Join(err, s.writeRows(s.path(name, epoch), kinds{!sized, sized}))
		for kept := s.files(name + "-*"); err == nil && len(kept) > 2; kept = kept[1:] {
			err = os.Remove(kept[0])
		}
	}
	return err
}

// Part returns a file of rows as of one moment. Pushes wait while it is written to the local disk, and not while it is read.
func (s *Store) Part(h Header) (io.ReadCloser, Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, answer, err := s.part(h)
	if err == nil && answer.Whole && !h.Sized && !h.Changed && slices.ContainsFunc(s.bases, func(b *Base) bool { return b != nil }) {
		file = s.withBases(file)
	}
	return file, answer, err
}

func (s *Store) part(h Header) (io.ReadCloser, Answer, error) {
	if h.Best > 0 {
		file, err := os.Open(s.path(bestNames[h.Sized], h.Best))
		switch {
		case !errors.Is(err, os.ErrNotExist):
			return file, Answer{Whole: true}, err
		case h.Sized && len(s.files(bestNames[true]+"-*")) == 0: // a stored job's best values may hold its tables whole
			var none bytes.Buffer
			err := NewWriter(&none).Close()
			return io.NopCloser(&none), Answer{Whole: true}, err
		default:
			return nil, Answer{}, ErrNoBest
		}
	}
	if h.Since.Life != s.life || h.Sized {
		h.Since.Number = 0
	}
	file, err := os.CreateTemp(s.Dir, "part-")
	if err != nil {
		return nil, Answer{}, err
	}
	if err = errors.Join(os.Remove(file.Name()), s.shard.write(file, kinds{!h.Sized, h.Sized}, h.Since.Number)); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, Answer{}, errors.Join(fmt.Errorf("the shard cannot write its rows in %s: %w", s.Dir, err), file.Close())
	}
	if h.Sized {
		return file, Answer{Whole: true}, nil
	}
	// Once the numbers have run out, each part has all that has changed since.
	answer := Answer{Cut: Cut{s.life, min(s.shard.cut, math.MaxUint16-1)}, Whole: h.Since.Number == 0}
	s.shard.cut = answer.Cut.Number + 1
	return file, answer, nil
}
