package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// The templates call the exported methods.

// Keyword declares the setting in a stage's constructor.
func (s setting) Keyword() string { return s.declare(s.kind.keyword) }

// Field declares the setting among those that a stage has checked.
func (s setting) Field() string { return s.declare(cmp.Or(s.kind.field, s.kind.keyword)) }

// JobKeyword declares the setting for a Job, which leaves defaults to the agent.
func (s setting) JobKeyword() string {
	s.preset = nil
	return s.Keyword()
}

func (s setting) declare(annotation string) string {
	if annotation != "Any" && (s.preset == nil || !s.Required()) {
		annotation += " | None"
	}
	return fmt.Sprintf("%s: %s = %s", s.Name, annotation, literal(s.preset))
}

func literal(value any) string {
	switch v := value.(type) {
	case nil:
		return "None"
	case bool:
		return map[bool]string{true: "True", false: "False"}[v]
	case float64:
		if digits := strconv.FormatFloat(v, 'f', -1, 64); !strings.Contains(digits, ".") {
			return digits + ".0"
		}
	}
	return fmt.Sprintf("%#v", value)
}

func (s setting) Check() string   { return s.kind.check }
func (s setting) Required() bool  { return s.traits&required != 0 }
func (s setting) BesideRun() bool { return s.traits&besideRun != 0 }
