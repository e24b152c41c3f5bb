package dataset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// readIDX pairs a file of images with its labels, which MNIST's convention names alike.
func readIDX(path string, images []byte) (*table, error) {
	name := strings.NewReplacer("images", "labels", "idx3", "idx1").Replace(filepath.Base(path))
	if name == filepath.Base(path) {
		return nil, errors.New("name the IDX file of images, such as train-images-idx3-ubyte, with its labels beside it")
	}
	labels, err := readFile(filepath.Join(filepath.Dir(path), name))
	if err != nil {
		return nil, fmt.Errorf("its labels: %w", err)
	}
	return parseIDX(images, labels)
}

func parseIDX(images, labels []byte) (*table, error) {
	rows, pixels, err := idxValues(images)
	if err != nil {
		return nil, err
	}
	_, classes, err := idxValues(labels)
	if err != nil {
		return nil, fmt.Errorf("its labels: %w", err)
	}
	if len(classes) != rows {
		return nil, fmt.Errorf("it has %d images but %d labels", rows, len(classes))
	}
	t := &table{width: len(pixels) / max(1, rows)}
	for _, pixel := range pixels {
		if err := t.add(float64(pixel)); err != nil {
			return nil, err
		}
	}
	for _, class := range classes {
		t.labels = append(t.labels, strconv.Itoa(int(class)))
	}
	return t, nil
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
