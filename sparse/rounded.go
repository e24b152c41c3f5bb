package sparse

import "math"

// droppedBits are the lowest of a float32, which Rounded leaves out.
const droppedBits = 12

// appendRounded writes the exponents, entropy-coded. Then each value's sign and fraction take 12 bits, two values in three bytes.
func (e *Encoder) appendRounded(dst []byte, values []float32) []byte {
	e.codes, e.packed = resize(e.codes, len(values)), resize(e.packed, (3*len(values)+1)/2)
	for i, x := range values {
		size := min(Magnitude(x)+1<<(droppedBits-1), Magnitude(MaxMagnitude)) >> droppedBits
		sign := math.Float32bits(x) >> 31
		values[i], e.codes[i] = math.Float32frombits(sign<<31|size<<droppedBits), byte(size>>11)
		if rest, at := sign<<11|size&0x7ff, 3*i/2; i%2 == 0 {
			e.packed[at], e.packed[at+1] = byte(rest), byte(rest>>8)
		} else {
			e.packed[at], e.packed[at+1] = e.packed[at]|byte(rest<<4), byte(rest>>4)
		}
	}
	return append(AppendPacked(dst, e.codes), e.packed...)
}

func decodeRounded(values []float32, data []byte) error {
	u := packers.Get().(*packer)
	defer packers.Put(u)
	exponents, packed, err := u.cut(data, len(values))
	if err != nil {
		return err
	}
	if len(exponents) != len(values) || len(packed) != (3*len(values)+1)/2 {
		return valueSizeError(values, data)
	}
	for i, exponent := range exponents {
		rest := (uint32(packed[3*i/2]) | uint32(packed[3*i/2+1])<<8) >> (i % 2 * 4)
		values[i] = math.Float32frombits(rest>>11<<31 | uint32(exponent)<<23 | rest&0x7ff<<droppedBits)
	}
	return nil
}
