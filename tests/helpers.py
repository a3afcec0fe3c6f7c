"""What the tests that span notebooks share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

from rlnb.runs.folder import Folder

ROOT = Path(__file__).parents[1]
TINY = Path(__file__).parent / "fixtures" / "tiny.toml"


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
