PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
SLOW_TESTS := tests/plugin tests/perf tests/devices/contract tests/runner tests/records/test_faults.py \
	tests/calls/test_transformers.py tests/project/test_benchmarks.py

.PHONY: test quick devices wheels gpu perf lint accuracy benchmarks

# The tests start many processes, and each would compile the same files again without a cache.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

# For everyday work: the engine and one pass through the plugin, without the slowest files.
quick: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal $(SLOW_TESTS:%=--ignore=%) \
		tests tests/plugin/test_gate.py $(ARGS)

devices: $(READY)
	$(BIN)/pytest tests/devices/contract $(ARGS)

# All that `make gpu` may lack, for each Python that the GPU's machine may have.
wheels: $(READY)
	for version in 3.10 3.11 3.12 3.13 3.14; do \
		$(BIN)/pip download --quiet --dest wheels --only-binary=:all: --python-version $$version \
			pip hatchling editables cattrs filelock jsonschema pytest pytest-benchmark \
			exceptiongroup tomli typing-extensions || exit; \
	done

# It needs no network, and uses the torch, Triton and pytest that PYTHON has.
gpu:
	$(PYTHON) -m benchmarks.hardware gpu-figures --wheels=wheels $(ARGS)

perf: $(READY)
	$(BIN)/pytest --devperf-against=HEAD tests/perf $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: $(READY)
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

benchmarks: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): pyproject.toml requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	$(BIN)/pip install --quiet --no-deps triton==3.9.0  # it runs no kernel here, so it needs nothing more
	touch $@
