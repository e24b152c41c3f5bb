PYTHON ?= python3
GOLANGCI_LINT_VERSION := 2.12.2
OLD_SPARK_VERSION := 3.5.10
SEAWEEDFS_VERSION := 4.18
KRB5_VERSION := 1.21.3
FUZZ_TIME ?= 5s

BIN := $(CURDIR)/.venv/bin
MAVEN := mvn --quiet --batch-mode --file sparkjob/jvm/pom.xml
BINARY := python/sparsewire/bin/sparsewire
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
# The build, the tests and the linter share compiled packages as long as they share these.
STATIC := CGO_ENABLED=0 GOFLAGS='-trimpath $(GOFLAGS)'
export PATH := $(BIN):$(PATH)

.PHONY: tools binary jar setup wheels demo demo-scala test test-go test-python test-keras test-race test-arm64 test-device test-long test-clusters test-caffe test-oldest fuzz lint cluster-tools caffe-tools lint-tools clean

demo: tools
	@$(MAKE) --no-print-directory --jobs=2 .venv/.demo
	@echo "Training a small CNN on scikit-learn's digits, with two workers on local Spark"
	@$(BIN)/python python/examples/digits.py

demo-scala: tools
	@$(MAKE) --no-print-directory --jobs=3 .venv/.demo jar
	@echo "Compiling and submitting a Scala job, with two workers on local Spark"
	@sparkjob/jvm/examples/compile "$$($(BIN)/python $(BIN)/find_spark_home.py)" sparkjob/jvm/examples/Rings.scala sparkjob/jvm/target/rings.jar
	@SPARK_LOCAL_IP=127.0.0.1 $(BIN)/sparsewire submit --spark-submit $(BIN)/spark-submit --master 'local[2]' --conf spark.log.level=ERROR \
		--py-files python/examples/rings.py --class Rings sparkjob/jvm/target/rings.jar

jar:
	@command -v mvn >/dev/null || { echo "The jar needs Maven and a JDK: install them, as with 'apt install maven default-jdk-headless'"; exit 1; }
	@echo "Building the jar"
	@$(MAVEN) package

setup: tools
	@$(MAKE) --no-print-directory --jobs=2 .venv/.dev

# For Linux on both CPUs, into dist.
wheels: setup
	for cpu in amd64 arm64; do GOOS=linux GOARCH=$$cpu $(BIN)/python -m build --wheel --no-isolation || exit; done

tools:
	@PYTHON='$(PYTHON)' .ci/check-tools

# Go's own cache decides whether it is out of date.
binary:
	@echo "Building the Go binary"
	@$(STATIC) go build -buildvcs=false -ldflags='-s -w' -o $(BINARY) ./cmd/sparsewire

# uv downloads and unpacks side by side, which pip does not. It does not read pip's settings, so it is told of a mirror.
UV_INSTALL = $(BIN)/uv pip install --quiet \
	$(addprefix --default-index ,$(or $(PIP_INDEX_URL),$(shell $(BIN)/pip config get global.index-url 2>/dev/null)))
INSTALL = $(UV_INSTALL) --python $(BIN)/python --constraint python/constraints.txt

.venv/bin/uv:
	@echo "Creating .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint python/constraints.txt uv

# This runs while Go builds. PySpark comes as source, and its jars need no second compression.
# The imports compile the few files that the demo uses, which its three processes would otherwise each do.
.venv/.packages: pyproject.toml python/constraints.txt | .venv/bin/uv
	@echo "Installing PyTorch, PySpark and scikit-learn into .venv. On Linux that is a download of about 3 GB."
	@$(INSTALL) --requirement pyproject.toml --extra spark --extra torch scikit-learn \
		--config-settings-package pyspark:--build-option=--compression=stored
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import pandas, pyspark.ml, torch._dynamo'
	@touch $@

.venv/.demo: .venv/.packages | binary
	@$(INSTALL) --no-deps --editable .
	@touch $@

.venv/.dev: .venv/.demo
	@echo "Installing what the tests and the linters need"
	@$(INSTALL) --editable '.[dev]'
	@# This leaves out thousands of files that nothing here imports. Some of the rest are not valid Python.
	-@$(BIN)/python -m compileall -qq -j0 -x '/tests?/|/testing/|/transformers/models/|/examples/' .venv/lib
	@touch $@

# The Go tests and then Keras's run beside the others, so that no core idles while Spark starts or a last file ends.
test: setup
	@$(MAKE) --no-print-directory --jobs=2 --assume-old=setup test-python test-go test-keras

test-go:
	$(STATIC) go test -vet=off ./...
	$(STATIC) go test -vet=off -tags purego ./sparse ./pruning

# The NEON kernels, under qemu-user unless this machine is arm64.
test-arm64:
	$(STATIC) GOARCH=arm64 go test $(if $(filter arm64,$(shell go env GOHOSTARCH)),,-exec qemu-aarch64) -run 'Whiten|Moves|Example' ./pruning

# The estimator's tasks on a simulated second device.
test-device: setup
	SECOND_DEVICE=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not long' \
		$(addprefix python/tests/test_,$(addsuffix .py,devices estimator features pretrained using_models))

# `make test` runs each target on its seeds; this searches beyond them.
fuzz:
	@set -e; grep -rHo --include='*_test.go' --exclude-dir='.?*' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run='^$$' -fuzz="^$$name$$" -fuzztime=$(FUZZ_TIME) "$$(dirname $$file)"; \
	done

# A fit spends half its time waiting for Spark, so two run side by side. Each process shares one Spark session.
test-python: setup
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not long'

# These show that Keras needs no PyTorch, so they have a process of their own.
test-keras: setup
	$(BIN)/pytest --quiet -m 'not long' python/tests/tfkeras

# The race detector needs a C compiler, which nothing else does. It leaves out the numeric sweeps, which it slows tenfold.
SWEEPS := ConvexProblems|BitForBit|NoMixOfSettings|RandomSchedules|EveryPolicy|AnyDamage
test-race:
	CGO_ENABLED=1 go test -race -vet=off -skip '$(SWEEPS)' ./...

test-long: setup test-race
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m long
	$(BIN)/pytest -m long python/tests/tfkeras

# Real HDFS, YARN, Kerberos, S3, Spark standalone, Spark Connect and Spark 3.5, all on loopback.
test-clusters: setup jar cluster-tools
	$(BIN)/pytest --numprocesses=2 --dist=loadfile python/tests/clusters

cluster-tools: .tools/hadoop/.fetched .tools/seaweedfs/bin/weed .tools/krb5/sbin/krb5kdc .tools/spark-$(OLD_SPARK_VERSION)/pyspark

# The lowest versions that pyproject.toml allows. They need Python 3.10 or 3.11, and are a download of 3 GB more.
OLDEST := .tools/oldest
# Exports to ONNX need newer versions, and Keras's own `load_model` cannot yet read a tf_idf layer there.
NOT_OLDEST := not onnx and not export and not optimizers_of_its_own and not the_vocabulary_is_saved
OLDEST_PYTHON ?= $(PYTHON)
test-oldest: setup
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	$(UV_INSTALL) --python $(OLDEST) --resolution lowest-direct --requirement pyproject.toml --extra spark --extra torch --extra keras --extra caffe
	$(BIN)/uv pip freeze --quiet --python $(OLDEST) >$(OLDEST)/pins
	$(UV_INSTALL) --python $(OLDEST) --constraint $(OLDEST)/pins pytest pytest-timeout pytest-xdist psutil scikit-learn onnxruntime
	set -e; for tests in 'test_estimator.py test_pipeline.py test_columns.py test_features.py test_tables.py test_keyed_layers.py test_keyed_jobs.py test_top_k.py test_caffe_stages.py' tfkeras; do \
		(cd python/tests && PYTHONPATH=$(CURDIR)/python ../../$(OLDEST)/bin/pytest --numprocesses=2 --dist=loadfile -m 'not long' -k '$(NOT_OLDEST)' $$tests); \
	done

# Compares with BVLC Caffe itself, on Linux on amd64.
test-caffe: setup caffe-tools
	$(BIN)/pytest python/tests/real_caffe

caffe-tools: .tools/caffe/.fetched

.tools/hadoop/.fetched: python/tests/clusters/pom.xml
.tools/caffe/.fetched: python/tests/real_caffe/pom.xml
.tools/hadoop/.fetched .tools/caffe/.fetched:
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< -DoutputDirectory=$(CURDIR)/$(@D) \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
	touch $@

.tools/seaweedfs/bin/weed:
	if command -v weed >/dev/null; then mkdir -p $(@D) && ln -s "$$(command -v weed)" $@; \
	else micromamba create --quiet --yes --prefix $(CURDIR)/.tools/seaweedfs --channel conda-forge seaweedfs=$(SEAWEEDFS_VERSION); fi

.tools/krb5/sbin/krb5kdc:
	if command -v krb5kdc >/dev/null; then mkdir -p .tools && ln -s "$$(dirname "$$(command -v krb5kdc)")/.." .tools/krb5; \
	else micromamba create --quiet --yes --prefix $(CURDIR)/.tools/krb5 --channel conda-forge krb5=$(KRB5_VERSION); fi

.tools/spark-$(OLD_SPARK_VERSION)/pyspark: | setup
	$(BIN)/pip install --quiet --use-pep517 --target $(@D) pyspark==$(OLD_SPARK_VERSION)

lint-tools: $(GOLANGCI_LINT)

lint: setup lint-tools
	$(STATIC) $(GOLANGCI_LINT) run
	$(STATIC) GOOS=darwin GOARCH=arm64 go build ./sparse ./pruning
	$(BIN)/ruff check python
	$(BIN)/ruff format --check python
	$(BIN)/mypy
	$(MAVEN) checkstyle:check

$(GOLANGCI_LINT):
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(abspath $(@D)/..) --channel conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); \
	else GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); fi

clean:
	rm -rf .venv .tools dist sparkjob/jvm/target $(dir $(BINARY))
