package place

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sparsewire/sparsewire/internal/tools/sheet"
)

const maxEntries = 20_000

// What entries does with a field that it does not know.
const refuseOthers, ignoreOthers = true, false

// entries decodes a list, and has check look at each entry. The list is YAML or JSON, bare or under
// a key; or a JSON object on each line; or a table whose header names the fields.
func entries[T any](data []byte, key string, refuse bool, check func(*T) error) error {
	var fields []string
	kinds := map[string]reflect.Kind{}
	for field := range reflect.TypeFor[T]().Fields() {
		fields = append(fields, field.Tag.Get("yaml"))
		kinds[field.Tag.Get("yaml")] = field.Type.Kind()
	}
	list, err := tableRows(data, kinds)
	if list == nil && err == nil {
		list, err = yamlList(jsonLinesAsList(data), key)
	}
	if err != nil {
		return err
	} else if list.Kind != yaml.SequenceNode || len(list.Content) > maxEntries {
		return fmt.Errorf("line %d: expected a list of up to %d %s, or a table with the columns %s", list.Line, maxEntries, key, strings.Join(fields, ", "))
	}
	for _, node := range list.Content {
		for i := 0; refuse && node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
			if name := node.Content[i]; !slices.Contains(fields, name.Value) && name.Value != "<<" {
				return fmt.Errorf("line %d: %s have %s, but no %q", name.Line, key, strings.Join(fields, ", "), name.Value)
			}
		}
		var entry T
		err := node.Decode(&entry)
		if wrong, ok := errors.AsType[*yaml.TypeError](err); ok {
			return errors.New(wrong.Errors[0])
		}
		if err = cmp.Or(err, check(&entry)); err != nil {
			return fmt.Errorf("line %d: %w", node.Line, err)
		}
	}
	return nil
}

// jsonLinesAsList keeps the numbers of the lines. It returns other text as it is.
func jsonLinesAsList(data []byte) []byte {
	list, objects := []byte("["), 0
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			if line[0] != '{' || !json.Valid(line) {
				return data
			}
			list, objects = append(append(list, line...), ','), objects+1
		}
		list = append(list, '\n')
	}
	if objects < 2 {
		return data
	}
	return append(list, ']')
}

// yamlList returns the document, or what it holds under the key.
func yamlList(data []byte, key string) (*yaml.Node, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		message := strings.TrimPrefix(err.Error(), "yaml: ")
		if strings.HasPrefix(message, "found ") { // the scanner does not number the first line
			message = "line 1: " + message
		}
		return nil, errors.New(message)
	}
	if more := new(yaml.Node); !errors.Is(decoder.Decode(more), io.EOF) {
		return nil, fmt.Errorf("expected one document, with a list of %s, but more follows it", key)
	}
	list := &yaml.Node{Line: 1}
	if len(document.Content) > 0 {
		list = document.Content[0]
	}
	for i, top := 0, list; top.Kind == yaml.MappingNode && i < len(top.Content); i += 2 {
		if top.Content[i].Value == key && list != top {
			return nil, fmt.Errorf("line %d: %s appears twice", top.Content[i].Line, key)
		} else if top.Content[i].Value == key {
			list = top.Content[i+1]
		}
	}
	return list, nil
}

// whole is an integer that refuses a fraction, which YAML's decoder would round.
type whole int

func (w *whole) UnmarshalYAML(node *yaml.Node) error {
	var x float64
	node.Tag, node.Style = "", 0 // in quotes it is a number too
	if err := node.Decode(&x); err != nil || x != float64(int32(x)) || x < 0 {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: expected a whole number from 0 up, got %.50q", node.Line, node.Value)}}
	}
	*w = whole(x)
	return nil
}

var size = regexp.MustCompile(`^(\d[\d., ]*?)\s*(?:([kmgtp])(?:i|ilo|ega|iga|era|ibi|ebi)?)?(?:b|bytes?)?$`)

// mebibytes reads a size such as 16GiB. As in Spark, 16g and 16 GB mean that too.
func mebibytes(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	if parts := size.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); parts != nil {
		if readings := sheet.Read(parts[1:2]).Numbers(); len(readings) > 0 {
			number, err := new(sheet.Style).Choose(parts[1:2], readings)
			if err != nil {
				return 0, fmt.Errorf("memory: %w", err)
			}
			if n := math.Ldexp(number.Values[0], 10*strings.Index(" kmgtp", parts[2])-20); n >= 1 && n <= 1<<30 {
				return int(n), nil
			}
		}
	}
	return 0, fmt.Errorf("memory must be a size with a unit, such as 16GiB, got %q", text)
}
