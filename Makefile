# Each target sets up what it needs in .venv. ARGS reaches the command: make bench ARGS="acl --peers none"
PYTHON ?= python3
GRAPHS ?= 3000
VENV := .venv
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find api codegen fusion operators runtime templates -type f -not -name '*.pyc'))

.PHONY: demo test test-models fuzz lint bench always

demo: $(VENV)/with-core
	$(BIN)/dynamic-fusion demo $(ARGS)

test: $(VENV)/with-test
	$(BIN)/pytest -n 2 $(ARGS)

# Real models and all of ONNX's node tests. It installs PyTorch; ARGS="--weights random" downloads no model.
test-models: $(VENV)/with-models
	$(BIN)/pytest -n 2 tests/onnx --exhaustive --weights pretrained $(ARGS)

fuzz: $(VENV)/with-test
	$(BIN)/pytest -n auto tests/fuzz --graphs $(GRAPHS) $(ARGS)

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A strict editable install is a tree of links, one a file, which shows the folders to mypy and editors
# as one package. It goes stale when a file comes or goes, so this list is rewritten only then.
$(VENV)/sources: always | $(BIN)/pip
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

$(VENV)/with-%: pyproject.toml $(VENV)/sources
	$(BIN)/pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict \
		--editable '.$(filter-out [core],[$*])'
	@touch $@
