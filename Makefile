# Every target sets up what it needs: .venv, and .redis if no server is on PATH.
PYTHON ?= python3
BIN := .venv/bin

# It is appended, so that an installed server takes precedence.
export PATH := $(PATH):$(CURDIR)/.redis/bin

# The tests start hundreds of Python processes, and each would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-programs lint api bench chaos server

demo: .venv/has-package server
	$(BIN)/lockframework demo

# These tests run whole programs, so they need the most CPU time.
PROGRAM_TESTS := tests/samples tests/test_docs.py tests/cli tests/chaos tests/public_api/test_typing.py

# The tests mostly wait for servers, so more workers than cores still helps.
test: .venv/has-dev server
	$(BIN)/pytest -m "not alone" --numprocesses 6 --dist worksteal $(PROGRAM_TESTS:%=--ignore=%) $(ARGS)
	$(BIN)/pytest -m alone --numprocesses 2 tests/contract/faults/test_load.py

test-programs: .venv/has-dev server
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(PROGRAM_TESTS) $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_api_reference.py | diff -u docs/api.md - || (echo 'Run make api' && false)

api: .venv/has-dev
	$(BIN)/python scripts/generate_api_reference.py > docs/api.md
	$(BIN)/python -m tests.public_api.describe_api > tests/public_api/snapshot.txt

bench: .venv/has-bench server
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/has-dev server
	$(BIN)/python -m tests.chaos $(ARGS)

server:
	@sh scripts/install-server.sh .redis

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or newer: try make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@ .venv/has-package
