PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab export lint test test-slow test-kinetix bench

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
	$(BIN)/pytest -m 'slow and not kinetix'

# Kinetix holds JAX back, so it gets an environment of its own. MARKS=kinetix adds the slow tests.
MARKS ?= kinetix and not slow
test-kinetix: $(VENV)-kinetix/.ready
	$(VENV)-kinetix/bin/pytest tests/test_kinetix.py -m '$(MARKS)'

$(VENV)-kinetix/.ready: settings.ini pyproject.toml setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable '.[kinetix,test]'
	touch $@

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
