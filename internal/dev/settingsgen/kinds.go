package main

import (
	"fmt"
	"strings"
)

// A kind is a setting's type in each language.
type kind struct {
	// keyword annotates a constructor's argument. field annotates the value once it is checked, if that differs.
	keyword, field string
	// java lists what the setters take. Java lacks a setting without one.
	java []string
	// check is Python, and names a part of spark/stages/checks.py. The agent checks a job's settings.
	check string
}

func plain(python string, java ...string) kind { return kind{keyword: python, java: java} }

func (k kind) checked(check string) kind {
	k.check = check
	return k
}

func (k kind) fieldOf(field string) kind {
	k.field = field
	return k
}

func atLeast(least int) kind { return whole.checked(fmt.Sprintf("whole(%d)", least)) }

func between(least, most int) kind { return whole.checked(fmt.Sprintf("whole(%d, %d)", least, most)) }

func oneOf(choices ...string) kind {
	return text.checked(`one_of("` + strings.Join(choices, `", "`) + `")`)
}

var (
	whole  = plain("int", "int")
	number = plain("float", "double")
	text   = plain("str", "String")
	object = plain("Any", "String")
	texts  = plain("Sequence[str]", "String[]")
	path   = plain("str | os.PathLike[str]", "String").fieldOf("str")
	ports  = plain("int | tuple[int, int] | range", "int", "int[]").fieldOf("int | list[int]")
	shapes = plain("Sequence[int] | Mapping[str, Sequence[int]]", "int[]", "Map<String, int[]>")

	flag        = plain("bool", "boolean").checked("FLAG")
	flagOrAuto  = plain("bool | str", "boolean", "String").checked("FLAG_OR_AUTO")
	seed        = plain("int", "long").checked("whole(0)")
	positive    = number.checked("POSITIVE")
	probability = number.checked("PROBABILITY")
	share       = number.checked("SHARE")

	column          = text.checked("COLUMN")
	columns         = plain("str | Sequence[str]", "String", "String[]").fieldOf("str | list[str]").checked("COLUMNS")
	columnsWithGaps = plain("str | Sequence[str | None]", "String", "String[]").fieldOf("str | list[str | None]").checked("COLUMNS_WITH_GAPS")
	task            = text.fieldOf("Task").checked("TASK")
	form            = text.fieldOf("Form").checked("FORM")
	device          = text.checked("DEVICE")
	metric          = text.checked("METRIC")
	solverFile      = path.checked("SOLVER")

	// Java names a function as "module:function".
	callable   = plain("Callable[..., Any]", "String").checked("FUNCTION")
	builder    = plain("Callable[[], Any]", "String").fieldOf("Any").checked("BUILDER")
	losses     = plain("Callable[..., Any] | str | Sequence[Any] | Mapping[str, Any]", "String").fieldOf("Any").checked("LOSSES")
	schedule   = plain("str | Callable[[float], float]", "String").checked("SCHEDULE")
	metrics    = plain("Any", "String...").checked("METRICS")
	start      = object.checked("START")
	validation = plain("float | str | DataFrame", "double", "String").fieldOf("Any").checked("VALIDATION")
	callbacks  = plain("Sequence[Callback]").fieldOf("list[Any]").checked("CALLBACKS")
)
