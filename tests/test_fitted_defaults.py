"""An option that the user left unset follows the environment and the budget."""

import jax
import jax.numpy as jnp
import pytest

import rlnb
from rlnb.envs.levels import LevelSet

MAZE = rlnb.make("Maze")


@pytest.mark.parametrize(
    "curriculum", [rlnb.PLR(), rlnb.ACCEL(), rlnb.SFL(share_of="environments")], ids=str
)
def test_rollouts_cover_the_time_limit(curriculum):
    assert curriculum.fitted(MAZE, rlnb.PPO(), 10**8)[1].rollout_steps == 2 * 128
    given = rlnb.PPO(rollout_steps=128)
    assert curriculum.fitted(MAZE, given, 10**8)[1].rollout_steps == 128


@pytest.mark.parametrize("kind", [rlnb.PLR, rlnb.ACCEL])
def test_the_buffer_follows_a_short_budget(kind):
    learner = rlnb.PPO(num_envs=16, rollout_steps=256)
    fitted, _ = kind().fitted(MAZE, learner, 10**6)
    assert fitted.buffer_size == 61 * 16  # A quarter of 245 updates.
    fitted.review(MAZE, learner, 10**6)
    assert kind().fitted(MAZE, learner, 10**7)[0].buffer_size == 4000
    assert kind(buffer_size=4000).fitted(MAZE, learner, 10**6)[0].buffer_size == 4000


def test_scoring_outlasts_the_time_limit():
    long = rlnb.make("Maze", max_steps=1000)
    assert rlnb.SFL().fitted(long, rlnb.PPO(), 1)[0].score_steps == 3000
    assert rlnb.SFL().fitted(MAZE, rlnb.PPO(), 1)[0] == rlnb.SFL()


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
    sfl = rlnb.SFL(levels, buffer_size=2, score_steps=20_000, score_epsilon=0.2)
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
    small = {"num_levels": 8, "buffer_size": 4, "mutants": 0, "num_envs": 4, "max_steps": 600}
    assert rlnb.preset("maze-sfl", **small).curriculum.score_steps == 1800
    with pytest.raises(ValueError, match="score_steps=1800"):
        rlnb.preset("maze-sfl", **small, score_steps=500)


@pytest.mark.integration
def test_the_scaling_guides_curricula_fit_its_preset():
    base, grid = rlnb.preset("cartpole-ppo"), {"curriculum": [None, rlnb.SFL(), rlnb.PLR()]}
    study = rlnb.sweep(base.env, base.learner, steps=40_000, seeds=1, grid=grid, until=0)
    assert [run.learner.rollout_steps for run in study.runs] == [64, 64, 512]
