# Everything installs into .venv, at the versions in constraints.txt. `make PYTHON=python3.13 ...` picks its Python.
BIN := .venv/bin
PYTHON ?= $(shell for python in $(BIN)/python python3 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test test-system lint bench constraints

run: .venv/has-plaintree
	$(BIN)/plaintree serve --example $(ARGS)

# Warming up first spares each worker and each service that it starts from compiling the same kernels.
test: .venv/has-dev
	$(BIN)/plaintree warm-up
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-system: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m system $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what pyproject.toml needs, for every Python and system. `ARGS=--upgrade` also moves the pins that exist.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --quiet \
		--custom-compile-command 'make constraints' --output-file constraints.txt $(ARGS)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(BIN)/pip:
	$(or $(PYTHON),$(error Plaintree needs Python 3.11 or later. Name yours: make PYTHON=/path/to/python)) -m venv .venv

.venv/has-plaintree .venv/has-dev .venv/has-bench: .venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo 'Installing into .venv, which takes a minute or two the first time.'
	$(INSTALL) '.$(if $(filter-out plaintree,$*),[$*])'
	@touch .venv/has-plaintree $@
