package easgd

import "slices"

// bufferLifetime is for how many publications a worker's buffers count. Statistics
// describe the weights they were measured under, so those of a worker that left
// long ago would spoil the mean.
const bufferLifetime = 32

// bufferMean holds each worker's latest values of one block of buffers.
type bufferMean []bufferSample

type bufferSample struct {
	rank    int
	version uint64
	values  []float32
}

// update records a worker's values, sent at version, and writes the new mean.
func (m *bufferMean) update(mean []float32, rank int, values []float32, version uint64) {
	samples := slices.DeleteFunc(*m, func(s bufferSample) bool {
		return s.rank == rank || s.version+bufferLifetime < version
	})
	samples = append(samples, bufferSample{rank, version, slices.Clone(values)})
	for i := range mean {
		var sum float64
		for _, s := range samples {
			sum += float64(s.values[i])
		}
		mean[i] = float32(sum / float64(len(samples)))
	}
	*m = samples
}
