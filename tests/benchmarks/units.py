"""A compiled environment in other units."""

import numpy as np
from gymnasium import spaces as gym

import rlnb


class InUnits(rlnb.wrappers.Wrapper):
    """The same task in other units. They are traced, so that one program serves them all."""

    scale: float = rlnb.option(default=1.0, traced=True)
    shift: float = rlnb.option(default=0.0, traced=True)
    reward_scale: float = rlnb.option(default=1.0, traced=True)

    @property
    def observation_space(self):
        return gym.Box(-np.inf, np.inf, self.env.observation_space.shape)

    def reset(self, key, level):
        state, obs = self.env.reset(key, level)
        return state, obs * self.scale + self.shift

    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        obs, reward = step.obs * self.scale + self.shift, step.reward * self.reward_scale
        return state, step.replace(obs=obs, reward=reward)
