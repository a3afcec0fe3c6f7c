"""Costly levels are drawn only for episodes that start, and that changes no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym

import rlnb

LEARNER = rlnb.PPO(num_envs=4, rollout_steps=32, hidden=(4,), epochs=1, minibatches=1)
CURRICULA = {
    "Uniform": rlnb.Uniform(),
    "SFL": rlnb.SFL(num_levels=8, buffer_size=2, score_steps=40, refresh_every=99, share=0.5),
    "Stages": rlnb.Stages([{"shortest": 1}, {"shortest": 2}], threshold=0.1, window=4),
}


class Waiting(rlnb.Env):
    """A level is a number, which sets how long its episode lasts. `reset` adds noise."""

    shortest: int = rlnb.option(default=1)
    observation_space, action_space, outcomes = gym.Box(-9, 99, (1,)), gym.Discrete(2), ("number",)

    def sample_level(self, key):
        return self.shortest + 20 * jax.random.uniform(key) ** 3

    def reset(self, key, level):
        return (level, level), jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        level, left = state[0], state[1] - 1
        step = rlnb.Step(left[None], 1.0 * action, left < 1, False, action > 0, {"number": level})
        return (level, left), step


class Costly(Waiting):
    def sample_level(self, key):
        jax.random.uniform(key, (100, 100))  # It is counted, although XLA then drops it.
        return super().sample_level(key)


@pytest.mark.parametrize("name", CURRICULA)
def test_results_are_those_of_drawing_a_level_for_every_step(name):
    cheap, costly = (
        rlnb.Run(env, LEARNER, CURRICULA[name], steps=384).train(progress=False)
        for env in (Waiting(), Costly())
    )
    np.testing.assert_allclose(cheap.episodes.number, costly.episodes.number, rtol=1e-6)
    np.testing.assert_allclose(cheap.metrics.loss, costly.metrics.loss, rtol=1e-5)
    assert name == "SFL" or costly.episodes.number.is_unique


@pytest.mark.parametrize("name", CURRICULA)
def test_one_level_is_drawn_for_each_episode(name):
    drawn = []

    class Counted(Costly):
        def sample_level(self, key):
            jax.debug.callback(drawn.append, level := super().sample_level(key))
            return level

    run = rlnb.Run(Counted(), LEARNER, CURRICULA[name], steps=384).train(128, progress=False)
    before = len(drawn), len(run.episodes)
    run.train(progress=False)
    assert 0 < len(drawn) - before[0] == len(run.episodes) - before[1] < 128


def test_evaluation_and_a_sweep_reset_costly_rows_as_they_do_cheap_ones():
    class Slow(Waiting):
        def reset(self, key, level):
            jax.random.uniform(key, (100, 100))
            return super().reset(key, level)

    tables = []
    for env in Waiting(), Slow():
        swept = rlnb.sweep(env, LEARNER, steps=128, seeds=2, together=2, progress=False)
        tables.append(swept.runs[1].evaluate(episodes=300))
    assert tables[0].equals(tables[1])


def test_a_subclass_that_reads_the_queue_finds_levels_there():
    class Reading(rlnb.Uniform):
        def observe(self, state, key, env, played):
            return state, {"lowest": jnp.min(played.plan.queue.levels)}

    run = rlnb.Run(Costly(shortest=3), LEARNER, Reading(), steps=128).train(progress=False)
    assert 3 <= run.metrics.lowest[0] < 3.1
