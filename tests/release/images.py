"""Runs on images that the release read otherwise. The release makes their fixture:

cd tests && PYTHONPATH=../../released python -m release.images
"""

import shutil
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces as gym

import rlnb
from rlnb.networks.encoders import CNN

from . import saves
from .make_fixtures import require_release, sample_observations

SAVED_AT, BUDGET = 96, 160
GREY, FIRST = (gym.Box(0, 255, shape, np.uint8) for shape in [(8, 8), (3, 10, 10)])


class Noise(rlnb.Env):
    """Random pixels, and a reward for small actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self, key):
        def draw(part):
            return jax.random.bits(key, part.shape, jnp.uint8)

        space = self.observation_space
        return (
            {k: draw(x) for k, x in space.items()} if isinstance(space, gym.Dict) else draw(space)
        )

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return level, self.observe(key)

    def step(self, key, state, action):
        reward = -jnp.sum(jnp.float32(action) ** 2)
        return state + 1, rlnb.Step(self.observe(key), reward, state >= 5)


PPO = saves.SMALL | {"hidden": (2,), "epochs": 1, "minibatches": 1}
DREAMER = saves.SMALL | saves.REPLAY | saves.WORLD_MODEL | {"horizon": 3}
PARTS = {
    "dict": (Noise(gym.Dict(a=GREY, b=FIRST), gym.Discrete(3)), rlnb.PPO(**PPO)),
    "grey": (Noise(GREY, gym.Discrete(3)), rlnb.DQN(**saves.SMALL | saves.REPLAY)),
    "module": (Noise(FIRST, gym.Discrete(3)), rlnb.PPO(**PPO, encoder=CNN(FIRST))),
    "dreamer": (
        Noise(gym.Dict(a=gym.Box(0, 255, (4, 4, 3), np.uint8)), gym.Box(-1, 1, (1,))),
        rlnb.DreamerV1(**DREAMER),
    ),
}


def script(name, dir, until=None):
    return rlnb.Run(*PARTS[name], steps=BUDGET, seed=1, dir=dir).train(until, progress=False)


if __name__ == "__main__":
    require_release()
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as later:
        for name in PARTS:
            run = script(name, Path(kept, name), SAVED_AT)
            obs = sample_observations(run.env.observation_space)
            shutil.copytree(run.dir, Path(later, name))
            finished = script(name, Path(later, name)).policy.params
            record = {"obs": obs, "behaviour": saves.behaviour(run, obs), "finished": finished}
            np.savez(Path(kept, name), **saves.named(record))
        shutil.make_archive(str(saves.FIXTURES / "6076727" / "images"), "zip", kept)
