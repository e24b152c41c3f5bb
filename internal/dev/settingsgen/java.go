package main

import (
	"encoding/json"
	"slices"
	"strings"
)

// javaParam is the class of a Param, and what its getter returns.
type javaParam struct{ Class, Maker, Value string }

var javaParams = map[string]javaParam{
	"int":     {"IntParam", "IntParam", "Integer"},
	"long":    {"LongParam", "LongParam", "Long"},
	"double":  {"DoubleParam", "DoubleParam", "Double"},
	"boolean": {"BooleanParam", "BooleanParam", "Boolean"},
	"String":  {"Param<String>", "Param<String>", "String"},
}

func (s setting) JavaParam() javaParam {
	if param, ok := javaParams[s.kind.java[0]]; ok && len(s.kind.java) == 1 {
		return param
	}
	return javaParam{"Param<Object>", "Values.AnyParam", "Object"}
}

func (s setting) JavaTypes() []string { return s.kind.java }

// JavaTitle is the name as it follows "get" and "set".
func (s setting) JavaTitle() (title string) {
	for word := range strings.SplitSeq(s.Name, "_") {
		title += strings.ToUpper(word[:1]) + word[1:]
	}
	return title
}

func (s setting) JavaName() string { return s.Name[:1] + s.JavaTitle()[1:] }

// JavaDefaults is a JSON object.
func (l list) JavaDefaults() (string, error) {
	defaults := map[string]any{}
	for _, s := range l {
		if s.preset != nil {
			defaults[s.JavaName()] = s.preset
		}
	}
	encoded, err := json.Marshal(defaults)
	return string(encoded), err
}

func javaInterface(name, whose string, settings list) []byte {
	settings = settings.where(func(s setting) bool { return s.kind.java != nil })
	slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.Name, b.Name) })
	imports := []string{"org.apache.spark.ml.param.Params"}
	for _, s := range settings {
		class, _, _ := strings.Cut(s.JavaParam().Class, "<")
		imports = append(imports, "org.apache.spark.ml.param."+class)
		if strings.Contains(strings.Join(s.kind.java, " "), "Map<") {
			imports = append(imports, "java.util.Map")
		}
	}
	slices.Sort(imports)
	return render("Settings.java", map[string]any{"Name": name, "Whose": whose, "Imports": slices.Compact(imports), "Settings": settings})
}
