PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab export lint test test-slow bench

demo: $(VENV)/.core
	$(BIN)/rlnb demo

lab: $(VENV)/.dev $(VENV)/.lab
	$(BIN)/jupyter lab nbs

export: $(VENV)/.dev
	$(BIN)/ruff format --quiet
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow

bench: $(VENV)/.core
	$(BIN)/python tests/benchmarks/maze_speed.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("rlnb needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: settings.ini pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One stamp for each extra of settings.ini.
$(VENV)/.%: settings.ini pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.core
