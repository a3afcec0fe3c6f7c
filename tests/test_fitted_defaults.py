"""An option that the user left unset follows the environment and the budget."""

import jax
import jax.numpy as jnp
import pytest
from gymnasium import spaces as gym

import rlnb
from rlnb.core.options import given_options
from rlnb.envs.levels import LevelSet
from rlnb.runs.building import fitted_parts
from rlnb.runs.presets import from_preset

MAZE = rlnb.make("Maze")


@pytest.mark.parametrize(
    "curriculum", [rlnb.PLR(), rlnb.ACCEL(), rlnb.SFL(share_of="environments")], ids=str
)
def test_rollouts_cover_the_time_limit(curriculum):
    unset = rlnb.PPO().with_defaults(rollout_steps=128)
    assert curriculum.fitted(MAZE, unset, 10**8)[1].rollout_steps == 2 * 128
    given = rlnb.PPO(rollout_steps=128)
    assert curriculum.fitted(MAZE, given, 10**8)[1].rollout_steps == 128


@pytest.mark.parametrize("kind", [rlnb.PLR, rlnb.ACCEL])
def test_the_buffer_follows_a_short_budget(kind):
    learner = rlnb.PPO(num_envs=16, rollout_steps=256)
    fitted, _ = kind().fitted(MAZE, learner, 10**6)
    assert fitted.buffer_size == 61 * 16  # A quarter of 245 updates.
    fitted.review(MAZE, learner, 10**6)
    assert kind().fitted(MAZE, learner, 2 * 10**6)[0].buffer_size == 122 * 16
    assert kind().fitted(MAZE, learner, 10**7)[0].buffer_size == 4000
    assert kind(buffer_size=4000).fitted(MAZE, learner, 10**6)[0].buffer_size == 4000


def test_scoring_outlasts_the_time_limit():
    long = rlnb.make("Maze", max_steps=1000)
    assert rlnb.SFL().fitted(long, rlnb.PPO(), 1)[0].score_steps == 3000
    assert rlnb.SFL().fitted(MAZE, rlnb.PPO(), 1)[0].score_steps == 750


def test_refreshes_follow_the_budget_and_the_size_of_an_update():
    def period(learner, steps, **options):
        return rlnb.SFL(**options).fitted(MAZE, learner, steps)[0].refresh_every

    ppo, dqn = rlnb.PPO(num_envs=16, rollout_steps=128), rlnb.DQN(num_envs=4, rollout_steps=4)
    assert (period(ppo, 10**7, race=False), period(ppo, 400 * 2048)) == (150, 100)
    assert period(ppo, 10**7, buffer_size=64, score_steps=1024) == 1.5 * 64 * 1024 / 2048
    assert period(dqn, 10**7, race=False) == (4096 * 100 + 2 * 256 * 750) / 10 / 16
    assert period(dqn, 10**7) == 1024 * 750 / 4 / 10 / 16
    assert period(dqn, 10**7, refresh_every=150) == 150


def test_hopeless_levels_stay_out_of_the_buffer_where_nothing_can_rule_them_out():
    coin, key = rlnb.probes.Coin(), jax.random.key(0)
    # A coin is its chance of success. These 20 cannot win, and 4 more are nearly always won.
    levels = LevelSet(coin, jnp.append(-jnp.arange(20.0), jnp.array([0.3, 0.5, 0.97, 0.98])))
    sfl, learner = rlnb.SFL(levels, buffer_size=4).fitted(coin, rlnb.PPO(), 10**7)
    policy = rlnb.Policy.from_function(coin.spaces, lambda key, obs: 0)
    assert (sfl.refresh(sfl.init(key, coin, learner), key, coin, policy).state.levels > 0).all()


def test_harder_levels_are_favoured_only_after_a_check_for_a_path():
    def bonus(**options):
        return rlnb.SFL(**options).fitted(MAZE, rlnb.PPO(), 10**7)[0].failure_bonus

    assert bonus() < 0 < bonus(skip_unsolvable=True)
    assert bonus(skip_unsolvable=True, failure_bonus=-0.01) == -0.01


def test_levels_race_unless_the_options_or_the_environment_need_fixed_steps():
    def races(env=MAZE, **options):
        sfl = rlnb.SFL(**options).fitted(env, rlnb.PPO(), 10**7)[0]
        assert sfl.share == (1 if sfl.race else 1 / 3)
        return sfl.race

    assert races() and races(screen_steps=None)
    assert not any([races(screen_steps=50), races(score="return"), races(rlnb.make("Pendulum"))])
    assert not races(rlnb.make("gymnasium:FrozenLake-v1")) and not races(refresh_every=15)
    wide = rlnb.PPO(num_envs=2048, rollout_steps=50)
    assert rlnb.SFL().fitted(MAZE, wide, 10**7)[0].refresh_every == 8 * 250 / 50


@pytest.mark.parametrize(
    "name", ["maze-sfl", "maze-sfl-paper", "navigation-sfl", "maze-plr", "maze-accel"]
)
def test_a_preset_keeps_its_curriculum(name):
    parts = from_preset(dict, name, {})
    stated = parts["curriculum"]
    fitted, _ = stated.fitted(parts["env"], parts["learner"], parts["steps"])
    assert fitted == stated


def test_a_presets_rate_outranks_the_default_for_pixels():
    class Screen(rlnb.wrappers.Wrapper):
        observation_space = gym.Box(0, 255, (84, 84, 4), "uint8")

    parts = {"env": Screen(rlnb.probes.Coin()), "curriculum": rlnb.Uniform(), "steps": 1}
    pong = from_preset(dict, "pong-ppo", {"env": parts["env"]})["learner"]
    fitted = [fitted_parts(parts | {"learner": x})["learner"] for x in (pong, rlnb.PPO())]
    assert [x.lr for x in fitted] == [2.5e-4, 1e-3] and not given_options(fitted[0])


@pytest.mark.parametrize("learner", [rlnb.DQN(), rlnb.PQN()], ids=str)
def test_only_a_deterministic_pair_is_scored_with_random_actions(learner):
    assert rlnb.SFL().fitted(MAZE, learner, 1)[0].score_epsilon == 0.05
    assert rlnb.SFL().fitted(rlnb.probes.Coin(), learner, 1)[0].score_epsilon == 0


@pytest.mark.integration
@pytest.mark.parametrize("kind", [rlnb.DQN, rlnb.PQN])
def test_random_actions_change_the_success_of_a_greedy_agent_by_their_share(kind):
    """Of two actions one wins, so a level is won with a chance of ε / 2 or 1 - ε / 2."""
    env, key = rlnb.probes.RandomGoal(), jax.random.key(0)
    learner = kind(num_envs=4, rollout_steps=4, hidden=(4,))
    levels = LevelSet(env, jnp.arange(2))
    sfl = rlnb.SFL(levels, buffer_size=2, score_steps=20_000, score_epsilon=0.2, race=False)
    policy = rlnb.Run(env, learner, steps=16).policy
    rates = sfl.refresh(sfl.init(key, env, learner), key, env, policy).state.outcomes.success_rate
    assert jnp.allclose(jnp.abs(rates - 0.5), 0.4, atol=0.01)


@pytest.mark.integration
def test_a_run_is_made_with_the_fitted_values_and_resumes_with_them(tmp_path):
    parts = MAZE, rlnb.PPO(num_envs=4, hidden=(4,)), rlnb.PLR()
    rlnb.Run(*parts, steps=40 * 4 * 256, dir=tmp_path).save()
    for run in rlnb.Run(*parts, steps=40 * 4 * 256, dir=tmp_path), rlnb.load(tmp_path):
        assert (run.learner.rollout_steps, run.curriculum.buffer_size) == (256, 10 * 4)


@pytest.mark.integration
def test_a_presets_values_follow_its_overrides():
    small = {"num_levels": 8, "buffer_size": 4, "mutants": 0, "num_envs": 4, "max_steps": 800}
    assert rlnb.preset("maze-sfl", **small).curriculum.score_steps == 2400
    with pytest.raises(ValueError, match="score_steps=2400"):
        rlnb.preset("maze-sfl", **small, score_steps=500)


@pytest.mark.integration
def test_the_scaling_guides_curricula_fit_its_preset():
    base, grid = rlnb.preset("cartpole-ppo"), {"curriculum": [None, rlnb.SFL(), rlnb.PLR()]}
    study = rlnb.sweep(base.env, base.learner, steps=100_000, seeds=1, grid=grid, until=0)
    assert [run.learner.rollout_steps for run in study.runs] == [64, 64, 512]


@pytest.mark.integration
def test_several_learners_of_the_users_find_their_members_of_a_sweep(tmp_path):
    class Mine(rlnb.PPO):
        pass

    own = [Mine(num_envs=4, hidden=(4,), lr=x) for x in (0.1, 0.2)]
    grid = {"learner": own}
    rlnb.sweep("CartPole", own[0], steps=1, seeds=1, grid=grid, dir=tmp_path, until=0)
    runs = rlnb.load_sweep(tmp_path, learner=own).runs
    assert [run.policy.learner.lr for run in runs] == [0.1, 0.2]
