"""What the tests that span notebooks share."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import rlnb
from rlnb.storage.directory import Folder

ROOT = Path(__file__).parents[1]
TINY = Path(__file__).parent / "fixtures" / "tiny.toml"
TASKS = ["goal", pytest.param("maze", marks=pytest.mark.slow)]


def tiny(task, **options):
    """The run of `TINY`, or for "goal" one of the same size that compiles much sooner."""
    if task == "goal":
        learner = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
        options = {
            "env": rlnb.probes.RandomGoal(),
            "learner": learner,
            "curriculum": None,
        } | options
    return rlnb.preset(TINY, **options)


def forbid_compiling(monkeypatch):
    """Fails the test if a `compiled` function is compiled, or loaded from the disk."""

    def compile(lowered, *_):
        pytest.fail(f"compiled {lowered.as_text()[:60]}")

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile)


def python(code, *arguments, cwd=None, env=None):
    """Runs `code` in a new process, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def start_command(*arguments):
    """Starts the rlnb command."""
    command = [Path(sys.executable).with_name("rlnb"), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(condition, process, seconds=300):
    """Polls until `condition()` holds, and fails if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def assert_same_run(one, other, scratch):
    """Every saved array, counter and metric is equal to the last bit, apart from the time."""
    first, second = (
        Folder(run.save(scratch / f"compared-{n}")).read() for n, run in enumerate((one, other))
    )
    assert first.arrays.keys() == second.arrays.keys()
    for name, array in first.arrays.items():
        assert np.array_equal(array, second.arrays[name], equal_nan=True), name
    assert first.about["clock"] | {"seconds": 0} == second.about["clock"] | {"seconds": 0}
    assert one.metrics.drop(columns="seconds").equals(other.metrics.drop(columns="seconds"))


def assert_close_runs(one, other, scratch, tolerance=1e-4):
    """Every saved array and metric agrees within `tolerance`. Returns the largest gap in arrays."""
    first, second = (Folder(run.save(tempfile.mkdtemp(dir=scratch))).read() for run in (one, other))
    assert first.arrays.keys() == second.arrays.keys() and one.step == other.step > 0
    gaps = []
    for name, array in first.arrays.items():
        pair = array.astype(float), second.arrays[name].astype(float)
        allowed = tolerance * (array.dtype.kind == "f")
        np.testing.assert_allclose(*pair, rtol=allowed, atol=allowed, err_msg=name)
        gaps.append(np.nanmax(np.abs(np.subtract(*pair)) / (1 + np.abs(pair[0])), initial=0))
    tables = (run.metrics.drop(columns="seconds") for run in (one, other))
    pd.testing.assert_frame_equal(*tables, rtol=10 * tolerance, atol=10 * tolerance)
    return max(gaps)
