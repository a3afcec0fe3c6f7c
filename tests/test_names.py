"""Environments name their actions and observations, and the names are true."""

import gymnasium
import jax
import numpy as np
import pytest

import rlnb
from rlnb.envs.catalog import as_env
from rlnb.envs.grids.maze_text import parse_mazes
from rlnb.envs.names import names_of
from rlnb.envs.navigation.levels import parse_courses
from rlnb.envs.road import traffic
from rlnb.envs.wrappers import RescaleAction, TimeLimit, Wrapper
from rlnb.utils.trees import take

GRIDS = ["Maze", "Empty", "Crossing", "DoorKey", "FourRooms"]
PROBES = ["ActionReward", "RandomGoal", "ContinuousTarget", "Recall", "Echo"]


def seen(env, obs):
    numbers = np.concatenate([np.ravel(x) for x in jax.tree.leaves(obs)])
    return dict(zip(env.observation_names, numbers.tolist(), strict=True))


@pytest.mark.filterwarnings("error")
def test_built_in_environments_have_names_that_fit_and_wrappers_keep_them():
    envs = [rlnb.make(x) for x in ("CartPole", "Acrobot", "Pendulum", "Road", *GRIDS)]
    envs += [rlnb.make("Road", action="discrete", cars=9), rlnb.make("Empty", view="full")]
    for env in envs + [getattr(rlnb.probes, x)() for x in PROBES]:
        for kind in ("action", "observation"):
            names = names_of(env, kind)
            assert len(set(names)) == len(names), env
            assert getattr(TimeLimit(env, 5), f"{kind}_names") == names
    assert names_of(rlnb.make("FourBands"), "action") == ("push red", "push blue")
    assert RescaleAction(rlnb.make("Pendulum")).action_names == ("torque",)
    assert "push left, push right" in rlnb.make("CartPole")._repr_html_()


def test_names_say_what_the_numbers_and_actions_are():
    key, cart, maze = jax.random.key(0), rlnb.make("CartPole"), rlnb.make("Maze")
    state, push = cart.reset(key, np.zeros(4, np.float32))[0], cart.action_names.index("push right")
    after = seen(cart, jax.jit(cart.step)(key, state, push)[1].obs)
    assert after["cart speed"] > 0 > after["pole spin"] and after["pole angle"] == 0

    level = rlnb.LevelSet(maze, *parse_mazes("..G\n>#.\n...")).level(0)
    view = seen(maze, jax.jit(maze.reset)(key, level)[1])
    goal, wall, floor = "2 ahead, 1 left", "1 ahead, centre", "2 ahead, 1 right"
    assert (view[goal], view[wall], view[floor]) == (2, 1, 0)

    road = rlnb.make("Road", action="discrete")
    level = traffic.road_level([(2, 20, 60, 160), (1, 150, 50, 190), (2, 40, 50, 190)])
    cars = seen(road, jax.jit(road.reset)(key, level)[1])
    asked = ("car 1: seen", "car 2: seen", "car 2: along", "car 2: relative speed", "speed")
    assert [cars[x] for x in asked] == pytest.approx([0, 1, 1, -0.5, 0.25])
    cars = seen(road, road.unscaled(jax.jit(road.reset)(key, level)[1]))
    assert [cars[x] for x in (*asked, "position")] == pytest.approx([0, 1, 20, -10, 60, 20])
    robot, course = rlnb.make("Navigation", beams=4), parse_courses("turn: 10\n>.G")[0]
    still = seen(robot, robot.unscaled(jax.jit(robot.reset)(key, take(course, 0))[1]))
    asked = ("speed", "goal distance", "goal bearing")
    assert [still[x] for x in asked] == pytest.approx([0, 2, -10], abs=1e-4)
    for number, name in enumerate(road.action_names):
        assert getattr(traffic, name.upper().replace(" ", "_")) == number


def test_a_wrapper_that_changes_what_there_is_to_name_drops_the_names():
    class Throttle(Wrapper):
        action_space = gymnasium.spaces.Box(-1, 1, (2,))

    env = Throttle(rlnb.make("CartPole"))
    assert env.action_names is None and env.observation_names[0] == "cart position"


def test_names_pass_to_gymnasium_and_back():
    env = as_env(lambda: rlnb.to_gymnasium("Pendulum"))
    assert env.observation_names == ("cos angle", "sin angle", "spin")
    plain = rlnb.make("gymnasium:CartPole-v1")
    assert plain.action_names is plain.observation_names is None
