// Command settingsgen writes the settings of Python and Java from their definitions: those in settings.go, and the
// fields of [sparkjob.Settings].
package main

import (
	"bytes"
	"embed"
	"log"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/sparsewire/sparsewire/sparkjob"
)

//go:generate go run .

const (
	pythonDir = "../../../python/sparsewire/"
	javaDir   = "../../../sparkjob/jvm/src/main/java/sparsewire/"
)

//go:embed templates
var sources embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(sources, "templates/*"))

func main() {
	for name, content := range files() {
		if err := os.WriteFile(name, content, 0o666); err != nil {
			log.Fatal(err)
		}
	}
}

// files returns the content of each generated file, by its path.
func files() map[string][]byte {
	all := slices.Concat(pythonSettings, serverSettings())
	shared, training := all.of(stages), all.of(estimators).but(stages)
	onlyFunction, onlyCaffe := all.of(function).but(estimators), all.of(caffe).but(estimators)
	return map[string][]byte{
		pythonDir + "core/settings.py":       render("job.py", all.of(job)),
		pythonDir + "frameworks/settings.py": render("settings.py", all),
		pythonDir + "spark/stages/params.py": render("params.py", map[string]list{
			"Checked": all.where(func(s setting) bool { return s.owners != derived && s.kind.check != "" }),
			"Shared":  shared, "Training": training, "OnlyModel": all.of(model).but(stages), "Model": all.of(model),
			"OnlyFunction": onlyFunction, "Function": all.of(function), "OnlyCaffe": onlyCaffe, "Caffe": all.forCaffe(),
		}),
		javaDir + "SharedSettings.java":   javaInterface("Shared", "all estimators and models", shared),
		javaDir + "ModelSettings.java":    javaInterface("Model", "the models", all.of(model).but(stages)),
		javaDir + "TrainingSettings.java": javaInterface("Training", "all estimators", training),
		javaDir + "FunctionSettings.java": javaInterface("Function", "the PyTorch and Keras estimators", onlyFunction),
		javaDir + "CaffeSettings.java":    javaInterface("Caffe", "the Caffe estimator", onlyCaffe),
		javaDir + "Defaults.java":         render("Defaults.java", map[string]list{"FUNCTION": all.of(function), "CAFFE": all.forCaffe(), "MODEL": all.of(model)}),
	}
}

func render(name string, data any) []byte {
	var out bytes.Buffer
	if err := templates.ExecuteTemplate(&out, name+".tmpl", data); err != nil {
		log.Fatal(err)
	}
	return out.Bytes()
}

// serverSettings returns the fields of sparkjob.Settings that a user sets. Their defaults and their checks stay in Go.
func serverSettings() (fields list) {
	kinds := map[reflect.Kind]kind{reflect.Int: whole, reflect.Float64: number, reflect.String: text, reflect.Bool: flag.checked("")}
	for field := range reflect.TypeFor[sparkjob.Settings]().Fields() {
		s, t := setting{owners: job | estimators, Doc: field.Tag.Get("doc")}, field.Type
		if s.Doc == "" {
			continue
		}
		s.Name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
		if field.Tag.Get("run") == "beside" {
			s.traits = besideRun
		}
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if s.kind = kinds[t.Kind()]; s.kind.keyword == "" {
			log.Fatalf("sparkjob.Settings.%s is a %s, which has no kind", field.Name, t)
		}
		fields = append(fields, s)
	}
	return fields
}

type list []setting

func (l list) where(keep func(setting) bool) list {
	return slices.DeleteFunc(slices.Clone(l), func(s setting) bool { return !keep(s) })
}

// of keeps the settings that all of these owners take, and but drops them.
func (l list) of(o owners) list  { return l.where(func(s setting) bool { return s.owners&o == o }) }
func (l list) but(o owners) list { return l.where(func(s setting) bool { return s.owners&o != o }) }

func (l list) forCaffe() list {
	own := l.of(caffe)
	for i, s := range own {
		if s.traits&inCaffeFiles != 0 {
			own[i].preset, own[i].traits = nil, s.traits&^required
		}
	}
	return own
}
