package sparkjob

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

// Limits on a model's size.
const (
	MaxTensors = 20_000
	MaxValues  = 1 << 36
	// maxNameBytes is for all names together. A checkpoint's header holds each twice, in 100 MB.
	maxNameBytes = 16 << 20
)

// Kind says how a tensor takes part in the exchange.
type Kind string

// The kinds of tensor.
const (
	Weight Kind = "weight" // trained, and exchanged under the rule
	Buffer Kind = "buffer" // averaged exactly
	Frozen Kind = "frozen" // never sent; every worker must already hold the same values
	// shared stands, while a layout is split, for the buffers that [Settings.Shared] lists.
	shared Kind = "shared"
)

// Tensor describes one named array of a model.
type Tensor struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	Kind  Kind   `json:"kind"`
	// Digest identifies a frozen tensor's values. Only clients interpret it.
	Digest string `json:"digest,omitempty"`
}

// Len returns how many of the tensor's values are exchanged: none if it is frozen.
func (t Tensor) Len() int {
	if t.Kind == Frozen {
		return 0
	}
	n := 1
	for _, size := range t.Shape {
		n *= size
	}
	return n
}

// Layout lists a model's tensors. Their exchanged values, one tensor after another
// and each in row-major order, are the model's flat vector.
type Layout []Tensor

// Len returns the length of the flat vector.
func (l Layout) Len() int {
	n := 0
	for _, t := range l {
		n += t.Len()
	}
	return n
}

// Weights returns how many of the values are trained.
func (l Layout) Weights() int {
	n := 0
	for _, t := range l {
		if t.Kind == Weight {
			n += t.Len()
		}
	}
	return n
}

// linear reports whether only one tensor and its bias are trained.
func (l Layout) linear() bool {
	weights := slices.DeleteFunc(slices.Clone(l), func(t Tensor) bool { return t.Kind != Weight })
	return len(weights) == 1 || len(weights) == 2 && min(len(weights[0].Shape), len(weights[1].Shape)) <= 1
}

// Validate names the first tensor that is malformed.
func (l Layout) Validate() error {
	if len(l) > MaxTensors {
		return fmt.Errorf("the model has %d tensors; the limit is %d", len(l), MaxTensors)
	}
	names := 0
	for _, t := range l {
		names += len(t.Name)
	}
	if names > maxNameBytes {
		return fmt.Errorf("the names of the model's tensors take %d bytes; the limit is %d MiB", names, maxNameBytes>>20)
	}
	seen := make(map[string]bool, len(l))
	for _, t := range l {
		if seen[t.Name] {
			return fmt.Errorf("tensor %q is listed twice", t.Name)
		}
		seen[t.Name] = true
		if t.Kind != Weight && t.Kind != Buffer && t.Kind != Frozen {
			return fmt.Errorf("tensor %q has the unknown kind %q", t.Name, t.Kind)
		}
		n := 1
		for _, size := range t.Shape {
			if size < 0 || size > MaxValues/n {
				return fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
			}
			n *= max(1, size)
		}
	}
	if l.Len() > MaxValues {
		return fmt.Errorf("the model has %d values; the limit is %d", l.Len(), MaxValues)
	}
	if l.Weights() == 0 {
		return errors.New("the model has no trainable weights")
	}
	return nil
}

// Digest identifies the layout, so that a worker can prove its own in a few bytes.
func (l Layout) Digest() string {
	hash := sha256.New()
	for _, t := range l {
		fmt.Fprintf(hash, "%q %v %s %q\n", t.Name, t.Shape, t.Kind, t.Digest)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Match explains the first way in which a model's layout differs from the job's, l.
func (l Layout) Match(model Layout) error {
	for i, want := range l {
		if i == len(model) {
			return fmt.Errorf("the model lacks the job's tensor %q", want.Name)
		}
		switch got := model[i]; {
		case got.Name != want.Name:
			return fmt.Errorf("the model has tensor %q where the job has %q", got.Name, want.Name)
		case !slices.Equal(got.Shape, want.Shape):
			return fmt.Errorf("tensor %q has shape %v, but %v in the job", got.Name, got.Shape, want.Shape)
		case got.Kind != want.Kind:
			return fmt.Errorf("tensor %q is of kind %s, but %s in the job", got.Name, got.Kind, want.Kind)
		case got.Digest != want.Digest:
			return fmt.Errorf("frozen tensor %q differs from the job's, and frozen tensors are never sent: "+
				"build every copy of the model from the same seed or file", got.Name)
		}
	}
	if len(model) > len(l) {
		return fmt.Errorf("the job lacks the model's tensor %q", model[len(l)].Name)
	}
	return nil
}
