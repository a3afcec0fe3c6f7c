"""A sweep that is trained by jobs has the bits of one that is trained here."""

import os
import pickle
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import cloudpickle
import gymnasium
import pytest
import submitit
from helpers import assert_same_run, python

import rlnb
from rlnb.studies import executors

pytestmark = pytest.mark.integration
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


LAB = """
import gymnasium

gymnasium.register("LabPole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)
gymnasium.register("Lab-v0", lambda: gymnasium.make("LabPole-v0"))  # It needs the import itself.
"""


def test_a_pool_trains_every_kind_of_adapted_environment(tmp_path, monkeypatch):
    (tmp_path / "my_lab.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path)
    spec = gymnasium.envs.registration.EnvSpec(
        "Notebook-v0", lambda: gymnasium.make("CartPole-v1").unwrapped, max_episode_steps=4
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    envs = {
        "id": "gymnasium:CartPole-v1",
        "prefix": "gymnasium:my_lab:Lab-v0",
        "registered": "gymnasium:Notebook-v0",
        "function": lambda: gymnasium.make("CartPole-v1", max_episode_steps=5),
        "gymnax": rlnb.make("gymnax:CartPole-v1", max_steps_in_episode=6),
    }
    options = {"steps": 128, "seeds": 1, "grid": {"env": envs}, "progress": False}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        study = rlnb.sweep(None, SMALL, dir=tmp_path / "sweep", executor=pool, **options)
    assert [run.episodes.episode_length.max() for run in study.runs[1:]] == [3, 4, 5, 6]
    assert_same_sweep(study, rlnb.sweep(None, SMALL, **options), tmp_path)


def test_a_pool_trains_on_deepmind_control(tmp_path):
    pytest.importorskip("dm_control")
    env = rlnb.make("dmc:cartpole-balance", size=8, background="video", draw_every=1)
    learner = SMALL.replace(num_envs=1, encoder="mlp")
    options = {"steps": 16, "seeds": 1, "progress": False}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        study = rlnb.sweep(env, learner, dir=tmp_path / "sweep", executor=pool, **options)
    here = pickle.loads(pickle.dumps(rlnb.sweep(env, learner, until=0, **options)))
    assert study.step == 16
    assert_same_sweep(study, here.train(progress=False), tmp_path)


def test_pickles_go_on_in_a_new_process(tmp_path):
    class Slower(rlnb.PPO):  # Plain cloudpickle, as joblib uses it, must keep this option.
        patience: int = 1

    learner = Slower(**SMALL.options(), patience=7)
    runs = [
        rlnb.Run(env, SMALL, steps=192, dir=tmp_path / str(number)).train(64, progress=False)
        for number, env in enumerate([rlnb.probes.RandomGoal(), "gymnasium:CartPole-v1"])
    ]
    saved = [rlnb.load(run.save(tmp_path / f"saved-{n}")) for n, run in enumerate(runs)]
    (tmp_path / "in").write_bytes(pickle.dumps((runs, cloudpickle.dumps(learner))))
    script = """
        import jax, pathlib, pickle, sys
        folder = pathlib.Path(sys.argv[1])
        runs, learner = pickle.loads((folder / "in").read_bytes())
        (folder / "out").write_bytes(pickle.dumps([run.train(progress=False) for run in runs]))
        print(jax.tree.map(lambda x: x, pickle.loads(learner)).patience)
    """
    assert python(script, tmp_path).split()[-1] == "7"
    for number, run in enumerate(pickle.loads((tmp_path / "out").read_bytes())):
        assert_same_run(run, saved[number].train(progress=False), tmp_path / f"same-{number}")


def test_a_copy_keeps_its_devices_where_the_process_has_them(tmp_path):
    script = """
        import copy, jax, pathlib, pickle, sys
        jax.config.update("jax_num_cpu_devices", 2)
        import rlnb
        learner = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
        run = rlnb.Run(rlnb.probes.RandomGoal(), learner, steps=64, devices=2)
        pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(run))
        print(copy.deepcopy(run)._trainer.mesh == run._trainer.mesh, run._trainer.mesh.size)
    """
    assert python(script, tmp_path / "run").split() == ["True", "2"]
    assert pickle.loads((tmp_path / "run").read_bytes()).train(progress=False).step == 64


def test_a_clusters_jobs_are_polled_every_few_seconds(tmp_path, monkeypatch):
    clock, polls = [0.0], []

    class Handle:
        def __init__(self, job):
            self.result = job

        def done(self):
            polls.append(clock[0])
            return clock[0] >= 60

    def sleep(seconds):
        clock[0] += seconds

    monkeypatch.setattr(executors, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock[0]))
    options = SETTINGS | {"seeds": 2, "dir": tmp_path, "executor": SimpleNamespace(submit=Handle)}
    assert rlnb.sweep(rlnb.probes.RandomGoal(), SMALL, **options).runs[0].step == 320
    assert 6 <= len(polls) <= 30
