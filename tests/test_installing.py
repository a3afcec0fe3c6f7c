"""What the requirements let pip choose, and what `make gpu-check` does on a machine with a card."""

import configparser
import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, python
from packaging.requirements import Requirement


def requirements(key):
    (settings := configparser.ConfigParser()).read(ROOT / "settings.ini", encoding="utf-8")
    return {x.name: x for x in map(Requirement, settings["DEFAULT"][key].split())}


def test_colab_has_to_upgrade_flax_alone_and_kinetix_keeps_its_jax():
    pins = dict(re.findall(r"^(.+)==(.+)$", (ROOT / "tests/versions/colab.txt").read_text(), re.M))
    needs = requirements("requirements")
    assert [x for x in needs if x in pins and pins[x] not in needs[x].specifier] == ["flax"]
    assert "0.9.0" in needs["jax"].specifier and "0.12.6" in needs["flax"].specifier


@pytest.mark.parametrize(
    ("extra", "package", "broken", "working"),
    [("atari", "ale-py", "0.12.0", "0.12.1"), ("wandb", "wandb", "0.19.9", "0.19.10")],
)
def test_floors(extra, package, broken, working):
    for key in (f"extra_{extra}", "extra_dev"):
        assert list(requirements(key)[package].specifier.filter([broken, working])) == [working]


def test_a_flax_that_is_too_old_for_jax_is_named_at_import(tmp_path):
    for name, version in [("jax", "0.11.1"), ("flax", "0.11.2")]:
        (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    with pytest.raises(AssertionError, match=r"Run pip install 'flax>=0\.12\.7' jax==0\.11\.1"):
        python("import rlnb", cwd=tmp_path)


def test_the_gpu_check_installs_nothing_and_there_is_an_extra_for_cuda_13():
    (rule,) = re.findall(r"^gpu-check:(.*\n(?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)
    assert rule.startswith("\n") and "INSTALL" not in rule
    assert requirements("extra_cuda13")["jax"].extras == {"cuda13"}


@pytest.mark.integration
def test_the_gpu_check_times_first_and_refuses_a_jax_that_misses_the_card(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    command = [sys.executable, ROOT / "tests/benchmarks/accelerator.py", "--quick", "--minutes=0"]
    command += ["--only", "ppo", "cartpole-dqn"]

    def output(platforms):
        env = os.environ | {"PATH": str(tmp_path), "JAX_PLATFORMS": platforms}
        done = subprocess.run(command, env=env | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
        return (done.stdout + done.stderr).decode()

    assert re.findall("^(.*): out of time", output("cpu"), re.M) == ["cartpole-dqn", "ppo"]
    assert "sees no GPU" in output("")
