"""`Run(..., bonus=RND())` with every kind of learner and environment, saved and swept."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import TINY, assert_close_runs, assert_same_run

import rlnb
from rlnb.experience.transforms import Context
from rlnb.training.components import create_train_state
from rlnb.training.config import RunConfig
from rlnb.training.update import one_update

BONUS = rlnb.RND(hidden=(4,), embedding_size=2, minibatch_size=6)
PPO = rlnb.PPO(num_envs=4, rollout_steps=5, hidden=(4,), epochs=1, minibatches=1)
COIN = rlnb.probes.Coin()


def run(env=None, learner=PPO, bonus=BONUS, **options):
    return rlnb.Run(env or rlnb.probes.RandomGoal(), learner, steps=120, bonus=bonus, **options)


@pytest.mark.integration
def test_only_the_learner_sees_the_bonus_and_a_run_resumes_exactly(tmp_path):
    whole, silent = (run(bonus=BONUS.replace(coef=x)).train(progress=False) for x in (50, 0))
    assert (whole.metrics["rnd/bonus"] > 0).all() and not silent.metrics["rnd/bonus"].any()
    assert set(whole.episodes.episode_return) == set(silent.episodes.episode_return) != {0}
    assert whole.metrics.episode_return[0] == silent.metrics.episode_return[0]
    assert whole.metrics.value_loss[0] != silent.metrics.value_loss[0]

    run(bonus=BONUS.replace(coef=50), dir=tmp_path / "run").train(60, progress=False)
    assert_same_run(whole, rlnb.load(tmp_path / "run").train(progress=False), tmp_path)
    with pytest.raises(rlnb.CheckpointError, match="bonus: saved RND, given None"):
        run(bonus=None, dir=tmp_path / "run")
    with pytest.raises(TypeError, match="bonus must be a Transform"):
        run(bonus=rlnb.RND)


@pytest.mark.slow
def test_a_weight_of_zero_changes_no_bit_of_the_agent():
    plain, silent = (run(bonus=x).train(progress=False) for x in (None, BONUS.replace(coef=0)))
    assert jax.tree.all(jax.tree.map(np.array_equal, plain.policy.params, silent.policy.params))


class Spaced(rlnb.probes.Constant):
    observation_space = gym.Dict(
        picture=gym.Box(0, 255, (5, 5, 1), np.uint8),
        rest=gym.Tuple([gym.Discrete(3), gym.Box(0, 1, ())]),
    )


@pytest.mark.slow
def test_a_rollout_that_is_not_learnt_from_leaves_the_state_and_a_nan_does_not_spread():
    obs = {
        "picture": jnp.ones((2, 3, 5, 5, 1), jnp.uint8),
        "rest": (jnp.eye(2, 3, dtype=int), jnp.ones((2, 3)).at[1, 1].set(jnp.nan)),
    }
    steps = rlnb.Transition(obs, None, jnp.zeros((2, 3)), None, None, None, None, obs)

    @jax.jit
    def applied(key, learn):
        context = Context(Spaced(), PPO, learn)
        state = BONUS.init(key, jax.tree.map(lambda x: x[0], obs), context)
        return state, BONUS.apply(state, key, steps, context)

    for learn in (False, True):
        state, result = applied(jax.random.key(0), learn)
        same = jax.tree.map(np.array_equal, state, result.state)
        assert jax.tree.all(same.target) and jax.tree.all(same) != learn
        assert (result.steps.reward > 0).all() and "Conv_0" in state.target["params"]["encoder"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "learner", "curriculum"),
    [
        ("CartPole", rlnb.DQN(), None),
        ("CartPole", rlnb.PQN(rnn="gru"), None),
        ("Pendulum", rlnb.SAC(), None),
        ("Maze", rlnb.PPO(rnn="gru", rollout_steps=256), rlnb.PLR()),
        ("Road", rlnb.A2C(), None),
        ("Crossing", rlnb.OWL(), None),
        ("FourBands", rlnb.DreamerV1(), None),
    ],
)
def test_it_fits_every_kind_of_learner(env, learner, curriculum):
    parts = {"env": rlnb.make(env), "learner": learner, "curriculum": curriculum or rlnb.Uniform()}
    parts, key = RunConfig(**parts, steps=1, bonus=rlnb.RND()).components, jax.random.key(0)
    before = create_train_state.shapes(parts, key)
    after, report = jax.eval_shape(lambda x: one_update(parts, x, key, 0.0), before)
    assert after.transforms == before.transforms and "rnd/bonus" in report.learner


@pytest.mark.slow
def test_on_gymnasium_with_replay_the_bonus_fades_and_returns_stay_raw():
    learner = rlnb.DQN(hidden=(4,), learning_starts=100, buffer_size=500, gradient_steps=1)
    lake = lambda: gymnasium.make("FrozenLake-v1")  # noqa: E731
    trained = rlnb.Run(lake, learner, steps=8000, bonus=rlnb.RND()).train(progress=False)
    error = trained.metrics["rnd/error"]
    assert set(trained.episodes.episode_return) <= {0, 1}
    assert error.tail(10).mean() < error.head(10).mean() / 10


@pytest.mark.slow
def test_a_sweep_varies_the_bonus_and_its_options(tmp_path):
    env, options = rlnb.probes.RandomGoal(), {"steps": 120, "seeds": 1, "progress": False}
    grid = {"bonus.coef": [0.0, 50.0]}
    rlnb.sweep(env, PPO, bonus=BONUS, grid=grid, together=2, dir=tmp_path / "sweep", **options)
    for member, coef in zip(rlnb.load_sweep(tmp_path / "sweep").runs, [0, 50], strict=True):
        assert_close_runs(
            member, run(bonus=BONUS.replace(coef=coef)).train(progress=False), tmp_path
        )
    both = rlnb.sweep(env, PPO, grid={"bonus": [None, BONUS]}, until=0, **options)
    assert [x.settings["bonus"] for x in both.runs] == [None, "RND"]


def test_a_parts_own_option_called_bonus_can_still_be_swept():
    from rlnb.studies.grid import expand

    class Generous(rlnb.PPO):
        bonus: float = 0.0

    base = {"env": COIN, "learner": Generous(), "curriculum": None}
    with pytest.raises(ValueError, match="Say which 'bonus'"):
        expand(base, {"bonus": [2]})
    [setting] = expand(base, {"learner.bonus": [2]})
    assert setting.arguments["learner"].bonus == 2 and "bonus" not in setting.arguments


@pytest.mark.slow
def test_a_preset_names_a_bonus(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        f'{TINY.read_text()}\n[bonus]\nname = "RND"\ncoef = 2\n'
    )
    assert rlnb.preset(path).settings["bonus.coef"] == 2
    assert rlnb.preset(path, bonus=None).settings["bonus"] is None
    assert rlnb.preset(TINY, bonus="rnd", coef=3).settings["bonus.coef"] == 3
