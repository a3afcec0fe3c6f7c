"""Four devices, or two processes, train the same run as one device. Accelerators are simulated."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import numpy as np
import pytest
from helpers import ROOT, TASKS, assert_close_runs, python, tiny

import rlnb
from rlnb.experience.compiled_collector import block_size
from rlnb.runs.presets import from_preset
from rlnb.studies.executors import Placement
from rlnb.training.reports import Report, fetch_reports
from rlnb.utils import devices
from rlnb.utils.trees import count_bytes

FOUR = """
import sys, jax
jax.config.update("jax_num_cpu_devices", 4)
import pytest, rlnb
from helpers import tiny
from rlnb.compiling import programs as compiling
"""


@pytest.mark.integration
@pytest.mark.parametrize("task", TASKS)
def test_four_devices_agree_with_one_and_their_save_goes_on_with_one(task, tmp_path):
    code = """
import jax
programs, compile_program = {}, jax.stages.Lowered.compile
def noting(lowered, *rest):
    text = (result := compile_program(lowered, *rest)).as_text()
    programs.setdefault(text.split(",")[0].removeprefix("HloModule jit_"), []).append(text)
    return result
jax.stages.Lowered.compile = noting

run = tiny(sys.argv[1], dir=sys.argv[2], devices=4, num_envs=20, minibatches=1)
run.train(until=8 * 160, progress=False)
for name, share in [("run_updates", 20 // 4)] + [("_play_on", 12 // 4)] * (sys.argv[1] == "maze"):
    # Each device's program holds its share of the rows, and exchanges results with the others.
    assert any(f"pred[{share}]" in x and "all-gather" in x for x in programs[name]), name
# The network, too, sees a quarter of the 160 steps, and never all of them.
assert all("f32[40,8]" in x and "f32[160,8]" not in x for x in programs["run_updates"])
assert sys.argv[1] == "goal" or len(run.evaluate(episodes=8)) == 8

with pytest.raises(ValueError, match="4 devices cannot share num_envs=6"):
    tiny(sys.argv[1], devices="all", num_envs=6)
with pytest.raises(ValueError, match="use workers"):
    rlnb.Run("gymnasium:CartPole-v1", rlnb.PPO(), steps=1, devices=2)
"""
    python(FOUR + code, task, tmp_path / "four", cwd=ROOT / "tests")
    four, one = rlnb.load(tmp_path / "four"), tiny(task, num_envs=20, minibatches=1)
    print("largest gap:", assert_close_runs(four, one.train(progress=False), tmp_path))
    for run in (four, one):
        run.extend(320).train(progress=False)
    assert_close_runs(four, one, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        "'CartPole', rlnb.PPO(num_envs=8, rollout_steps=4, hidden=(8,), normalize_obs=True)",
        "'CartPole', rlnb.DQN(hidden=(8,), buffer_size=256, learning_starts=64)",
        "rlnb.make('Maze', size=4, walls=3, max_steps=8), "
        "rlnb.PPO(num_envs=4, rollout_steps=8, hidden=(8,)), rlnb.ACCEL(buffer_size=8)",
    ],
    ids=["normalized", "dqn", "accel"],
)
def test_four_devices_agree_for_other_methods(parts, tmp_path):
    code = f"""
for devices in (None, 4):
    rlnb.Run({parts}, steps=256, devices=devices, dir=f"{{sys.argv[1]}}/{{devices}}").train()
"""
    python(FOUR + code, tmp_path, cwd=ROOT / "tests")
    runs = rlnb.load(tmp_path / "None"), rlnb.load(tmp_path / "4")
    print("largest gap:", assert_close_runs(*runs, tmp_path))


PROCESS = """
import signal, sys, time, jax
task, folder, address, rank = *sys.argv[1:4], int(sys.argv[4])
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
# Left alone, the collectives would use whichever address the machine's name resolves to.
from jax._src.lib import _jax
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = lambda **given: gloo(**given, hostname="127.0.0.1")
import pytest, rlnb
from helpers import tiny
assert len(jax.devices()) == 2 and len(jax.local_devices()) == 1
signal.signal(signal.SIGINT, signal.default_int_handler)

with pytest.raises(rlnb.CheckpointError, match="hold different runs"):
    tiny(task, seed=rank, devices="all").train()

def interrupt(run, row):
    if run.step == 256:
        signal.raise_signal(signal.SIGINT)

run = tiny(task, dir=folder, devices="all", callbacks=[interrupt] * rank)
with pytest.raises(KeyboardInterrupt):  # Only the second process is signalled.
    run.train()
assert run.step == 256

run = tiny(task, dir=folder, devices="all", trackers="tensorboard").train(until=512)
assert rlnb.load(folder).step == 512
played = run.evaluate(episodes=8).episode_length.tolist() if task == "maze" else None
print(played, run.metrics.loss.tolist())
"""


@pytest.mark.integration
@pytest.mark.parametrize("task", TASKS)
def test_two_processes_train_one_run_and_agree_with_one(task, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    direct = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    command = [sys.executable, "-c", PROCESS, task, tmp_path / "run", address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": direct}
    processes = [
        subprocess.Popen([*command, str(rank)], cwd=ROOT / "tests", **pipes) for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=900) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], [x[1][-3000:] for x in outputs]
    assert outputs[0][0].splitlines()[-1] == outputs[1][0].splitlines()[-1]
    assert len(list((tmp_path / "run" / "tensorboard").iterdir())) == 1
    one = tiny(task).train(until=512, progress=False)
    print("largest gap:", assert_close_runs(rlnb.load(tmp_path / "run"), one, tmp_path))


@pytest.mark.integration
def test_a_run_stays_on_its_devices_when_the_default_is_an_accelerator():
    code = """
from unittest import mock
import numpy as np
from rlnb.utils import devices
cpu = jax.devices()[3]
with mock.patch("jax.default_backend", return_value="gpu"):
    assert not devices.on_cpu()
    with devices.using(devices.as_mesh([cpu])):
        assert devices.on_cpu()
    learner = rlnb.A2C(num_envs=2, rollout_steps=4, hidden=(4,))
    run = rlnb.Run("gymnasium:CartPole-v1", learner, steps=16, devices=[cpu])
    for _ in range(2):
        assert {d for x in jax.tree.leaves(run.policy.params) for d in x.devices()} == {cpu}
        run.train(progress=False)

# What one slice returns is not sent again for the next.
step, sent, put = compiling.compiled.across_devices(lambda x, y: x + y), [], jax.device_put
with devices.using(devices.as_mesh(4)), mock.patch("jax.device_put") as spy:
    spy.side_effect = lambda arrays, device: sent.append(len(arrays)) or put(arrays, device)
    state = step(np.zeros(8, np.float32), 1.0)
    assert step(step(state, 2.0), 3.0).tolist() == [6] * 8 and step(state, 1.0)[0] == 2
assert sent == [2] * 4 + [1] * 8 + [2] * 4
"""
    python(FOUR + code, cwd=ROOT / "tests")


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")


@pytest.mark.usefixtures("accelerator")
def test_only_the_filled_part_of_a_report_leaves_an_accelerator(monkeypatch):
    rows, fetched, get = np.arange(100, dtype=np.int32), [], jax.device_get
    reports = jax.device_put(Report(None, {"loss": 2 * rows}, {}, rows))
    monkeypatch.setattr("jax.device_get", lambda x: fetched.append(count_bytes(x)) or get(x))
    for count in range(101):
        found = fetch_reports(reports, count)
        assert found.fault.tolist() == list(range(count))
        assert found.learner["loss"].tolist() == list(range(0, 2 * count, 2))
        if count == 1:
            assert fetched[-2] == count_bytes(reports) * 7 // 100


@pytest.mark.usefixtures("accelerator")
def test_an_accelerators_block_size_can_be_set(monkeypatch, request):
    request.addfinalizer(devices.accelerator_block.cache_clear)
    for wrong in ("0", "-1", "many"):
        devices.accelerator_block.cache_clear()
        monkeypatch.setenv("RLNB_BLOCK_SIZE", wrong)
        with pytest.raises((TypeError, ValueError), match="RLNB_BLOCK_SIZE"):
            block_size(10**6)
    monkeypatch.setenv("RLNB_BLOCK_SIZE", "512")
    assert block_size(10**6) == 512
    with jax.default_device(jax.devices("cpu")[0]):
        assert block_size(10**6) == 128


def test_a_sweep_with_an_executor_leaves_memory_for_its_jobs(monkeypatch, tmp_path):
    name, pool = "XLA_PYTHON_CLIENT_PREALLOCATE", ProcessPoolExecutor(1, get_context("spawn"))
    for given, wanted in [({}, "false"), ({name: "true"}, "true")]:
        monkeypatch.setattr(os, "environ", dict(given))
        Placement(None, None).check()
        assert os.environ == given
        Placement(pool, tmp_path).check()
        assert os.environ[name] == wanted


def test_a_preset_for_an_accelerator_says_so_on_a_cpu(capsys, request):
    for name, says in [("maze-sfl-paper", True), ("maze-sfl", False)]:
        from_preset(dict, name, {})
        assert (f"{name} is sized for a GPU" in capsys.readouterr().err) == says
    request.getfixturevalue("accelerator")
    from_preset(dict, "maze-sfl-paper", {})
    assert not capsys.readouterr().err
