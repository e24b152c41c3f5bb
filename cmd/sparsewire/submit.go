package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/magiconair/properties"
	"github.com/spf13/cobra"

	"github.com/sparsewire/sparsewire/internal/tools/place"
	"github.com/sparsewire/sparsewire/sparkjob/submit"
)

const submitHelp = `Run a script or a jar through spark-submit, with Sparsewire shipped to the cluster and with room
for the workers in each container. Any other flag is spark-submit's. This process becomes
spark-submit, so exit codes and signals are its own.

      --worker-memory SIZE   what one worker needs outside the JVM (default 2g)
      --place HOSTS          choose hosts as "place plan" does, from a file or a ResourceManager's URL
      --no-runtime           do not ship Sparsewire, because the cluster has it
      --dry-run              print the command instead of running it
      --python PYTHON        the Python that has Sparsewire (default the one that this came with)
      --spark-submit PATH    by default the one in SPARK_HOME, the site's on PATH, or else pip's`

func newSubmit() *cobra.Command {
	return &cobra.Command{
		Use:                "submit [flags] SCRIPT|JAR [ARGS...]",
		Short:              "Run a training script on a Spark cluster",
		Long:               submitHelp,
		Example:            "  sparsewire submit --master yarn --deploy-mode cluster --num-executors 8 train.py --epochs 5",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := submit.Parse(args)
			if err != nil {
				return err
			}
			if request.Help {
				return cmd.Help()
			}
			return runSubmit(cmd, request)
		},
	}
}

func defaultPython() string { return cmp.Or(os.Getenv("SPARSEWIRE_PYTHON"), "python3") }

func runSubmit(cmd *cobra.Command, r submit.Request) (err error) {
	python := cmp.Or(r.Python, defaultPython())
	program, programErr := findSparkSubmit(r.SparkSubmit, python)
	if r.Defaults, err = sparkDefaults(r.PropertiesFile, confDir(program)); err == nil && r.Place != "" {
		err = place.Apply(cmd.Context(), &r, cmd.ErrOrStderr())
	}
	if err != nil {
		return err
	}
	if r.JVM() {
		r.PrepareJVM(findJar(cmd, python))
	}
	var runtime string
	var runtimeErr error
	if !r.NoRuntime {
		runtime, runtimeErr = buildRuntime(cmd.Context(), python, takeClusterBinary(&r))
	}
	command := append([]string{cmp.Or(program, r.SparkSubmit, "spark-submit")}, r.Arguments(runtime)...)
	err = errors.Join(runtimeErr, programErr)
	if r.DryRun {
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "sparsewire: warning:", err)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), submit.Quote(command))
		return err
	}
	if err == nil && filepath.IsAbs(python) { // so that Spark's "python3" is this one
		err = os.Setenv("PATH", filepath.Dir(python)+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("cannot run %s: %w", program, syscall.Exec(program, command, os.Environ()))
}

// findSparkSubmit takes one that pip has installed last, since that lacks the site's configuration.
func findSparkSubmit(given, python string) (string, error) {
	if given != "" {
		return exec.LookPath(given)
	}
	if home := os.Getenv("SPARK_HOME"); home != "" {
		path, err := exec.LookPath(filepath.Join(home, "bin", "spark-submit"))
		if err != nil {
			return "", fmt.Errorf("cannot find %s/bin/spark-submit: set SPARK_HOME or --spark-submit", home)
		}
		return path, nil
	}
	var fromPip string
	for _, dir := range append([]string{filepath.Dir(python)}, filepath.SplitList(os.Getenv("PATH"))...) {
		path, err := exec.LookPath(filepath.Join(dir, "spark-submit"))
		if err != nil {
			continue
		}
		if !exists(filepath.Join(dir, "find_spark_home.py")) { // Spark's own sign of pip
			return path, nil
		}
		fromPip = cmp.Or(fromPip, path)
	}
	if fromPip == "" {
		return "", errors.New("cannot find spark-submit: set SPARK_HOME or --spark-submit")
	}
	return fromPip, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// confDir returns the folder of Spark's settings: beside the program's own, or else where distributions put it.
func confDir(program string) string {
	home := os.Getenv("SPARK_HOME")
	if path, err := filepath.EvalSymlinks(program); home == "" && err == nil && exists(filepath.Join(path, "../spark-class")) {
		home = filepath.Join(path, "../..")
	}
	return cmp.Or(os.Getenv("SPARK_CONF_DIR"), filepath.Join(cmp.Or(home, "/etc/spark"), "conf"))
}

// sparkDefaults reads the properties file that spark-submit will.
func sparkDefaults(given, folder string) (map[string]string, error) {
	path := cmp.Or(given, filepath.Join(folder, "spark-defaults.conf"))
	loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadFile(path)
	if given == "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read Spark's properties in %s: %w", path, err)
	}
	defaults := loaded.Map()
	for key, value := range defaults {
		defaults[key] = strings.TrimSpace(value)
	}
	return defaults, nil
}

// takeClusterBinary returns the binary that the user has built for the cluster, if the driver runs there
// too. That driver cannot read this host's files, so it gets the binary in its archive and no path.
func takeClusterBinary(r *submit.Request) string {
	const setting = "spark.sparsewire.binary"
	path := r.Get(setting)
	if !exists(path) || r.Get("spark.submit.deployMode") != "cluster" {
		return ""
	}
	r.Set(setting, "")
	return path
}

// findJar returns that of the stages for Scala and Java. Without it a job must have them in its own.
func findJar(cmd *cobra.Command, python string) string {
	path, err := askPython(cmd.Context(), python, "from sparsewire.core import binary; print(binary.jar())")
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sparsewire: warning: the job must bring sparsewire.jar itself, or run `make jar`:", err)
		return ""
	}
	return path
}

// buildRuntime returns the path of an archive with the Python package and a binary, by default its own.
func buildRuntime(ctx context.Context, python, binary string) (string, error) {
	path, err := askPython(ctx, python, "import sys, sparsewire.core.archive as a; print(a.for_submit(sys.argv[1]))", binary)
	if err != nil {
		return "", fmt.Errorf("%s cannot pack Sparsewire (%w): set --python, or pass --no-runtime", python, err)
	}
	return path, nil
}

// askPython returns what a script prints, or the last line of its complaint.
func askPython(ctx context.Context, python string, script ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, python, append([]string{"-c"}, script...)...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	answer, err := cmd.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(complaint.String()), "\n")
		return "", errors.New(cmp.Or(lines[len(lines)-1], err.Error()))
	}
	return strings.TrimSpace(string(answer)), nil
}
