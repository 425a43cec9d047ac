# Each target sets up what it needs. Use another interpreter with: make test PYTHON=... VENV=...
PYTHON ?= python3
VENV ?= .venv
RABBITMQ ?= .venv-rabbitmq
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

NATIVE_SOURCES := $(wildcard csrc/*/*.[ch] $(addprefix src/ccrcore/_core/*/*.,pyx pxd pxi c h) \
	src/ccrcore/include/*)

.PHONY: demo test test-broker test-debug test-libraries stress lint bench wheel clean

demo: $(VENV)/built
	$(BIN)/python examples/find_duplicates.py $(FOLDER)

test: $(VENV)/built $(VENV)/has-test
	$(BIN)/python -m pytest $(ARGS)

test-broker: $(VENV)/built $(VENV)/has-test $(RABBITMQ)/bin/rabbitmq-server
	RABBITMQ_BIN="$(abspath $(RABBITMQ))/bin" $(BIN)/python -m pytest -m broker $(ARGS)

# The rest of the suite tests Python code above the core, or measures memory that ASan pads.
# The shell expands these patterns, so pytest fails on one that matches no file.
DEBUG_TESTS := tests/debug/allocation_failure.py $(patsubst %,tests/*/test_%.py,\
	abandoned_waits ask asyncio batch blocking cancellation capacity causalities children choice \
	context dispatcher_closing failures filters gather_and_align handlers interleave io join misuse \
	persistent port_closing port_sets ports promises queue_limits scheduling tasks timers \
	cleanup deadlocks handler_results unhandled_failures)
DEBUG := $(VENV)/debug

test-debug: $(VENV)/has-test $(VENV)/has-debug
	PATH="$(abspath $(BIN)):$$PATH" cmake -B $(DEBUG) -G Ninja -DCCR_DEBUG=ON \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python
	$(BIN)/cmake --build $(DEBUG)
	rm -rf $(DEBUG)/site
	cp -R src $(DEBUG)/site
	rm -f $(DEBUG)/site/ccrcore/_core/*.so
	$(BIN)/cmake --install $(DEBUG) --prefix $(DEBUG)/site
	LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) PYTHONMALLOC=malloc \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		PYTHONPATH=$(abspath $(DEBUG)/site):$(abspath tests/debug) \
		$(BIN)/python -m pytest -p debug_alloc --capture=sys -k 'not grows_no_memory' \
		$(or $(ARGS),$(DEBUG_TESTS))

test-libraries: $(VENV)/built
	$(BIN)/python tests/libraries/compare_suites.py --output-directory $(VENV)/libraries $(ARGS)

stress: $(VENV)/built
	PYTHONPATH=tests $(BIN)/python tests/soak $(ARGS) || { cat tests/soak/latest-seed; false; }

lint: $(VENV)/built $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint src/ccrcore/_core
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_layers.py

bench: $(VENV)/built $(VENV)/has-peers
	$(BIN)/python -m pytest bench -m "main or holds" $(ARGS)

wheel: $(BIN)/python
	$(PIP) install build
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) .venv-rabbitmq build dist src/*.egg-info src/ccrcore/_core/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --upgrade "pip>=25.1"

$(RABBITMQ)/bin/rabbitmq-server:
	micromamba create --quiet --yes --prefix "$(abspath $(RABBITMQ))" --channel conda-forge \
	    "rabbitmq-server=4.2"

$(VENV)/built: pyproject.toml setup.cfg CMakeLists.txt $(NATIVE_SOURCES) | $(BIN)/python
	$(PIP) install --editable .
	touch $@

$(VENV)/has-peers: bench/peers.txt bench/requirements.txt | $(BIN)/python
	$(BIN)/python -m bench.install
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(PIP) install --group $*
	touch $@
