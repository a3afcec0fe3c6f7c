"""The threads that score and update ahead never change a result."""

import threading
import time

import jax
import jax.numpy as jnp
import pytest
from helpers import assert_same_run

import rlnb
from rlnb.core.learner import Decision, Update
from rlnb.curricula.contract import Refreshed
from rlnb.training import loop
from rlnb.utils.pacing import Pacer

SMALL = rlnb.PPO(num_envs=4, rollout_steps=4, hidden=(), epochs=1, minibatches=1, lr=0.1)
QUIET = {"progress": False}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("rlnb.utils.devices.count_cores", lambda: 2)


@pytest.fixture
def ahead(monkeypatch):
    """Lets the updates that run ahead go as far as they may, and lists how many each time made."""
    sizes, submit = [], loop.submit

    def to_the_end(work):
        (future := submit(work)).result()
        sizes.append(work.__self__._made)
        return future

    monkeypatch.setattr(loop, "submit", to_the_end)
    monkeypatch.setattr("rlnb.utils.pacing.Pacer.record", lambda *arguments: None)  # Slices of 1.
    return sizes


@pytest.mark.parametrize(
    "learner",
    [SMALL, rlnb.DQN(num_envs=4, hidden=(), learning_starts=16, buffer_size=96, gradient_steps=1)],
    ids=["PPO", "DQN"],
)
def test_updates_beside_evaluations_and_saves_give_the_same_bits(
    learner, ahead, tmp_path, monkeypatch
):
    def train(**options):
        run = rlnb.Run(rlnb.probes.Coin(), learner, steps=192, eval_every=64, **options)
        return run.train(**QUIET)

    beside = train()
    assert ahead == [4, 4]  # The updates from one evaluation to the next.
    saving = train(dir=tmp_path / "run", save_every=1e-9)
    assert ahead[2:] == [3, 4, 4]
    monkeypatch.setattr(loop, "lanes", lambda: 1)
    in_turn = train()
    assert len(ahead) == 5
    assert_same_run(in_turn, beside, tmp_path / "one")
    assert_same_run(in_turn, saving, tmp_path / "two")


def test_updates_are_dropped_if_the_evaluation_beside_them_stops_the_run(ahead, tmp_path):
    options = {"steps": 192, "eval_every": 64}
    stopping = {"callbacks": lambda run, row: row["step"] == 64}
    stopped = rlnb.Run(rlnb.probes.Coin(), SMALL, **options, **stopping).train(**QUIET)
    assert ahead and stopped.step == 64
    plain = rlnb.Run(rlnb.probes.Coin(), SMALL, **options).train(64, **QUIET)
    assert_same_run(plain, stopped, tmp_path)


def test_a_fault_in_updates_that_ran_ahead_keeps_the_last_good_state(ahead):
    class Breaking(rlnb.PPO):
        def update(self, state, key, rollout, progress):
            update = super().update(state, key, rollout, progress)
            return update.replace(loss=jnp.where(progress >= 0.5, jnp.nan, update.loss))

    run = rlnb.Run(rlnb.probes.Coin(), Breaking(**SMALL.options()), steps=192, eval_every=64)
    with pytest.raises(rlnb.NonFiniteError, match="after step 96"):
        run.train(**QUIET)
    assert ahead == [2] and run.step == 96  # The third met the fault.


def test_an_environment_with_a_callback_is_never_run_ahead(ahead):
    class Calling(rlnb.probes.Coin):
        def step(self, key, state, action):
            jax.debug.callback(lambda: None)
            return super().step(key, state, action)

    rlnb.Run(Calling(), SMALL, steps=128, eval_every=64).train(**QUIET)
    assert not ahead


def test_a_sweep_on_an_environment_with_a_callback_trains_its_batches_in_turn(monkeypatch):
    calls = []

    class Calling(rlnb.probes.Coin):
        tag: int = 0

        def step(self, key, state, action):
            jax.debug.callback(lambda: calls.append(self.tag))
            return super().step(key, state, action)

    monkeypatch.setattr("rlnb.utils.pacing.Pacer.record", lambda *arguments: None)
    rlnb.sweep(Calling(), SMALL, steps=256, seeds=1, grid={"tag": [0, 1]}, **QUIET)
    assert calls == sorted(calls) and set(calls) == {0, 1}


def test_a_run_that_is_stopped_and_loaded_has_the_bits_of_one_that_scored_ahead(tmp_path):
    curriculum = rlnb.SFL(num_levels=16, buffer_size=4, score_steps=16, refresh_every=3)
    parts = rlnb.probes.RandomGoal(), SMALL, curriculum
    options = {"steps": 160, "lagged_refresh": True, "lagged_rollouts": True}
    whole = rlnb.Run(*parts, **options).train(**QUIET)
    rlnb.Run(*parts, dir=tmp_path / "run", **options).train(48, **QUIET)
    rlnb.load(tmp_path / "run").train(112, **QUIET)
    assert_same_run(whole, rlnb.load(tmp_path / "run").train(**QUIET), tmp_path)


class Witness(rlnb.Learner):
    """Acts with the number of its updates, and reports how old each rollout's actions are."""

    num_envs: int = 2
    rollout_steps: int = 2

    def init(self, key, spaces):
        return jnp.int32(0)

    def act(self, state, key, percept, memory, mode):
        rows = jnp.zeros(len(percept.start), jnp.int32)
        return Decision(rows, memory, rows + state)

    def update(self, state, key, rollout, progress):
        age = state - rollout.transitions.extras.mean()
        return Update(state + 1, jnp.float32(0), {"age": age})


class Observing(rlnb.Uniform):
    def observe(self, state, key, env, played):
        return state, {}


@pytest.mark.parametrize("curriculum", [rlnb.Uniform(), Observing()], ids=["beside", "in turn"])
def test_a_lagged_rollout_is_one_update_old(curriculum):
    run = rlnb.Run(rlnb.probes.Coin(), Witness(), curriculum, steps=24, lagged_rollouts=True)
    assert run.train(12, **QUIET).train(**QUIET).metrics.age.tolist() == [0, 1, 1, 1, 1, 1]


def test_a_fault_in_overlapped_updates_keeps_the_state_before_it():
    class Failing(Witness):
        def update(self, state, key, rollout, progress):
            return Update(state + 1, jnp.where(state == 3, jnp.nan, 0), {})

    run = rlnb.Run(rlnb.probes.Coin(), Failing(), steps=24, lagged_rollouts=True)
    with pytest.raises(rlnb.NonFiniteError):
        run.train(**QUIET)
    assert (run.step, run.policy.state) == (12, 3)


class Counting(rlnb.Uniform):
    """Its state counts updates, so a refresh that was begun early is out of date."""

    def init(self, key, env, learner):
        return jnp.int32(0)

    def plan(self, state, key, env, learner):
        return state + 1, super().plan(None, key, env, learner)[1]

    def refresh_period(self, env, learner):
        return 2

    def refresh(self, state, key, env, policy):
        return Refreshed(state, {"counted": int(state)})


def test_a_refresh_sees_the_present_state_of_the_curriculum():
    run = rlnb.Run(rlnb.probes.Coin(), SMALL, Counting(), steps=96, lagged_refresh=True)
    assert run.train(**QUIET).metrics.counted.dropna().tolist() == [0, 2, 4]


def test_a_stop_ends_the_refresh_that_is_under_way():
    began, ended = threading.Event(), threading.Event()

    class Endless(Counting):
        def refresh(self, state, key, env, policy):
            if threading.current_thread() is threading.main_thread():
                return Refreshed(state)
            try:
                began.set()
                for _ in Pacer().slices(10**9):
                    time.sleep(0.01)
            finally:
                ended.set()

    def stop(run, row):
        assert began.wait(60)
        raise KeyboardInterrupt

    options = {"steps": 96, "lagged_refresh": True, "callbacks": stop}
    with pytest.raises(KeyboardInterrupt):
        rlnb.Run(rlnb.probes.Coin(), SMALL, Endless(), **options).train(**QUIET)
    assert ended.wait(60)


@pytest.mark.parametrize(
    ("env", "learner", "curriculum", "message"),
    [
        (rlnb.probes.Coin(), rlnb.DQN(), Counting(), "replay buffer"),
        ("gymnasium:CartPole-v1", SMALL, Counting(), "compiled environments"),
    ],
)
@pytest.mark.parametrize("option", ["lagged_refresh", "lagged_rollouts"])
def test_what_cannot_lag_is_refused(env, learner, curriculum, message, option):
    with pytest.raises(ValueError, match=message):
        rlnb.Run(env, learner, curriculum, steps=96, **{option: True})
