PYTHON ?= python3
VENV ?= .venv
MINIMUMS ?= .venv-minimums
TESTS ?= -n auto --maxprocesses 4 --dist loadfile -q -rs
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test lint benchmark minimums

demo: $(VENV)/.installed
	$(BIN)/stache-verify demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(TESTS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --exclude '*.md' .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m tests.benchmarks

# The tests, in an environment of their own that has the lowest version of everything that pyproject.toml bounds.
minimums:
	test -x $(MINIMUMS)/bin/python || $(PYTHON) -m venv $(MINIMUMS)
	$(MINIMUMS)/bin/python scripts/minimum_versions.py > $(MINIMUMS)/lowest.txt
	$(MINIMUMS)/bin/python -m pip install --quiet --no-compile -c $(MINIMUMS)/lowest.txt -e '.[test]'
	$(MINIMUMS)/bin/python -m pytest $(TESTS)

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) -e '.[$*]'
	touch $@
