package checkpoint

import (
	"encoding/base64"
	"encoding/json"
)

// tensor is an array that is written as it is.
type tensor struct {
	Name string
	// Type is safetensors' name for it, such as "I64". Data is little-endian.
	Type  string
	Shape []int
	Data  []byte
}

var (
	typeSizes = map[string]int{"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "I64": 8, "U64": 8, "I32": 4, "I16": 2, "I8": 1, "U8": 1, "BOOL": 1}
	// typeNames has PyTorch's names.
	typeNames = map[string]string{
		"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16",
		"int64": "I64", "int32": "I32", "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL",
	}
)

// valid reports whether its type is known, and its data fill its shape.
func (t tensor) valid() bool {
	size := typeSizes[t.Type]
	for _, n := range t.Shape {
		if n < 0 || n > 1<<30 || size > 1<<32 {
			return false
		}
		size *= n
	}
	return typeSizes[t.Type] > 0 && size == len(t.Data)
}

// tensorIn reads a text of Python's pytorch/extra_state.py. If that holds anything else, the result is not valid.
func tensorIn(name, text string) tensor {
	var kind, dtype, data string
	t := tensor{Name: name}
	if json.Unmarshal([]byte(text), &[]any{&kind, &[]any{&dtype, &t.Shape, &data}}) == nil && kind == "tensor" {
		t.Type, t.Data = typeNames[dtype], fromBase64(data)
	}
	return t
}

func fromBase64(text string) []byte {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil
	}
	return data
}
