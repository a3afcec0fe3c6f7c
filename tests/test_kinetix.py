"""Our adapter against the real package. `make test-kinetix` runs these, and none is skipped."""

import json
import sys
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, assert_same_run

import rlnb
from rlnb.envs.check import check_shapes
from rlnb.envs.kinetix.adapter import solved_by_nothing
from rlnb.envs.kinetix.level_json import shipped_files
from rlnb.envs.kinetix.scenes import Slots, static_params
from rlnb.utils.trees import take

pytestmark = pytest.mark.kinetix
KEY = jax.random.key(0)
CAR = "s/h2_one_wheel_car"


def their_env(action, observation):
    package = import_module("kinetix.environment")
    kinds = package.ActionType[action], package.ObservationType[observation]
    return package.make_kinetix_env(*kinds, None, None, static_params("s"), auto_reset=False)


def their_levels(names, size):
    return import_module("kinetix.util").load_evaluation_levels(names, static_params(size))[0]


def assert_equal(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.mark.parametrize("name", ["adapter", "level_json", "scenes"])
def test_notebook(name):
    """In this process, which has the package's programs compiled already."""
    from nbdev.test import test_nb

    assert test_nb(
        ROOT / "nbs" / "api" / "envs" / "kinetix" / f"{name}.ipynb", skip_flags=["slow"]
    )[0]


def test_step_for_step():
    """Both start each step from the package's state, so rounding cannot grow between them."""
    ours = rlnb.make("kinetix:s", dense_reward_scale=0.3, max_steps=100)
    theirs = their_env("MULTI_DISCRETE", "SYMBOLIC_FLAT")
    params = theirs.default_params.replace(dense_reward_scale=0.3, max_timesteps=100)
    levels = rlnb.load_levels("kinetix:s")[list(range(10)) * 4].arrays
    our_step = jax.jit(jax.vmap(lambda state, action: ours.step(KEY, state, action)))
    their_step = jax.jit(jax.vmap(lambda state, action: theirs.step(KEY, state, action, params)))
    state, obs = jax.jit(jax.vmap(lambda level: ours.reset(KEY, level)))(levels)
    assert_equal((obs, state), jax.vmap(lambda x: theirs.reset(KEY, params, x))(levels.scene))
    held = np.random.default_rng(0).integers([3, 3, 3, 3, 2, 2], size=(10, 40, 6))
    live, endings = np.ones(40, bool), set()
    for time in range(1, 101):
        actions = held[(time - 1) // 10]
        after, step = jax.device_get(our_step(state, actions))
        obs, state, reward, done, info = jax.device_get(their_step(state, actions))
        found = step.obs, step.reward, after.circle.velocity, after.polygon.position
        wanted = obs, reward, state.circle.velocity, state.polygon.position
        for x, y in zip(found, wanted, strict=True):
            np.testing.assert_allclose(x[live], y[live], atol=1e-4)
        touched = np.abs(reward) > 0.5
        flags = step.terminated, step.truncated, step.success
        assert_equal(take(flags, live), take((touched, done & ~touched, info["GoalR"]), live))
        assert time == 100 or not step.truncated[live].any()
        endings |= set(np.round(reward[live & done]).tolist())
        live &= ~done
    assert endings == {-1, 0, 1} and not live.any()


def test_the_other_actions_mean_the_same():
    car = rlnb.load_levels(f"kinetix:{CAR}").level(0).scene
    binding, found = int(car.motor_bindings[0]), []
    backwards = {
        "multi_discrete": 2 * np.eye(6, dtype=int)[binding],
        "discrete": np.int64(2 * binding),
        "continuous": -np.eye(6, dtype="float32")[binding],
    }
    for kind, action in backwards.items():
        env = rlnb.make("kinetix:s", action=kind)
        theirs = env.simulator.action_type
        assert action in env.action_space and env.action_space.shape == theirs.action_space().shape
        found.append(theirs.process_action(jnp.asarray(action), car, static_params("s")).tolist())
        check_shapes(env)
    assert found == [[-1, 0]] * 3
    assert rlnb.make("kinetix:s", action="discrete").action_space.n == 11


def test_pixels_are_the_packages_upright():
    level = rlnb.load_levels(f"kinetix:{CAR}").level(0)
    env = rlnb.make("kinetix:s", observation="pixels")
    obs = jax.device_get(jax.jit(env.reset)(KEY, level)[1])
    theirs = jax.jit(their_env("DISCRETE", "PIXELS").get_obs)(level.scene)
    assert obs in env.observation_space
    assert np.abs(np.rot90(255 * theirs.image) - obs["image"]).max() <= 0.501
    assert obs["image"][0].min() == 255 and obs["image"][-1].max() < 128  # Sky, and the floor.


def test_the_order_of_entities_does_not_matter():
    env = rlnb.make("kinetix:l", observation="entities")
    level = rlnb.load_levels("kinetix:l/h17_unicycle").level(0)
    permute = import_module("kinetix.environment").permute_state
    other = level.replace(scene=permute(KEY, level.scene, static_params("l")))
    observe = jax.jit(lambda level: env.reset(KEY, level)[1])
    obs = jax.tree.map(lambda *x: np.stack(x), observe(level), observe(other))
    assert not np.array_equal(*obs["polygons"]) and take(obs, 0) in env.observation_space
    encoder = rlnb.EntityAttention(width=8, heads=2, hidden=())
    np.testing.assert_allclose(*jax.jit(encoder.init_with_output)(KEY, obs)[0], atol=1e-4)


def test_levels_are_the_packages():
    everything = rlnb.load_levels("kinetix:all")
    assert np.bincount(everything.arrays.size).tolist() == [10, 24, 40]
    assert_equal(everything[CAR].arrays.scene, their_levels([CAR], "l"))
    small = rlnb.load_levels("kinetix:s")
    assert_equal(small[CAR].arrays.scene, their_levels([CAR], "s"))
    assert_equal(everything.env.accept_levels(small), everything[:10].arrays)


@pytest.mark.slow
@pytest.mark.parametrize("size", "sml")
def test_all_74_levels_are_the_packages(size):
    levels = rlnb.load_levels(f"kinetix:{size}")
    assert_equal(levels.arrays.scene, their_levels(list(levels.names), size))


def test_a_file_of_ones_own(tmp_path):
    roomy = rlnb.load_levels(f"kinetix:{CAR}", rlnb.make("kinetix:l")).save(tmp_path / "car.json")
    roomy.write_text(json.dumps(json.loads(roomy.read_text()), indent=1), "utf-16")
    small = rlnb.load_levels(roomy, rlnb.make("kinetix:s"))
    assert small.names == ("car",) and Slots.of(small.arrays.scene) == (5, 2, 1, 1)
    observe = jax.jit(lambda level: small.env.reset(KEY, level)[1])
    assert_equal(observe(small.level(0)), observe(rlnb.load_levels(f"kinetix:{CAR}").level(0)))
    (large,) = shipped_files("l/gears").values()
    with pytest.raises(ValueError, match=r"gears\.json needs \d+ polygons.*size s has 5 polygons"):
        rlnb.load_levels(large, small.env)
    with pytest.raises(ValueError, match="cannot play"):
        rlnb.load_levels(roomy, rlnb.make("Maze"))
    roomy.write_text(large.read_text().replace('"frame_skip": 2', '"frame_skip": 1'))
    with pytest.raises(ValueError, match="sets frame_skip=1"):
        rlnb.load_levels(roomy)


def test_a_short_sfl_training_saves_and_resumes(tmp_path):
    sizes = {"num_envs": 10, "rollout_steps": 16, "minibatches": 2, "hidden": [8], "steps": 960}
    sfl = {"buffer_size": 8, "score_steps": 128, "refresh_every": 2}
    extra = rlnb.load_levels("kinetix:s")[:2]
    options = sizes | sfl | {"extra_levels": extra, "eval_levels": None, "eval_every": None}
    options |= {"env": rlnb.make("kinetix:s", max_steps=60)}
    whole = rlnb.preset("kinetix-s-list", **options).train(progress=False)
    rlnb.preset("kinetix-s-list", dir=tmp_path / "run", **options).train(480, progress=False)
    assert_same_run(whole, rlnb.load(tmp_path / "run").train(progress=False), tmp_path)
    metrics = whole.metrics
    assert metrics.buffer_success_before.count() == 3 and metrics.buffer_success_after.count() == 2
    assert np.isfinite(metrics.loss).all() and 0 < metrics.sampled_success_mean.mean() < 1
    assert set(extra.names) < set(whole.buffer.level) and len(whole.gallery().axes) >= 10
    assert sys.modules["wandb"].run is None


@pytest.mark.slow
def test_random_levels_are_filtered_and_can_be_mutated():
    env = rlnb.make("kinetix:s")
    unfiltered, filtered = (x.sample_levels(64).arrays for x in (env.replace(filter_steps=0), env))
    solved = np.asarray(solved_by_nothing(env, unfiltered, np.int32(64)))
    assert solved.any() and not solved_by_nothing(env, filtered, np.int32(64)).any()
    assert_equal(take(filtered, slice((~solved).sum())), take(unfiltered, ~solved))
    level, mutate = take(filtered, 0), jax.jit(env.mutate)
    children = [mutate(key, level) for key in jax.random.split(KEY, 20)]
    same = [jax.tree.all(jax.tree.map(np.array_equal, level, child)) for child in children]
    assert jax.eval_shape(lambda: children[0]) == env.level_shapes() and sum(same) < 10


@pytest.mark.slow
def test_the_papers_preset_runs_when_scaled_down(tmp_path):
    sizes = {"num_envs": 8, "rollout_steps": 256, "epochs": 1, "minibatches": 1, "steps": 4096}
    sfl = {"num_levels": 8, "buffer_size": 8, "score_steps": 256, "refresh_every": 1}
    named = rlnb.load_levels("kinetix:all")[[0, 10, 34]]
    tests = {"eval_levels": named, "eval_train_levels": 8, "eval_episodes": 1}
    run = rlnb.preset("kinetix-sfl-paper", dir=tmp_path, **sizes, **sfl, **tests)
    run.train(progress=False)
    groups = rlnb.load(tmp_path).metrics.set_index("step").filter(regex="(size/.|train)/success")
    assert groups.dropna().index.tolist() == [0, 4096] and groups.shape[1] == 4
    assert not run.curriculum.needs_pool(run.env)
    fresh = run.env.sample_levels(8).arrays
    assert not solved_by_nothing(rlnb.make("kinetix:s"), fresh, np.int32(64)).any()
    assert len(np.unique(np.asarray(fresh.scene.polygon.position), axis=0)) == 8
