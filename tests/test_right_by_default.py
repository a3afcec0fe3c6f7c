"""Settings and accidents that must give the right result, or a refusal with the way out."""

import csv
import dataclasses
import io
import os
import shutil
import time
from contextlib import nullcontext

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from gymnasium import spaces as gym
from helpers import assert_same_run
from test_saves import edit, newest, rewrite
from test_users_environments import Idle

import rlnb
from rlnb.core.spaces import Spaces
from rlnb.envs.adapters import dmc
from rlnb.storage import blocks
from rlnb.storage.checkpoint import Checkpoint
from rlnb.storage.directory import Folder
from rlnb.training.components import create_train_state
from rlnb.training.config import RunConfig
from rlnb.training.update import one_update

GOAL = rlnb.probes.RandomGoal()
SIZES = {"num_envs": 2, "rollout_steps": 4, "hidden": (4,)}
PPO = rlnb.PPO(**SIZES, epochs=1, minibatches=1)
DQN = rlnb.DQN(**SIZES, buffer_size=512, learning_starts=8, gradient_steps=1, minibatch_size=4)


def columns_of(learner, env=GOAL):
    """The learner's metrics, without compiling."""
    parts = RunConfig(env=env, learner=learner, curriculum=rlnb.Uniform(), steps=1).components
    key = jax.random.key(0)
    state = create_train_state.shapes(parts, key)
    return jax.eval_shape(lambda x: one_update(parts, x, key, 0.0), state)[1].learner


@pytest.mark.parametrize("learner", [PPO, DQN, rlnb.PQN(**SIZES)], ids=lambda x: type(x).__name__)
def test_lr_is_logged_only_where_it_is_the_rate_of_the_steps(learner):
    def cosine(lr):
        return optax.adam(optax.cosine_decay_schedule(lr, 2))

    class Own(type(learner)):
        def transform(self, *arguments):
            return super().transform(*arguments)

    assert "lr" not in columns_of(learner.replace(optimizer=cosine))
    assert "lr" not in columns_of(Own(**learner.options()))
    assert "lr" in columns_of(learner.replace(optimizer=optax.lion))


@pytest.fixture
def frames(tmp_path):
    """The path of ten frames, each in the shade of its number."""
    np.save(tmp_path / "frames.npy", np.uint8(np.arange(10)[:, None, None] + np.zeros((8, 8))))
    return tmp_path / "frames.npy"


def test_the_control_suite_holds_out_some_of_the_users_own_frames(frames, monkeypatch):
    class Sky(gymnasium.Env):
        observation_space, action_space = gym.Box(0, 255, (8, 8, 3), np.uint8), gym.Discrete(2)
        image = np.tile(np.uint8([0, 0, 9]), (8, 8, 1))

        def reset(self, *, seed=None, options=None):
            return self.image, {}

        def step(self, action):
            return self.image, 0.0, False, False, {}

    def shades(env):
        (made := env.factory()()).reset(seed=0)
        return {made.step(0)[0][0, 0, 0] for _ in range(10)}

    monkeypatch.setattr(dmc, "ControlTask", lambda *_: Sky())
    env = rlnb.make("dmc:cheetah-run", size=8, background=frames)
    assert shades(env) == set(range(8)) and shades(env.for_evaluation()) == {8, 9}


def test_swing_up_holds_out_some_of_the_users_own_frames(frames):
    env = rlnb.make("SwingUp", size=8, background=frames)

    def shades(env):
        keys = jax.random.split(jax.random.key(0), 200)
        images = jax.jit(jax.vmap(lambda key: env.reset(key, jnp.zeros(2))[1]))(keys)
        return set(images[:, 0, 0, 0].tolist())

    assert shades(env) == set(range(8)) and shades(env.for_evaluation()) == {8, 9}


@pytest.mark.parametrize("learner", [rlnb.SAC(), rlnb.DreamerV1()], ids=lambda x: type(x).__name__)
def test_a_tanh_policy_refuses_integers_with_no_upper_bound(learner):
    spaces = Spaces(gym.Box(0, 1, (2,)), gym.Box(10, np.inf, (1,), np.int32))
    with pytest.raises(ValueError, match="needs a bounded Box"):
        jax.eval_shape(lambda key: learner.init(key, spaces), jax.random.key(0))


@pytest.mark.parametrize("truncated", [False, True])
def test_a_corrupted_last_observation_is_refused_where_it_is_bootstrapped_from(truncated):
    class EndsOutside(rlnb.Env):
        observation_space = action_space = gym.Discrete(3)

        def sample_level(self, key):
            return jnp.int32(0)

        def reset(self, key, level):
            return level, level

        def step(self, key, state, action):
            return state, rlnb.Step(state + 6, 0.0, terminated=not truncated, truncated=truncated)

    with pytest.raises(ValueError, match="the value 6,") if truncated else nullcontext():
        assert rlnb.Run(EndsOutside(), Idle(), steps=16).train(progress=False).step == 16


def test_owl_never_starts_from_weights_that_it_cannot_protect():
    owl = rlnb.OWL(DQN, heads=2)
    source = rlnb.Run(GOAL, owl, steps=1)
    for protecting in (owl, owl.replace(penalty=None, rehearsal=0.5)):
        with pytest.raises(ValueError, match=r"extend.*penalty=None"):
            rlnb.Run(GOAL, protecting, steps=1, init_from=source)
    run = rlnb.Run(GOAL, owl.replace(penalty=None), steps=1, seed=1, init_from=source)
    assert jax.tree.all(jax.tree.map(np.array_equal, run.policy.params, source.policy.params))


def test_no_name_in_metrics_csv_is_a_formula(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", "\t=a", "\r=a", " =a", "'=1+1", "'a", "a=b", "step"]
    metrics = pd.DataFrame([[-1.5] * 10 + [1]], columns=names)
    (folder := Folder(tmp_path)).write(Checkpoint({}, {}, metrics))
    text = (newest(tmp_path) / "metrics.csv").read_bytes().decode()
    header = next(csv.reader(io.StringIO(text, newline="")))
    assert header == [f"'{name}" for name in names[:-2]] + names[-2:]
    assert folder.read().metrics.equals(metrics)

    rewrite(newest(tmp_path), "metrics.csv", b"step,=1+1,'=1+1\n1,2,3\n")
    edit(newest(tmp_path), "format", 4)
    assert list(folder.read().metrics) == ["step", "=1+1", "'=1+1"]


@pytest.mark.integration
def test_a_damaged_replay_block_costs_only_the_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "LARGE", 1000)
    monkeypatch.setattr(blocks, "BLOCK", 64)
    kept = {"snapshot_every": 64, "eval_every": 128, "keep_best": "eval/random/episode_return"}

    def script():
        return rlnb.Run(GOAL, DQN, steps=256, dir=tmp_path / "run", **kept)

    run = script().train(128, progress=False).train(160, progress=False)
    shared = max(newest(run.dir).glob("blocks/*"), key=lambda path: path.stat().st_nlink)
    assert shared.stat().st_nlink == 5  # Both saves, both snapshots and the best state.
    shared.write_bytes(b"")

    for step, reached in {None: 160, 64: 64, "best": 128}.items():
        with pytest.warns(UserWarning, match="replay buffer .* is damaged"):
            opened = rlnb.load(run.dir, step)
        assert opened.step == reached
        for use in (opened.train, lambda opened=opened: opened.save(tmp_path / "copy")):
            with pytest.raises(ValueError, match="init_from"):
                use()
    with pytest.warns(UserWarning, match="replay buffer"):
        opened, warm = rlnb.load(run.dir), rlnb.Run(GOAL, DQN, steps=1, init_from=run.dir)
    assert opened.metrics.equals(run.metrics)
    for other in (opened, warm):
        assert jax.tree.all(jax.tree.map(np.array_equal, other.policy.params, run.policy.params))
    with pytest.raises(rlnb.CheckpointError, match=r"rlnb\.load\(dir\) opens the agent"):
        script()


@pytest.mark.integration
def test_a_sweep_with_a_damaged_buffer_opens_and_resumes_from_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "LARGE", 1000)

    def script(name, **options):
        options |= {"steps": 128, "seeds": 1, "snapshot_every": 64, "progress": False}
        return rlnb.sweep(GOAL, DQN, dir=tmp_path / name, **options).runs[0]

    whole, run = script("whole"), script("damaged", until=96)
    for block in run.dir.glob("saves/*/blocks/*"):
        block.unlink()
    with pytest.warns(UserWarning, match="replay buffer"):
        opened = rlnb.load_sweep(tmp_path / "damaged")
    assert opened.runs[0].metrics.equals(run.metrics) and run.step == 96
    with pytest.raises(ValueError, match="init_from"):
        opened.train(progress=False)
    with pytest.warns(UserWarning, match="Opened .*step-64 instead"):
        assert_same_run(script("damaged"), whole, tmp_path)


def test_saves_are_spaced_by_the_bytes_that_they_write(tmp_path, monkeypatch):
    def write(folder, values=50_000_000):
        folder.write(Checkpoint({}, {"w": noise[:values]}, pd.DataFrame({"step": [1]})))
        return folder.save_period

    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    noise = np.frombuffer(np.random.default_rng(0).bytes(20_000_000), np.uint8)
    disk, drive, other = (Folder(tmp_path / name) for name in "abc")
    wait = pytest.approx(3600 * 20e6 / 0.5e9, rel=0.01)
    assert write(disk) == wait and write(disk) == 60  # The second save is all hard links.
    monkeypatch.setattr(os, "link", shutil.copy)
    assert write(drive) == wait and write(drive) == wait
    with drive.locked(), other.locked():  # As in a sweep.
        assert write(other) / 2 == wait


@pytest.mark.parametrize(("options", "saves"), [({}, 4), ({"save_every": 60}, 11)])
def test_slow_saves_are_rarer_by_default(options, saves, tmp_path, monkeypatch):
    """On a clock of our own, an update takes 100 s and a save 18 s, which earns a gap of 360 s."""
    now, write = [0.0], Folder._write

    def wait(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(Folder, "_write", lambda *arguments: write(*arguments) or wait(18))
    run = rlnb.Run(GOAL, PPO, steps=80, dir=tmp_path, callbacks=lambda *_: wait(100), **options)
    run.train(progress=False)
    assert int(newest(tmp_path).name) == saves


@pytest.mark.parametrize(
    "options",
    [
        {"eval_random_levels": 10**10},
        {"eval_train_levels": 10**10},
        {"eval_episodes": 10**10},
        {"eval_episodes": 10**5, "eval_random_levels": 10**5},
        {"video_episodes": 10**5},
    ],
    ids=str,
)
def test_an_oversized_option_of_a_run_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rlnb.Run(GOAL, PPO, steps=1, eval_every=1, **options)


def test_random_levels_that_cannot_fit_are_refused_by_name():
    class Huge(rlnb.probes.RandomGoal):
        def level_shapes(self):
            return jax.ShapeDtypeStruct((10**8,), jnp.float32)

    parts = {"env": Huge(), "learner": PPO, "curriculum": rlnb.Uniform()}
    with pytest.raises(MemoryError, match="eval_random_levels=1000000 needs"):
        RunConfig(**parts, steps=1, eval_every=1, eval_random_levels=10**6)


WORK = "epochs critic_steps gradient_steps minibatch_size n_step heads sequence_length horizon"
WORK += " imagination_starts imagined_frames edits mutants samples"
PARTS = "VPG PPO DQN PQN SAC OWL DreamerV1 DenoisedMDP RND SFL ACCEL EWC Functional BayesianLayers"
PARTS += " DreamerV3"


@pytest.mark.parametrize("name", PARTS.split())
def test_an_oversized_amount_of_work_is_refused_by_name(name):
    part = getattr(rlnb, name)
    options = {x.name for x in dataclasses.fields(part)} & set(WORK.split())
    assert options
    for option in options:
        with pytest.raises(ValueError, match=option):
            part(**{option: 10**10})


@pytest.mark.parametrize("learner", [PPO, rlnb.PQN(**SIZES)], ids=lambda x: type(x).__name__)
def test_the_size_of_a_memory_that_is_off_is_refused(learner):
    with pytest.raises(ValueError, match=r'rnn_size=8.*rnn="gru"'):
        rlnb.Run(GOAL, learner.replace(rnn_size=8), steps=1)


@pytest.mark.parametrize("curriculum", [rlnb.PLR(), rlnb.SFL(share_of="environments")], ids=str)
def test_restarts_that_would_cut_episodes_are_refused(curriculum):
    env = rlnb.make("DoorKey", size=5)  # MiniGrid's time limit is 10 × size².
    with pytest.raises(ValueError, match="Use rollout_steps=250 "):
        rlnb.Run(env, PPO, curriculum, steps=1e9)
    curriculum.review(env, PPO.replace(rollout_steps=250), 10**9)


@pytest.mark.parametrize(("robust", "steps"), [(True, 2001 * 8), (False, 1001 * 8)])
def test_a_budget_in_which_plr_would_not_replay_is_refused_with_ways_out(robust, steps):
    env, plr = rlnb.probes.Coin(), rlnb.PLR(buffer_size=4000, robust=robust)  # 2 levels an update.
    with pytest.raises(ValueError, match=f"steps={steps:_} or more, or buffer_size=50"):
        rlnb.Run(env, PPO, plr, steps=800)
    plr.review(env, PPO, steps)
    plr.replace(buffer_size=50).review(env, PPO, 800)


def test_sfl_refuses_to_score_for_less_than_an_episode():
    env = rlnb.make("Maze", max_steps=1000)
    with pytest.raises(ValueError, match="score_steps=3000"):
        rlnb.Run(env, PPO, rlnb.SFL(score_steps=750), steps=1)
    rlnb.SFL(share=0).review(env, PPO, 1)


def test_sfl_refuses_an_agent_and_levels_that_leave_nothing_to_chance():
    maze, sfl = rlnb.make("Maze"), rlnb.SFL()
    for env in (maze, rlnb.make("gymnasium:FrozenLake-v1")):
        with pytest.raises(ValueError, match=r"score_epsilon=0\.05"):
            sfl.review(env, DQN, 1)
    sfl.review(maze, DQN.replace(eval_epsilon=0.05), 1)
    sfl.review(rlnb.probes.Coin(), DQN, 1)
