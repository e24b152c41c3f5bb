package control

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sparsewire/sparsewire/bridge/agent"
	"github.com/sparsewire/sparsewire/sparkjob"
)

var update = flag.Bool("update", false, "rewrite Python's messages")

const pythonFile = "../../python/sparsewire/core/messages.py"

const pythonHeader = `"""The agent's commands and their results. ` + "`go generate`" + ` writes this from internal/control/messages.go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

VERSION = %d

#: A message of the wire protocol, which is passed on as it is.
Json = dict[str, Any]
Result = TypeVar("Result")


class Command(Generic[Result]):
    pass
`

// python writes the pipe's own types as classes, each after those that it uses.
type python struct {
	bytes.Buffer
	written map[reflect.Type]bool
}

func (p *python) typeOf(t reflect.Type) string {
	switch {
	case t == nil:
		return "None"
	case t.Kind() == reflect.Struct && t.PkgPath() == reflect.TypeFor[Beat]().PkgPath(), t == reflect.TypeFor[agent.Order]():
		p.class(t, "", "TypedDict")
		return t.Name()
	case t.Kind() == reflect.Pointer:
		return p.typeOf(t.Elem()) + " | None"
	case t == reflect.TypeFor[[]byte]():
		return "str" // in base64
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		return "list[" + p.typeOf(t.Elem()) + "]"
	}
	plain := map[reflect.Kind]string{reflect.Bool: "bool", reflect.Int: "int", reflect.Int64: "int", reflect.Float32: "float", reflect.Float64: "float", reflect.String: "str"}
	if name, ok := plain[t.Kind()]; ok {
		return name
	}
	return "Json"
}

func (p *python) class(t reflect.Type, decorator, base string) {
	if p.written[t] {
		return
	}
	p.written[t] = true
	body := ""
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous && name != "-" {
			body += fmt.Sprintf("    %s: %s\n", name, p.typeOf(field.Type))
		}
	}
	if body == "" {
		body = "    pass\n"
	}
	fmt.Fprintf(p, "\n\n%sclass %s(%s):\n%s", decorator, t.Name(), base, body)
}

func TestPythonHasTheSameMessages(t *testing.T) {
	p := python{written: map[reflect.Type]bool{}}
	fmt.Fprintf(&p, pythonHeader, Version)
	p.class(reflect.TypeFor[sparkjob.Settings](), "", "TypedDict") // as a ticket holds them
	for _, m := range messages {
		p.class(reflect.TypeOf(m.command), "@dataclass(frozen=True)\n", "Command["+p.typeOf(reflect.TypeOf(m.result))+"]")
	}
	if *update {
		if err := os.WriteFile(pythonFile, p.Bytes(), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if text, err := os.ReadFile(pythonFile); err != nil || string(text) != p.String() {
		t.Errorf("%s is out of date: raise Version, and run go generate ./internal/control (%v)", pythonFile, err)
	}
}

func TestACommandThatIsUnknownOrHasAnUnknownFieldIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"op": "Dance", "arguments": {}}`:              `no command "Dance"`,
		`{"op": "Status", "arguments": {"details": 1}}`: `unknown field "details"`,
		`{"op": "Stop", "arguments": {}}`:               "cannot Stop now",
	} {
		answers := make(chan string, 1)
		in, commands, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = Run(t.Context(), in, writer(answers), nil) }()
		fmt.Fprintln(commands, text)
		if got := strings.ReplaceAll(<-answers, `\"`, `"`); !strings.Contains(got, want) {
			t.Errorf("%s got %s, want an error about %s", text, got, want)
		}
		commands.Close()
	}
}

type writer chan string

func (w writer) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}
