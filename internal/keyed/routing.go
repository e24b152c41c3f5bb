package keyed

import (
	"slices"

	"github.com/sparsewire/sparsewire/sparkjob"
)

// Split returns each shard's part of a worker's requests, which may share their memory.
func Split(tables []sparkjob.KeyedTable, requests []Request, shards int) [][]Request {
	if shards == 1 {
		return [][]Request{slices.Clone(requests)}
	}
	parts := make([][]Request, shards)
	for shard := range parts {
		for _, r := range requests {
			p := Request{Decay: r.Decay, Follow: r.Follow, Last: r.Last}
			p.Names, p.Bases, p.Moves = room(r.Names, shards), room(r.Bases, shards), room(r.Moves, shards)
			parts[shard] = append(parts[shard], p)
		}
	}
	for i, r := range requests {
		for j, key := range r.Moved {
			p, width := &parts[ShardOf(key, shards)][i], tables[i].Width
			p.Moved, p.Versions, p.Squares, p.Names = append(p.Moved, key), append(p.Versions, r.Versions[j]), append(p.Squares, r.Squares[j]), append(p.Names, r.Names[j])
			p.Bases, p.Moves = append(p.Bases, r.Bases[j*width:][:width]...), append(p.Moves, r.Moves[j*width:][:width]...)
		}
		for j, key := range r.Seen {
			p := &parts[ShardOf(key, shards)][i]
			p.Seen, p.Counts = append(p.Seen, key), append(p.Counts, r.Counts[j])
		}
		for j, key := range r.Wanted {
			p := &parts[ShardOf(key, shards)][i]
			p.Wanted, p.Held = append(p.Wanted, key), append(p.Held, r.Held[j])
		}
	}
	return parts
}

// room returns enough for most shards' part.
func room[T any](all []T, shards int) []T { return make([]T, 0, len(all)/shards*9/8) }

// Join undoes Split for the shards' replies. It uses up those, and the parts that they answer.
func Join(tables []sparkjob.KeyedTable, requests []Request, asked [][]Request, parts [][]Reply) []Reply {
	replies := make([]Reply, len(tables))
	for i, r := range requests {
		all, width, values := &replies[i], tables[i].Width, 0
		if len(parts) == 1 {
			*all = parts[0][i]
			all.Sent = asked[0][i].Moves
			continue
		}
		for _, part := range parts {
			values += len(part[i].Values)
		}
		all.Values, all.Sent = make([]float32, 0, values), make([]float32, 0, len(r.Moves))
		for j, key := range r.Wanted {
			p := &parts[ShardOf(key, len(parts))][i]
			version := p.Versions[0]
			switch all.Versions, p.Versions = append(all.Versions, version), p.Versions[1:]; version {
			case 0:
				all.Counts, p.Counts = append(all.Counts, p.Counts[0]), p.Counts[1:]
			case r.Held[j]:
			default:
				all.Squares, p.Squares = append(all.Squares, p.Squares[0]), p.Squares[1:]
				all.Values, p.Values = append(all.Values, p.Values[:width]...), p.Values[width:]
			}
		}
		for _, key := range r.Moved {
			p := &asked[ShardOf(key, len(parts))][i]
			all.Sent, p.Moves = append(all.Sent, p.Moves[:width]...), p.Moves[width:]
		}
		for _, part := range parts {
			p := part[i]
			all.Changed, all.Versions, all.More = append(all.Changed, p.Changed...), append(all.Versions, p.Versions...), all.More || p.More
			all.Squares, all.Values = append(all.Squares, p.Squares...), append(all.Values, p.Values...)
		}
		all.Decayed = parts[0][i].Decayed
	}
	return replies
}

// Pushes reports whether the requests change anything.
func Pushes(requests []Request) bool {
	for _, r := range requests {
		if len(r.Moved)+len(r.Seen) > 0 || r.Decay > 0 {
			return true
		}
	}
	return false
}
