PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For Python 3.13 and later: settings.ini says why.
DM_CONTROL := --no-deps 'dm_control>=1.0.54'
# Only tests/test_navigation.py needs it. The extra dev has all that it imports.
JAXMARL := --no-deps jaxmarl==0.2.0
# Installed with JaxMARL, and so without its pygame, which would overwrite MiniGrid's pygame-ce.
CRAFTAX := 'craftax>=1.6.1'
# Installs into the environment of the target. .ci/run gives a quicker installer.
INSTALL ?= $(@D)/bin/python -m pip install --quiet
export PATH := $(abspath $(BIN)):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab export lint test test-quick test-integration test-packages \
	test-slow test-kinetix test-versions test-colab-quick test-colab test-newest \
	bench gpu-check wheel docs

demo: $(VENV)/.core
	$(BIN)/rlnb demo

lab: $(VENV)/.dev $(VENV)/.lab
	$(BIN)/jupyter lab nbs

export: $(VENV)/.dev
	$(BIN)/python nbs/_scripts/set_repository.py
	$(BIN)/ruff format --quiet
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(VENV)/.dev
	$(MAKE) -j 2 lint test-quick

test-quick: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

test-integration: $(VENV)/.dev $(VENV)-kinetix/.ready
	$(MAKE) -j 2 --keep-going --output-sync test-packages test-kinetix

test-packages: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'integration and not slow' $(TESTS)

# These spend their time training, so they get XLA's usual settings.
test-slow: $(VENV)/.dev $(VENV)/.simulators
	XLA_FLAGS= $(BIN)/pytest -m 'slow and not kinetix'

# Kinetix holds JAX back, so it gets an environment of its own. MARKS=kinetix adds the slow tests.
MARKS ?= kinetix and not slow
test-kinetix: $(VENV)-kinetix/.ready
	$(VENV)-kinetix/bin/pytest tests/test_kinetix.py -m '$(MARKS)'

$(VENV)-kinetix/.ready: settings.ini pyproject.toml setup.py
	$(PYTHON) -m venv $(@D)
	$(INSTALL) --no-compile --editable '.[kinetix,test]'
	touch $@

PYTHON_3_13 ?= python3.13
COLAB := $(VENV)-colab/bin
NEWEST := $(VENV)-newest/bin
test-versions: test-colab test-newest

# As on Colab: its packages come first, and a tutorial's first cell installs the wheel beside them.
# JupyterLab stands in for Colab's page, and needs the older jupyterlab_widgets to draw ipywidgets 7.
$(VENV)-colab/.fresh: wheel
	$(PYTHON_3_13) -m venv --clear $(@D)
	$(INSTALL) -r tests/versions/colab.txt pytest nbclient playwright \
		jupyterlab 'jupyterlab_widgets<2'

TUTORIALS = RLNB_WHEEL=$$(ls dist/rlnb-*.whl) $(COLAB)/pytest tests/test_tutorials.py
test-colab-quick: $(VENV)-colab/.fresh
	$(TUTORIALS) -m integration

test-colab: $(VENV)-colab/.fresh
	XLA_FLAGS= $(TUTORIALS) -m 'slow or integration' --durations=8
	$(COLAB)/pytest tests/test_views.py tests/test_browser.py -m 'not slow'

# The second install goes past the caps of gymnax, which would hold JAX back.
test-newest:
	$(MAKE) PYTHON=$(PYTHON_3_13) VENV=$(VENV)-newest $(VENV)-newest/.dev
	$(NEWEST)/python -m pip install --quiet --upgrade --no-warn-conflicts jax flax optax distrax
	PATH=$(abspath $(NEWEST)):$$PATH $(NEWEST)/pytest -n 2 --dist worksteal $(TESTS)

wheel: | $(BIN)/python
	rm -rf build dist/rlnb-*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

docs: $(VENV)/.dev
	@command -v quarto >/dev/null || { echo "The site needs Quarto 1.9 on the PATH, such as conda-forge's."; exit 1; }
	$(BIN)/python nbs/_scripts/reference.py
	PYTHONPATH=nbs/_scripts $(BIN)/nbdev-docs --n-workers 0
	$(BIN)/python nbs/_scripts/check_links.py _docs

# About an hour. BENCH=--save stores the results for the benchmarks page.
bench: $(VENV)/.core $(VENV)/.simulators $(VENV)-sb3/.peer $(VENV)-rejax/.peer
	$(BIN)/python tests/benchmarks/time_to_threshold.py $(VENV)-sb3/bin/python \
		$(VENV)-rejax/bin/python $(BENCH)
	$(BIN)/python tests/benchmarks/core_speed.py $(BENCH)
	$(BIN)/python tests/benchmarks/calls.py $(BENCH)
	$(BIN)/python tests/benchmarks/maze_headline.py $(BENCH)

# The throughput, then each learner and a resume, on a GPU if there is one. It stops within 8 minutes.
# It installs nothing, and uses the JAX of $(VENV) if that exists, or else of $(PYTHON).
gpu-check:
	PYTHONPATH=$(CURDIR) $(PYTHON) tests/benchmarks/accelerator.py --quick

PEER_rejax := rejax==0.1.3 gymnax==0.0.9
PEER_sb3 := stable-baselines3 sbx-rl box2d pygame-ce
$(VENV)-%/.peer:
	$(PYTHON) -m venv $(@D)
	$(INSTALL) $(PEER_$*)
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("rlnb needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: settings.ini pyproject.toml setup.py | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# One stamp for each extra of settings.ini.
$(VENV)/.%: settings.ini pyproject.toml setup.py | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	$(if $(filter dev dmc,$*),$(INSTALL) $(DM_CONTROL))
	$(if $(filter dev,$*),$(INSTALL) $(JAXMARL) $(CRAFTAX))
	touch $@ $(VENV)/.core
