# Every target sets up what it needs in .venv. It takes Python 3.11 or newer: make PYTHON=python3.12 demo
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# Each part of the product, in the tests that take least time.
FAST_TESTS := tests/cli/test_commands.py tests/service/test_routes.py tests/client/test_connection.py \
	tests/migrations/test_migrations.py tests/formats tests/spec tests/plots tests/test_ocean.py \
	$(addprefix tests/engine/,classical mcmc problems stats vmc meta quantum/test_hamiltonians.py \
		quantum/test_estimators.py sampling/test_exact_values.py jobs/test_fine_tune.py jobs/test_sample.py)
PYTEST := -m pytest --dist loadfile --no-loadscope-reorder

# The tests start hundreds of interpreters, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-lowest lint bench serve install

demo: .venv/server.installed
	$(BIN)/python examples/demo.py

check: lint
	$(BIN)/python $(PYTEST) --numprocesses 2 -k "not triton and not postgres" $(FAST_TESTS) $(ARGS)

# Many tests wait for servers, so more processes than cores pay.
test: .venv/dev.installed
	$(BIN)/python $(PYTEST) --numprocesses 3 $(ARGS)

# Two versions of numba would overwrite each other's cache.
test-lowest: .venv/lowest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest/kernels \
		.venv/lowest/bin/python $(PYTEST) --numprocesses 2 $(FAST_TESTS) \
		tests/service/test_broker_tls.py tests/service/test_postgres.py $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/server.installed .venv/bench.installed
	$(BIN)/python -m benchmarks $(ARGS)

serve: .venv/server.installed
	$(BIN)/metavmc serve $(ARGS)

install: .venv/server.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("metavmc needs Python 3.11 or newer: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/lowest/installed: .venv/dev.installed .ci/lowest.py
	$(BIN)/python .ci/lowest.py $(@D)
	@touch $@

# One stamp for each extra of pyproject.toml.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@

.NOTPARALLEL:
