package easgd

import (
	"errors"
	"sync"

	"github.com/sparsewire/sparsewire/sparse"
)

// Push is a worker's update that was found valid. It stays encoded: decoding it a
// second time costs less than holding, for each push in progress, up to a whole model.
type Push []encodedBlock

type encodedBlock struct {
	id   int
	body []byte
}

var scratch = sync.Pool{New: func() any { return new(sparse.Vector) }}

var errRepeated = errors.New("it appears twice in one push")

// Check decodes all of a push, so that a bad one changes nothing. The result refers to u.
// A block may appear several times in a row, as layers that share no coordinate.
func (c *Center) Check(u Update) (push Push, _ error) {
	v := scratch.Get().(*sparse.Vector)
	defer scratch.Put(v)
	has, previous := make([]bool, len(c.blocks)), -1
	var layered coordinates
	err := u.Each(len(c.blocks), func(id int, body []byte) error {
		again := has[id]
		if again && (previous != id || layered.layers == 0 && !layered.add(v)) {
			return errRepeated
		}
		if !again && layered.layers > 0 {
			layered = coordinates{}
		}
		if err := c.parts.byBlock[id].decode(v, id, body); err != nil {
			return err
		}
		if again && !layered.add(v) {
			return errRepeated
		}
		push, has[id], previous = append(push, encodedBlock{id, body}), true, id
		return nil
	})
	return push, err
}

// coordinates are those that the layers of one block have had so far.
type coordinates struct {
	layers int
	taken  [sparse.MaxBlockLen / 64]uint64
}

// add reports whether v can be one more layer.
func (c *coordinates) add(v *sparse.Vector) bool {
	var overlap uint64
	for _, i := range v.Indices {
		overlap |= c.taken[i/64] >> (i % 64) & 1
		c.taken[i/64] |= 1 << (i % 64)
	}
	c.layers++
	return len(v.Indices) > 0 && overlap == 0 && c.layers <= maxLayers
}
