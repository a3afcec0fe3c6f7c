"""A new process loads what an earlier one compiled, unless the user has chosen otherwise."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_same_run

import rlnb
from rlnb.compiling import caching
from rlnb.compiling.programs import compiled

PLAIN = {k: x for k, x in os.environ.items() if "CACHE" not in k and not k.startswith("TF_CPP")}
COUNTING = """
import sys, jax
jax.monitoring.register_event_listener(lambda event, **_: print(event.rpartition("/")[2]))
"""
SCALING = """
import numpy as np
from rlnb.compiling.programs import compiled
jax.jit(abs)(1.0)  # JAX has then found that it has no cache.
table = np.full(2000, float(sys.argv[1]), np.float32)
assert (compiled(lambda x: x * table)(2.0) == 2 * table).all()
"""


def in_new_process(home, code, *arguments, **variables):
    """How many programs the process loaded, and how many it compiled and kept."""
    command = [sys.executable, "-c", COUNTING + code, *map(str, arguments)]
    env = PLAIN | {"XDG_CACHE_HOME": str(home)} | variables
    done = subprocess.run(command, cwd=ROOT / "tests", env=env, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr[-3000:]
    return done.stdout.count("cache_hits"), done.stdout.count("cache_misses")


def test_a_program_is_loaded_only_if_it_is_whole_and_the_right_one(tmp_path):
    assert in_new_process(tmp_path, SCALING, 3, RLNB_NO_CACHE="1") == (0, 0)
    assert not any(tmp_path.iterdir())
    assert in_new_process(tmp_path, SCALING, 3)[0] == 0
    assert in_new_process(tmp_path, SCALING, 3)[1] == 0
    assert in_new_process(tmp_path, SCALING, 4)[1] == 1
    for file in tmp_path.rglob("*-cache"):
        file.write_bytes(file.read_bytes()[:-9])
    assert in_new_process(tmp_path, SCALING, 3)[0] == 0


def test_the_folder_is_private_bounded_and_for_one_kind_of_processor(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(caching, "MOST_BYTES", 25)
    (folder := caching._default_folder()).mkdir()
    for name, used in {"a": 3, "b": 1, "c": 4, "d": 2}.items():
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (used, 0))
    monkeypatch.setattr(caching, "_processor", lambda: "another")
    assert caching._default_folder() != folder
    assert sorted(x.name for x in folder.iterdir()) == ["a", "c"]
    for mode in (0o770, 0o707):  # Others could have put their own code there.
        folder.parent.chmod(mode)
        with pytest.raises(PermissionError):
            caching._default_folder()


def test_programs_with_one_text_keep_their_own_callbacks_and_find_a_nan():
    for amount in (1, 2):
        ask = compiled(lambda x, n=amount: jax.pure_callback(lambda x: x + n, x, x))
        assert ask(1.0) == 1 + amount
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="in log"):
        compiled(lambda x: 1 + jax.numpy.log(x))(np.float32(-1))


@pytest.mark.integration
def test_a_second_process_compiles_nothing_and_trains_to_the_same_bits(tmp_path):
    """With the users' configuration: the default cache, and XLA's usual settings."""
    code = "import helpers; helpers.tiny('goal', dir=sys.argv[1]).train(128, progress=False)"
    first, second = (in_new_process(tmp_path, code, tmp_path / x, XLA_FLAGS="") for x in "ab")
    assert first[1] > 0 and second == (sum(first), 0)
    assert_same_run(rlnb.load(tmp_path / "a"), rlnb.load(tmp_path / "b"), tmp_path)
