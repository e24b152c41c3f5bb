package keyed

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
)

// baseOf returns a file with the keys below n, of which each third has a name.
func baseOf(n int64) []byte {
	var keys []int64
	for key := range n {
		keys = append(keys, key)
	}
	shard, push := NewShard(tables, 1), pushOf(0, keys...)
	for i := 0; i < len(keys); i += 3 {
		push.Names[i] = fmt.Appendf(nil, "\x01%d", i)
	}
	shard.Apply(sent(push, true))
	return fileOf(shard)
}

func saved(t *testing.T, file []byte) string {
	path := filepath.Join(t.TempDir(), "rows")
	must(0, os.WriteFile(path, file, 0o600))
	return path
}

// upload sends each piece twice.
func upload(s *Store, file []byte) {
	var h Header
	for _, piece := range append(slices.Collect(slices.Chunk(file, 1000)), nil) {
		must(s.ReceiveBase(h, piece))
		must(s.ReceiveBase(h, piece))
		h.Offset += int64(len(piece))
	}
}

func TestAShardHoldsOnlyTheRowsOfItsBaseThatAreUsedAndGivesThemAll(t *testing.T) {
	file, s := baseOf(1000), must(Open(settings, nil, optionsIn(t.TempDir())))
	upload(s, file)
	must(0, pushTo(s, 1, 3, 500, 2000))
	s.Close()
	s = must(Open(settings, nil, s.Options))
	defer s.Close()
	asked := []Request{{Wanted: []int64{-1, 7}, Held: []uint8{0, 0}}}
	reply := must(DecodeReplies(tables, asked, must(s.Exchange(Header{Exact: true}, must(EncodeRequests(tables, asked, true)))), true))[0]
	if rows, _ := s.shard.Size(); rows != 4 || !slices.Equal(reply.Versions, []uint8{0, 1}) || reply.Values[0] != 1 {
		t.Fatalf("it holds %d rows, and answers %+v", rows, reply)
	}
	changed, _ := partOf(s, Header{Changed: true})
	whole, _ := partOf(s, Header{})
	want := rowsIn(file)
	for key, r := range want {
		r.Idle = 1
		want[key] = r
	}
	maps.Copy(want, rowsIn(changed))
	if got := rowsIn(changed); len(got) != 3 || got[3].Pushes != 2 || string(got[3].Name) != "\x013" || !reflect.DeepEqual(rowsIn(whole), want) {
		t.Fatal(got)
	}
	var hashes []uint64
	must(0, Read(bytes.NewReader(whole), func(r Row) error { hashes = append(hashes, Hash(r.Key)); return nil }))
	if len(hashes) != 1001 || !slices.IsSorted(hashes) {
		t.Fatalf("the part has %d rows, or they are out of order", len(hashes))
	}
}

func TestShardsShareAFileOnlyIfTheyMayAndItIsTheOneThatWasMeant(t *testing.T) {
	file, split, rows := baseOf(1000), settings, 0
	path, trailer := saved(t, file), file[len(file)-trailerLen:]
	split.Shards = 3
	for shard := range split.Shards {
		o := optionsIn(t.TempDir())
		o.Shard = shard
		s := must(Open(split, nil, o))
		refused := must(s.ReceiveBase(Header{Path: path}, trailer))
		s.Links = true
		if other := must(s.ReceiveBase(Header{Path: saved(t, baseOf(9))}, trailer)); refused || other || !must(s.ReceiveBase(Header{Path: path}, trailer)) {
			t.Fatal(refused, other)
		}
		part, _ := partOf(s, Header{})
		rows += len(rowsIn(part))
		s.Close()
	}
	if rows != 1000 {
		t.Fatalf("the shards give %d rows", rows)
	}
}

func TestABaseIsRefusedOutOfTurn(t *testing.T) {
	s := must(Open(settings, nil, optionsIn(t.TempDir())))
	defer s.Close()
	_, gap := s.ReceiveBase(Header{Offset: 1}, []byte{1})
	_, unknown := s.ReceiveBase(Header{Table: 1}, []byte{1})
	must(0, pushTo(s, 1, 1))
	_, late := s.ReceiveBase(Header{}, []byte{1})
	if !errors.Is(gap, ErrInvalid) || !errors.Is(unknown, ErrInvalid) || !errors.Is(late, ErrInvalid) {
		t.Fatal(gap, unknown, late)
	}
}

func FuzzBase(f *testing.F) {
	f.Add(baseOf(70))
	f.Fuzz(func(t *testing.T, file []byte) {
		b, err := OpenBase(saved(t, file), 0, width)
		if err != nil {
			return
		}
		defer b.Close()
		for key := range int64(70) {
			_ = b.find(key, func(r Row) {
				if r.Key != key || len(r.Values) != width {
					t.Fatalf("key %d finds %+v", key, r)
				}
			})
		}
		none := func(func(Row) error) error { return nil }
		if Merged([]*Base{b}, 0, 1, none)(func(Row) error { return nil }) == nil && Read(bytes.NewReader(file), func(Row) error { return nil }) != nil {
			t.Fatal("a damaged base is merged")
		}
	})
}
