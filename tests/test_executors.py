"""A sweep that is trained by jobs has the bits of one that is trained here."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
import submitit
from helpers import assert_same_run

import rlnb

pytestmark = pytest.mark.slow
SMALL = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
SETTINGS = {"steps": 320, "seeds": 4, "together": 2, "progress": False}

NOTEBOOK = """
import jax.numpy as jnp, rlnb
from flax import struct

class State(struct.PyTreeNode):
    count: int

class Paying(rlnb.probes.Counter):
    pay: float = 1.0

    def reset(self, key, level):
        return State(level), jnp.zeros(1)

    def step(self, key, state, action):
        return State(state.count + 1), rlnb.Step(jnp.zeros(1), self.pay * action, state.count == 2)
"""


def assert_same_sweep(one, other, scratch):
    for number, pair in enumerate(zip(one.runs, other.runs, strict=True)):
        assert_same_run(*pair, scratch / str(number))


def test_a_signalled_job_of_submitit_saves_and_resumes(tmp_path):
    note = tmp_path / "pid"

    def linger(run, row):  # Holds one job in mid-run until the signal comes.
        if run.seed == 3 and run.step == 192 and not note.exists():
            note.write_text(f"{os.getpid()}\n")
            time.sleep(600)

    executor = submitit.AutoExecutor(tmp_path / "logs", cluster="local")
    executor.update_parameters(timeout_min=15)
    options = {"dir": tmp_path / "sweep", "executor": executor, "callbacks": linger}
    with ThreadPoolExecutor(1) as thread:
        sweeping = thread.submit(rlnb.sweep, rlnb.probes.RandomGoal(), SMALL, **SETTINGS, **options)
        while not (note.exists() and note.read_text()):
            assert not sweeping.done(), sweeping.result()
            time.sleep(0.05)
        assert rlnb.load(tmp_path / "sweep" / "seed=3").step == 0
        os.kill(int(note.read_text()), signal.SIGUSR2)
        study = sweeping.result()
    logs = [path.read_text() for path in (tmp_path / "logs").glob("*.out")]
    assert len(logs) == 2 and sum("Requeued job" in log for log in logs) == 1
    assert "seed=3 at step 192 of 320" in "".join(logs)
    assert_same_sweep(study, rlnb.sweep(rlnb.probes.RandomGoal(), SMALL, **SETTINGS), tmp_path)


def test_a_pool_trains_a_notebooks_environment_and_outlives_a_failed_job(tmp_path):
    notebook, note = {"__name__": "notebook"}, tmp_path / "terminated"
    exec(NOTEBOOK, notebook)
    env = notebook["Paying"](pay=7.0)

    def terminate(run, row):
        if run.seed == 1 and run.step == 192 and not note.exists():
            note.touch()
            signal.raise_signal(signal.SIGTERM)

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        options = {"dir": tmp_path / "sweep", "executor": pool, "callbacks": terminate}
        with pytest.raises(InterruptedError, match="1 of 2 jobs failed"):
            rlnb.sweep(env, SMALL, **SETTINGS, **options)
        steps = [run.step for run in rlnb.load_sweep(tmp_path / "sweep", env=env).runs]
        assert steps == [192, 192, 320, 320]
        study = rlnb.sweep(env, SMALL, **SETTINGS, **options)
    assert study.runs[0].episodes.episode_return.max() == 21
    assert_same_sweep(study, rlnb.sweep(env, SMALL, **SETTINGS), tmp_path)


def test_interrupting_a_sweep_ends_its_jobs_with_their_progress_saved(tmp_path):
    parent = os.getpid()

    def interrupt(run, row):
        if run.seed == 0 and run.step == 192:
            os.kill(parent, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    endless = SETTINGS | {"steps": 1e9, "log_every": 64, "callbacks": interrupt, "dir": tmp_path}
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(KeyboardInterrupt):
            rlnb.sweep(rlnb.probes.RandomGoal(), SMALL, executor=pool, **endless)
    finally:
        signal.signal(signal.SIGINT, before)
    steps = [run.step for run in rlnb.load_sweep(tmp_path).runs]
    assert min(steps[:2]) >= 192 and steps[2:] == [0, 0]
