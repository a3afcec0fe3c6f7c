"""One collector, and transforms of a user's own."""

import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlnb
from rlnb.compiling import programs
from rlnb.core.seeds import key_for
from rlnb.envs.adapters.host import HostEnv
from rlnb.experience.transforms import Transform, Transformed
from rlnb.training.components import Components, create_train_state
from rlnb.training.reports import FAULTS
from rlnb.training.update import compiled_updates, run_updates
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


def imported_cartpole():
    import gymnasium.envs.classic_control as classic

    return classic.CartPoleEnv(sutton_barto_reward=np.random.default_rng(0).random() < 0)


@pytest.mark.parametrize(
    "env",
    [
        "CartPole",
        imported_cartpole,
        pytest.param("gymnasium:CartPole-v1", marks=pytest.mark.integration),
        pytest.param("gymnax:CartPole-v1", marks=pytest.mark.integration),
    ],
)
def test_another_call_or_a_nearby_number_of_episodes_traces_nothing(env):
    run = rlnb.Run(env, Witness(num_envs=2, rollout_steps=3), steps=60)
    table, episodes = run.train(6, progress=False).evaluate(episodes=8), run.rollout(episodes=8)
    traces = programs._traces.cache_info().misses
    assert run.evaluate(episodes=5).equals(table[:5])
    fewer = run.rollout(episodes=5)
    for ours, theirs in zip(fewer, episodes[:5], strict=True):
        assert np.array_equal(ours.steps.obs, theirs.steps.obs)
    assert run.train(12, progress=False).step == 12
    assert programs._traces.cache_info().misses == traces


@pytest.mark.integration
def test_workers_do_not_run_an_unguarded_script_again(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import gymnasium\n"
        "from rlnb.envs.adapters.instances import Workers\n"
        "workers = Workers(lambda: gymnasium.make('CartPole-v1'), 1)\n"
        "print(workers.call('reset', [(0, 3)])[0][0].tolist())\n"  # It exits without closing them.
    )
    printed = subprocess.check_output([sys.executable, script], text=True, timeout=120)
    assert printed.split("\n") == [str(gymnasium.make("CartPole-v1").reset(seed=3)[0].tolist()), ""]
