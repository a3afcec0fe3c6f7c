"""One collector, and transforms of a user's own."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlnb
from rlnb.core.seeds import key_for
from rlnb.envs.adapters.host import HostEnv
from rlnb.experience.transforms import Transform, Transformed
from rlnb.training.update import (
    FAULTS,
    Components,
    compiled_updates,
    create_train_state,
    run_updates,
)
from rlnb.utils.arrays import from_named, to_named


def test_no_code_asks_for_an_adapter_by_name():
    package = Path(rlnb.__file__).parent
    question = re.compile(
        r"(isinstance|issubclass)\([^:]*\b(HostEnv|HostVectorEnv|DMC|Atari|HostCollector)\b"
    )
    asking = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if question.search(path.read_text(encoding="utf-8"))
    }
    assert not asking


class Witness(rlnb.Learner):
    """Reports the rewards that it is given, and a draw from its key."""

    def init(self, key, spaces):
        return jax.random.uniform(key)

    def act(self, state, key, percept, memory, mode):
        return rlnb.Decision(jax.random.randint(key, percept.task.shape, 0, 2))

    def update(self, state, key, rollout, progress):
        metrics = {"reward": rollout.transitions.reward.sum(), "draw": jax.random.uniform(key)}
        return rlnb.Update(state, 0.0, metrics)


class Lottery(Transform):
    """Adds a random bonus to every step, and keeps the total of its draws."""

    scale: float = rlnb.option(default=1.0, traced=True)

    def init(self, key, obs, context):
        return {"total": jnp.float32(0)}

    def apply(self, state, key, steps, context):
        bonus = jax.random.uniform(key) / self.scale
        steps = steps.replace(reward=steps.reward + bonus)
        return Transformed({"total": state["total"] + bonus}, steps, {"bonus": bonus})


def train(env, *transforms, state=None, first=0, count=3):
    parts = Components(env, Witness(num_envs=2, rollout_steps=3), rlnb.Uniform(), transforms)
    state = state or create_train_state(parts, key_for(0, "start"))
    keys, progress = key_for(0, "update", first + np.arange(3)), np.zeros(3, np.float32)
    update = run_updates if isinstance(env, HostEnv) else compiled_updates
    return update(parts, state, keys, progress, np.int32(count))[:2]


@pytest.mark.parametrize("on_host", [False, True])
def test_a_transform_has_a_key_state_and_metrics_and_shifts_nothing_else(on_host):
    coin = rlnb.probes.Coin()
    env = HostEnv(lambda: rlnb.to_gymnasium(coin)) if on_host else coin
    (plain_state, plain), (state, reports) = train(env), train(env, Lottery())
    bonus = np.asarray(reports.learner["bonus"])
    assert len({*bonus.tolist(), *reports.learner["draw"].tolist()}) == 6
    assert np.allclose(reports.learner["reward"], plain.learner["reward"] + 6 * bonus)
    assert np.array_equal(reports.learner["draw"], plain.learner["draw"])
    assert jax.tree.all(jax.tree.map(np.array_equal, reports.episodes, plain.episodes))
    saved = to_named(state, "world")
    assert np.isclose(saved.pop("world/transforms/lottery/total"), bonus.sum())
    np.testing.assert_equal(saved, to_named(plain_state, "world"))


def test_a_transform_goes_on_from_its_saved_state():
    coin = rlnb.probes.Coin()
    whole, part = train(coin, Lottery())[0], train(coin, Lottery(), count=1)[0]
    loaded = from_named(whole, to_named(part, "world"), "world")
    resumed = train(coin, Lottery(), state=loaded, first=1, count=2)[0]
    np.testing.assert_equal(to_named(resumed, "world"), to_named(whole, "world"))


def test_an_infinite_bonus_is_a_fault_of_the_reward():
    assert FAULTS[train(rlnb.probes.Coin(), Lottery(scale=0.0))[1].fault[0]] == "a reward"


class Blur(Transform):
    def apply(self, state, key, steps, context):
        return Transformed(state, steps.replace(obs=steps.obs / 2))


class Clash(Transform):
    def apply(self, state, key, steps, context):
        return Transformed(state, steps, {"draw": 0.0})


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([Blur()], "changed the observations"),
        ([Clash()], "Two columns of the metrics are called 'draw'"),
        ([Lottery(), Lottery()], "Two transforms are called 'lottery'"),
    ],
)
def test_transforms_that_would_give_a_wrong_result_are_refused(transforms, message):
    with pytest.raises(ValueError, match=message):
        train(rlnb.probes.Coin(), *transforms)
