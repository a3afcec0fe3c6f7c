"""Interruptible, loud, bounded, and no waiting twice."""

import contextlib
import inspect
import signal
import sys
import threading
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, forbid_compiling

import rlnb
from rlnb.compiling.programs import compiled
from rlnb.compiling.redefinition import current_code, in_scope
from rlnb.utils.interrupts import heeding_interrupts
from rlnb.utils.trees import count_bytes

SMALL = rlnb.PPO(num_envs=4, rollout_steps=4, hidden=(4,), epochs=1, minibatches=1)


class Breaks(rlnb.probes.Counter):
    """Never ends, and gives a NaN on step 23: the third of the sixth update."""

    where: str

    def step(self, key, state, action):
        nan = jnp.where(state == 22, jnp.nan, 0.0)
        obs, reward = (nan if self.where == x else 0.0 for x in ("obs", "reward"))
        return state + 1, rlnb.Step(jnp.zeros(1) + obs, 1.0 + reward)


@pytest.mark.parametrize(("where", "named"), [("obs", "an observation"), ("reward", "a reward")])
def test_a_nan_is_named_and_the_last_good_state_is_kept(where, named, tmp_path):
    run = rlnb.Run(Breaks(where=where), SMALL, steps=1000, dir=tmp_path)
    with pytest.raises(rlnb.NonFiniteError, match=f"in {named}, in the update after step 80"):
        run.train(progress=False)
    saved = rlnb.load(tmp_path, env=run.env)
    assert run.step == saved.step == 80 == run.metrics.step.iloc[-1]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(saved.policy.params))


@pytest.mark.parametrize(("power", "named"), [(-1.0, "in the loss"), (0.5, "in the gradient")])
def test_a_broken_loss_is_named(power, named):
    def loss(prediction, target, **options):
        return (0 * prediction.value.sum()) ** power, {}

    run = rlnb.Run(rlnb.probes.Counter(), SMALL.replace(loss=loss), steps=1000)
    with pytest.raises(rlnb.NonFiniteError, match=named):
        run.train(progress=False)
    assert run.step == 0 and run.metrics.empty


@pytest.mark.parametrize(
    "options", [{"num_envs": 2**30}, {"hidden": [10**6, 10**6]}, {"num_levels": 10**12}]
)
def test_a_run_that_cannot_fit_is_refused(options):
    with pytest.raises(MemoryError, match="GB of memory"):
        rlnb.preset(TINY, **options)


def test_memory_does_not_grow_with_the_budget():
    run = rlnb.Run(rlnb.probes.Coin(), SMALL, steps=2**45).train(16_000, progress=False)
    before = count_bytes(jax.live_arrays())
    run.train(160_000, progress=False)
    assert count_bytes(jax.live_arrays()) <= before and len(run.episodes) == 10_000


def test_another_seed_rate_or_budget_compiles_nothing(monkeypatch):
    rlnb.preset(TINY).train(progress=False).evaluate(episodes=8)
    forbid_compiling(monkeypatch)
    changes = {"seed": 5, "lr": 0.1, "steps": 900, "gamma": 0.5, "share": 0.9, "clip_ratio": 0.1}
    run = rlnb.preset(TINY, **changes).train(progress=False)
    assert len(run.evaluate(episodes=8)) == 8 and np.isclose(run.metrics.lr.max(), 0.1, rtol=0.2)


def test_a_redefined_helper_takes_effect():
    notebook = {"rlnb": rlnb}
    exec(
        "class Paying(rlnb.probes.Counter):\n"
        "    def step(self, key, state, action):\n"
        "        return state, rlnb.Step(self.reset(key, state)[1], pay(), terminated=True)",
        notebook,
    )
    env = notebook["Paying"]()
    for amount in (1.0, 2.0):
        exec(f"def pay(): return {amount}", notebook)
        run = rlnb.Run(env, SMALL, steps=16).train(progress=False)
        assert run.metrics.episode_return.tolist() == [amount]


def test_unchanged_user_code_is_not_compiled_twice(monkeypatch):
    class Own(rlnb.probes.Counter):
        pass

    rlnb.Run(Own(), SMALL, steps=16).train(progress=False).evaluate(episodes=4)
    forbid_compiling(monkeypatch)
    run = rlnb.Run(Own(), SMALL.replace(lr=0.1), steps=32, seed=3).train(progress=False)
    assert run.step == 32 and len(run.evaluate(episodes=4)) == 4


def test_a_users_code_is_traced_once():
    traces = []
    double = compiled(lambda x: traces.append(x) or 2 * x)
    for setting in (contextlib.nullcontext(), jax.default_device(jax.devices("cpu")[0])):
        with setting, current_code():
            assert double(1.0) == 2 and double(2.0) == 4 and double.shapes(1.0).shape == ()
    assert len(traces) == 4


def test_a_stop_at_any_moment_ends_the_tracing_of_an_endless_loop_and_leaves_jax_usable(capfd):
    def endless(x):
        stop.start()
        while True:
            jax.lax.scan(lambda x, _: (jax.grad(jnp.sin)(x), None), x, length=2)

    for delay in np.random.default_rng(0).uniform(0, 0.02, 50):
        stop = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            compiled(endless)(1.0)
        assert int(jnp.arange(3).sum()) == 3 and sys.getprofile() is None
    assert not capfd.readouterr().err


def test_a_stop_that_jax_wraps_is_still_a_stop():
    with pytest.raises(KeyboardInterrupt), heeding_interrupts(print):
        raise ValueError("Could not compare two pytrees.") from KeyboardInterrupt()


def test_a_stop_at_any_moment_closes_the_scope(monkeypatch):
    monkeypatch.setattr("rlnb.compiling.redefinition._library.check", dict)  # It takes most time.

    def enter():
        with current_code():
            in_scope()

    stops, previous = [], signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 1e-4, 2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay, 0.5)  # Again, if Python drops the stop.
                for _ in count():
                    enter()
            except KeyboardInterrupt as stop:
                stops.append(stop)  # As a notebook does, which keeps its frames alive.
            assert not in_scope()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_training_opens_its_scope_where_no_stop_can_skip_the_clean_up(monkeypatch):
    """A generator's clean-up can be skipped, and an open scope would hide the user's next edit."""
    flags = []

    def library_code():
        flags.append(sys._getframe(2).f_code.co_flags)  # The caller of `current_code`.
        return {}

    monkeypatch.setattr("rlnb.compiling.redefinition._library.check", library_code)
    run = rlnb.Run(rlnb.probes.Counter(), SMALL, steps=16).train(progress=False)
    run.evaluate(episodes=4)
    run.rollout()
    assert flags and not any(x & inspect.CO_GENERATOR for x in flags)


@pytest.mark.integration
def test_training_works_without_jit():
    jitted = rlnb.Run(rlnb.probes.Counter(), SMALL, steps=32).train(progress=False)
    with jax.disable_jit():
        eager = rlnb.Run(rlnb.probes.Counter(), SMALL, steps=32).train(progress=False)
    assert np.allclose(eager.metrics.loss, jitted.metrics.loss, atol=1e-4)
