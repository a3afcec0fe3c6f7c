"""The lidar robot as the jaxmarl package simulates it, with the settings of the SFL paper."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxmarl.environments.jaxnav import JaxNav
from jaxmarl.environments.jaxnav.jaxnav_env import EnvInstance

import rlnb
from rlnb.envs.navigation.robot import Navigation


@cache
def their_robot(beams):
    """It casts only the beams that our agent reads, which changes none of them."""
    room = {"map_size": (11, 11), "fill": 0.6, "sample_test_case_type": "grid"}
    with jax.ensure_compile_time_eval():
        robot = JaxNav(num_agents=1, goal_radius=0.3, map_params=room, act_type="Discrete")
        robot.lidar_angles = robot.lidar_angles[np.arange(beams) * 200 // beams]
    robot.lidar_num_beams = beams
    return robot


class TheirNavigation(Navigation):
    """Our levels, with their physics, lidar and endings. It pays no reward."""

    def reset(self, key, level):
        # They count (x, y) from the corner of the outer wall.
        start, goal = (cell[None, ::-1] + 1.5 for cell in (level.agent, level.goal))
        walls = jnp.pad(level.walls, 1, constant_values=True).astype(jnp.int32)
        heading = (level.heading[None] + np.pi) % (2 * np.pi) - np.pi
        instance = EnvInstance(start, heading, goal, walls, 0.5)
        obs, state = their_robot(self.beams).set_env_instance(instance)
        return state, obs["agent_0"]

    def step(self, key, state, action):
        robot, won, crashed, late = their_robot(self.beams), False, False, False
        for _ in range(self.repeat):
            obs, state, _, _, info = robot.step_env(key, state, {"agent_0": action})
            going = ~jnp.asarray(won | crashed | late)
            won, crashed, late = (
                old | going & info[name][0].astype(bool)
                for old, name in [(won, "GoalR"), (crashed, "MapC"), (late, "TimeO")]
            )
        info = {"crashed": crashed}
        return state, rlnb.Step(obs["agent_0"], 0.0, won | crashed, late, success=won, info=info)
