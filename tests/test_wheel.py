"""The wheel, built from the sdist and installed by itself, trains and reports."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

import rlnb

USE = """
from pathlib import Path

import rlnb

home = Path(rlnb.__file__).parent
assert "site-packages" in home.parts
assert (home / "py.typed").is_file() and (home / "__init__.pyi").is_file()
assert rlnb.pretrained("maze-sfl").step > 0
assert rlnb.load("run").step >= 20_000 and Path("run/report.html").stat().st_size > 50_000
print(*rlnb.__all__, *rlnb.presets().index)
"""


@pytest.mark.integration
def test_the_wheel_trains_and_reports_with_the_usual_compiler_settings(tmp_path):
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_", "PYTHON"))}
    plain["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=plain, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    call(sys.executable, "-m", "venv", "user")
    python, command = (tmp_path / "user" / "bin" / name for name in ("python", "rlnb"))
    call(python, "-m", "pip", "install", "--no-compile", *tmp_path.glob("dist/*.whl"))
    call(command, "train", "maze-sfl", "--steps", "2e4", "--set", "num_levels=2048", "--dir", "run")
    call(command, "report", "run")
    assert call(python, "-c", USE).split() == [*rlnb.__all__, *rlnb.presets().index]
