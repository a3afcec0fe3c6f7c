"""No training step holds a scatter whose indices may repeat.

With `--xla_gpu_deterministic_ops`, a GPU makes such a scatter one index at a time. The gradient of
`take_along_axis`, or of indexing with an array, is one too.
"""

import re

import jax
import pytest

import rlnb
from rlnb.envs.grids.perfect import PerfectMaze
from rlnb.runs.presets import from_preset
from rlnb.training.components import Components, create_train_state
from rlnb.training.update import one_update


def serial_scatters(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    scatters = re.findall(r'"stablehlo\.scatter".*', text)
    return [x for x in scatters if "unique_indices = true" not in x]


def test_they_are_found_in_a_gradient():
    def chosen(values, index):
        return jax.numpy.take_along_axis(values, index, 0).sum()

    assert serial_scatters(jax.grad(chosen), jax.numpy.ones(3), jax.numpy.zeros(2, int))


@pytest.mark.parametrize(
    "preset",
    ["maze-sfl", "maze-accel", "cartpole-pqn", "swapped-owl", "pendulum-sac", "fourbands-dreamer"],
)
def test_an_update_has_none(preset):
    def parts_of(env, learner, curriculum=None, **options):
        return Components(env, learner, curriculum or rlnb.Uniform())

    parts, key = from_preset(parts_of, preset, {}), jax.random.key(0)
    state = create_train_state.shapes(parts, key)
    assert not serial_scatters(lambda state: one_update(parts, state, key, 0.5), state)


@pytest.mark.parametrize(
    ("name", "options"),
    [("Crossing", {}), ("FourRooms", {}), ("DoorKey", {}), ("Road", {"observation": "original"})],
)
def test_a_new_episode_has_none(name, options):
    env, keys = rlnb.make(name, **options), jax.random.split(jax.random.key(0))
    assert not serial_scatters(jax.vmap(lambda key: env.reset(key, env.sample_level(key))), keys)


def test_a_perfect_maze_has_none():
    assert not serial_scatters(PerfectMaze().sample_level, jax.random.key(0))
