package keyed

import (
	"errors"
	"io"
	"math"
	"os"
	"sort"
)

// trailerLen is that of a file of rows.
const trailerLen = 24

// Base is the file of one table's rows that a job starts from, in the order of their hashes. A shard takes a row from
// it when a worker first needs that. So a job spends memory only on the rows that it uses.
//
// Its rows count as one job older than the file says.
type Base struct {
	file         *os.File
	table, width int
	size         int64
	index        []byte
	block        []byte
	// Trailer ends the file, and has its checksum.
	Trailer []byte
}

// OpenBase takes the number and the width of the job's table. It reads only the file's index.
func OpenBase(path string, table, width int) (*Base, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	b := &Base{file: file, table: table, width: width}
	if err := b.readIndex(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return b, nil
}

func (b *Base) readIndex() (err error) {
	if b.size, err = b.file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if b.Trailer, err = b.read(nil, b.size-trailerLen, b.size); err != nil {
		return err
	}
	blocks := int64(min(le.Uint64(b.Trailer), uint64(b.size)))
	b.index, err = b.read(nil, b.size-trailerLen-16*blocks, b.size-trailerLen)
	return err
}

func (b *Base) read(buffer []byte, from, to int64) ([]byte, error) {
	if from < 0 || from > to || to > b.size {
		return nil, ErrDamaged
	}
	if int64(cap(buffer)) < to-from {
		buffer = make([]byte, to-from)
	}
	_, err := b.file.ReadAt(buffer[:to-from], from)
	return buffer[:to-from], err
}

// Close may be called on nil.
func (b *Base) Close() {
	if b != nil {
		_ = b.file.Close() // it is only read
	}
}

func (b *Base) blocks() int { return len(b.index) / 16 }

// before counts the blocks that begin before a hash, or with it.
func (b *Base) before(hash uint64) int {
	return sort.Search(b.blocks(), func(i int) bool { return le.Uint64(b.index[16*i:]) > hash })
}

// values returns about how many belong to one of so many shards.
func (b *Base) values(shard, shards int) (n int) {
	for i := range b.blocks() {
		if shardOfHash(le.Uint64(b.index[16*i:]), shards) == shard {
			n += blockRows * b.width
		}
	}
	return n
}

func (b *Base) aged(r Row) Row {
	r.Table, r.Idle = b.table, min(r.Idle, math.MaxUint16-1)+1
	return r
}

// find calls f with a key's row, if it has one. It is not safe for concurrent use.
func (b *Base) find(key int64, f func(Row)) (err error) {
	next := b.before(Hash(key))
	if next == 0 {
		return nil
	}
	end := b.size - trailerLen - int64(len(b.index)) - blockHead
	if next < b.blocks() {
		end = int64(le.Uint64(b.index[16*next+8:]))
	}
	if b.block, err = b.read(b.block, int64(le.Uint64(b.index[16*next-8:])), end); err != nil {
		return err
	}
	size := rowHead + 4*b.width
	if len(b.block) < blockHead || int(le.Uint32(b.block[8:])) != b.width || int(le.Uint32(b.block))*size > len(b.block)-blockHead {
		return ErrDamaged
	}
	records := b.block[blockHead:][:int(le.Uint32(b.block))*size]
	for text := b.block[blockHead+len(records):]; len(records) > 0; records = records[size:] {
		if int64(le.Uint64(records)) == key {
			return readBlock(records[:size], text, Row{Values: make([]float32, b.width)}, func(r Row) error { f(b.aged(r)); return nil })
		}
		text = text[min(len(text), int(le.Uint16(records[18:]))):]
	}
	return nil
}

// Rows gives those that belong to one of so many shards, and checks the whole file.
func (b *Base) Rows(shard, shards int) Source {
	return func(f func(Row) error) error {
		return Read(io.NewSectionReader(b.file, 0, b.size), func(r Row) error {
			if len(r.Values) != b.width {
				return ErrDamaged
			} else if ShardOf(r.Key, shards) != shard {
				return nil
			}
			return f(r)
		})
	}
}
