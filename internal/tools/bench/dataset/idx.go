package dataset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// readIDX pairs a file of images with its labels, which MNIST's convention names alike.
func readIDX(path string, in io.Reader) (*Set, error) {
	name := strings.NewReplacer("images", "labels", "idx3", "idx1").Replace(filepath.Base(path))
	if name == filepath.Base(path) {
		return nil, errors.New("name the IDX file of images, such as train-images-idx3-ubyte, with its labels beside it")
	}
	images, err := whole(in)
	if err != nil {
		return nil, err
	}
	file, in, err := open(filepath.Join(filepath.Dir(path), name))
	if err != nil {
		return nil, fmt.Errorf("its labels: %w", err)
	}
	defer file.Close()
	labels, err := whole(in)
	if err != nil {
		return nil, fmt.Errorf("its labels: %w", err)
	}
	return parseIDX(images, labels)
}

func parseIDX(images, labels []byte) (*Set, error) {
	rows, pixels, err := idxValues(images)
	if err != nil {
		return nil, err
	}
	_, labels, err = idxValues(labels)
	if err != nil {
		return nil, fmt.Errorf("its labels: %w", err)
	}
	if len(labels) != rows {
		return nil, fmt.Errorf("it has %d images but %d labels", rows, len(labels))
	}
	set := &Set{Width: len(pixels) / max(1, rows)}
	if set.Labels, set.Classes = classes(labels); rows < minRows || set.Classes < 2 || set.Width == 0 || len(pixels) > maxFeatures {
		return nil, fmt.Errorf("it has %d images of %d values in %d classes, and needs %d images, 2 classes and at most %d values", rows, set.Width, set.Classes, minRows, maxFeatures)
	}
	for _, pixel := range pixels {
		set.Features = append(set.Features, float32(pixel))
	}
	return set.finish(), nil
}

// idxValues returns the size of the first dimension, and all values.
func idxValues(data []byte) (rows int, values []byte, err error) {
	const unsignedByte = 8
	if len(data) < 4 || binary.BigEndian.Uint32(data)>>8 != unsignedByte || data[3] == 0 || len(data) < 4+4*int(data[3]) {
		return 0, nil, errors.New("it is not an IDX file of unsigned bytes")
	}
	values, size := data[4+4*int(data[3]):], uint64(1)
	for i := range int(data[3]) {
		size = min(size*uint64(binary.BigEndian.Uint32(data[4+4*i:])), maxBytes+1)
	}
	if size != uint64(len(values)) {
		return 0, nil, fmt.Errorf("its header does not match its %d values: the file may be cut short", len(values))
	}
	return int(binary.BigEndian.Uint32(data[4:])), values, nil
}
