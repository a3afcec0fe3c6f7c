"""Runs every notebook from top to bottom, outside pytest's own process.

Most run one after another in a shared process, which has then traced much of what they compile.
"""

import gc
import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
from nbdev.test import test_nb as run_notebook

from rlnb.core.options import options_table

run_notebook.__test__ = False
NBS = Path(__file__).parents[1] / "nbs"
ELSEWHERE = {".ipynb_checkpoints", "tutorials"}  # test_tutorials.py runs those in a real kernel.
NOTEBOOKS = sorted(x for x in NBS.rglob("*.ipynb") if not ELSEWHERE & set(x.relative_to(NBS).parts))

# A process that has run JAX cannot fork. This server only imports it, to save seconds.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["nbdev.test", "pytest", "matplotlib.figure", "scipy.stats", "rlnb.studies.sweep"]
)
CHANGES_THE_PROCESS = re.compile(r"jax\.config\.update|cache_compilation|os\.environ|@register_")
# These train for longer than they compile, so optimised programs pay.
TRAINING = {"api/analysis/value_maps", "api/learners/world_models/dreamer"}
TRAINING |= {"api/learners/world_models/dreamer_v3"}
# These take over 20 seconds each, and are in the integration tier.
LONG = TRAINING | {f"api/curricula/{x}" for x in ("sfl", "plr", "pool")}
LONG |= {f"api/learners/{x}" for x in ("continual/owl", "off_policy/sac")}


def name(path):
    return path.relative_to(NBS).with_suffix("").as_posix()


def code_lines(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [line.strip() for x in cells if x["cell_type"] == "code" for line in x["source"]]


def prepare(optimized):
    gc.freeze()
    gc.set_threshold(50_000)
    if optimized:
        os.environ["XLA_FLAGS"] = os.environ["XLA_FLAGS"].replace("level=0", "level=2")


def new_process(optimized=False):
    # JAX never frees some of what it compiles, so the process is replaced now and then.
    return ProcessPoolExecutor(1, FORKS, prepare, (optimized,), max_tasks_per_child=50)


def passes(process, path, skip):
    return process.submit(run_notebook, path, skip_flags=skip, cell_timeout=3600).result()[0]


@pytest.fixture(scope="session")
def shared_process():
    with new_process() as process:
        yield process


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=[pytest.mark.integration] * (name(x) in LONG)) for x in NOTEBOOKS],
    ids=name,
)
def test_notebook(path, shared_process):
    alone = name(path) in TRAINING or any(map(CHANGES_THE_PROCESS.search, code_lines(path)))
    with new_process(name(path) in TRAINING) as own:
        passed = passes(own if alone else shared_process, path, skip=["slow", "kinetix"])
    assert passed, f"To see the failing cell: nbdev-test {path}"


@pytest.mark.slow
@pytest.mark.parametrize("path", [x for x in NOTEBOOKS if "#| slow" in code_lines(x)], ids=name)
def test_notebook_with_slow_cells(path):
    with new_process() as own:
        passed = passes(own, path, skip=["kinetix"])
    assert passed, f"To see the failing cell: nbdev-test --flags slow {path}"


OPTIONS = re.compile(r"Markdown\(options_table\((\w+)\)\)")


@pytest.mark.parametrize(
    "path", [x for x in NOTEBOOKS if any(map(OPTIONS.search, code_lines(x)))], ids=name
)
def test_a_stored_table_of_options_is_todays(path):
    module = "rlnb." + name(path).removeprefix("api/").replace("/", ".")
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        if found := OPTIONS.search("".join(cell["source"])):
            today = options_table(getattr(import_module(module), found[1]))
            assert "".join(cell["outputs"][0]["data"]["text/markdown"]) == today
