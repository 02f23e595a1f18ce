# Every target sets up what it needs in .venv. It takes Python 3.11 or newer: make PYTHON=python3.12 demo
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench serve install

demo: .venv/server.installed
	$(BIN)/python examples/demo.py

# Many tests wait for servers, so more processes than cores pay.
test: .venv/dev.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(ARGS)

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

# One stamp for each extra of pyproject.toml.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@

.NOTPARALLEL:
