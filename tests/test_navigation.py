"""The lidar robot: against the jaxmarl package, and in files, wrappers and the editor."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlnb
from rlnb.utils.trees import take

KEY = jax.random.key(0)
SAMPLE_GAP = 6 / 119  # Between the points that jaxmarl tests along a beam.


def their_robot(**options):
    """JaxNav with the settings of the SFL paper."""
    jaxnav = pytest.importorskip("jaxmarl.environments.jaxnav")
    room = {"map_size": (11, 11), "fill": 0.6, "sample_test_case_type": "grid"}
    room |= options.pop("map_params", {})
    return jaxnav.JaxNav(num_agents=1, goal_radius=0.3, map_params=room, **options)


def their_start(theirs, level):
    """Their first observation and state. They count (x, y) from the corner of the outer wall."""
    from jaxmarl.environments.jaxnav.jaxnav_env import EnvInstance

    start, goal = (cell[None, ::-1] + 1.5 for cell in (level.agent, level.goal))
    walls = jnp.pad(level.walls, 1, constant_values=True).astype(jnp.int32)
    heading = (level.heading[None] + np.pi) % (2 * np.pi) - np.pi
    obs, state = theirs.set_env_instance(EnvInstance(start, heading, goal, walls, 0.5))
    return obs["agent_0"], state


def their_step(theirs, state, action):
    obs, state, reward, _, info = theirs.step_env(KEY, state, {"agent_0": action})
    endings = {name: info[name][0].astype(bool) for name in ("GoalR", "MapC", "TimeO")}
    return state, {"obs": obs["agent_0"], "reward": reward["agent_0"]} | endings


@pytest.mark.integration
def test_episodes_match_jaxmarl_step_for_step():
    ticks, count, rng = 90, 24, np.random.default_rng(0)
    ours, theirs = rlnb.make("Navigation", max_ticks=ticks), their_robot(max_steps=ticks)
    levels = ours.sample_levels(count, seed=1).arrays
    noise = np.float32(rng.uniform(-0.9, 0.9, (count, ticks // 10, 2))).repeat(10, 1)

    @jax.jit
    def play(level, noise):
        def advance(carry, noise):
            state, obs, their_state = carry
            bearing = obs[-2]  # It heads for the goal, erratically and beyond the action's bounds.
            action = jnp.array([0.9 - 3 * jnp.abs(bearing), 8 * bearing]) + noise
            state, step = ours.step(KEY, state, action)
            their_state, their = their_step(theirs, their_state, action)
            return (state, step.obs, their_state), (step, their)

        (state, obs), (first, their_state) = ours.reset(KEY, level), their_start(theirs, level)
        return obs, first, *jax.lax.scan(advance, (state, obs, their_state), noise)[1]

    endings, excess, penalties = set(), [], []
    for row in range(count):
        obs, their_obs, steps, their = jax.device_get(play(take(levels, row), noise[row]))
        steps, their = take(
            (steps, their), slice((steps.terminated | steps.truncated).argmax() + 1)
        )
        assert np.array_equal(steps.success, their["GoalR"])
        assert np.array_equal(steps.info["crashed"], their["MapC"])
        assert np.array_equal(steps.terminated, their["GoalR"] | their["MapC"])
        assert np.array_equal(steps.truncated & ~steps.terminated, their["TimeO"])
        endings |= {name for name in ("GoalR", "MapC", "TimeO") if their[name][-1]}
        gaps = np.vstack([their_obs - obs, their["obs"] - steps.obs])
        np.testing.assert_allclose(gaps[:, 200:], 0, atol=1e-4)
        excess.append(6 * gaps[:, :200].ravel())
        penalties.append(their["reward"] - steps.reward)
    assert len(endings) == 3
    # Their samples can straddle a wall's corner. Otherwise they overshoot by less than one gap.
    excess, penalties = np.concatenate(excess), np.concatenate(penalties)
    assert np.mean((excess > -1e-3) & (excess < SAMPLE_GAP + 1e-3)) > 0.99
    assert np.quantile(excess, 1e-4) > -1e-3
    # So on rare ticks they miss that a corner is near.
    missed = np.abs(penalties - 0.1) < 1e-4
    assert missed.mean() < 0.02 and np.abs(penalties[~missed]).max() < 1e-4


@pytest.mark.integration
def test_discrete_actions_are_those_of_jaxmarl():
    from rlnb.envs.navigation.robot import MOVES

    theirs = pytest.importorskip("jaxmarl.environments.jaxnav.jaxnav_env")
    assert np.array_equal(MOVES, theirs.DISCRETE_ACTS)


@pytest.mark.slow
@pytest.mark.parametrize("solvable", [False, True])
def test_random_levels_are_as_hard_as_those_of_jaxmarl(solvable):
    from scipy.stats import ks_2samp

    from rlnb.envs.grids.geometry import distances

    @jax.jit
    @jax.vmap
    def measure(walls, start, goal):
        return walls.sum(), distances(walls, start)[*goal], jnp.abs(start - goal).sum()

    theirs = their_robot(map_params={"valid_path_check": solvable})
    walls, cases = jax.vmap(theirs.map_obj.grid_sample_test_case)(jax.random.split(KEY, 4000))
    start, goal = (jnp.int32(cases[:, 0, which, 1::-1] - 1.5) for which in (0, 1))
    ours = rlnb.make("Navigation", solvable=solvable).sample_levels(4000).arrays
    found = measure(ours.walls, ours.agent, ours.goal)
    for one, other in zip(found, measure(walls[:, 1:-1, 1:-1] > 0, start, goal), strict=True):
        assert ks_2samp(one, other).pvalue > 0.01


@pytest.mark.slow
def test_the_shipped_agent_drives_in_jaxmarl():
    agent, theirs, count = rlnb.pretrained("navigation-sfl"), their_robot(act_type="Discrete"), 50
    env = agent.env
    seen = np.r_[np.arange(env.beams) * 200 // env.beams, 200:205]
    levels = env.replace(solvable=True).sample_levels(count, seed=1).arrays
    obs, state = jax.vmap(lambda level: their_start(theirs, level))(levels)
    advance = jax.jit(jax.vmap(lambda state, action: their_step(theirs, state, action)))
    memory = None
    for _ in range(env.max_steps):
        action, memory = agent.policy.act(np.asarray(obs)[:, seen], memory)
        for _ in range(env.repeat):
            state, step = advance(state, action)
        obs = step["obs"]
    assert state.goal_reached.mean() >= 0.9


@pytest.mark.integration
def test_the_contract_holds():
    rlnb.check_env(rlnb.make("Navigation", beams=8, discrete=True, repeat=3, max_ticks=50))


def test_a_held_action_is_that_many_ticks_and_keeps_the_time_limit():
    single = rlnb.make("Navigation", beams=4, max_ticks=7)
    held, action = single.replace(repeat=4), np.float32([0.2, -0.5])
    level = single.sample_levels(1).level(0)

    def play(env):
        def advance(state, _):
            return env.step(KEY, state, action)

        return jax.lax.scan(advance, env.reset(KEY, level)[0], length=env.longest_episode())[1]

    ticks, steps = jax.device_get(jax.jit(lambda: (play(single), play(held)))())
    assert steps.truncated.tolist() == [False, True] and ticks.truncated.argmax() == 6
    np.testing.assert_allclose(steps.obs, ticks.obs[[3, 6]], atol=1e-6)
    np.testing.assert_allclose(steps.reward, np.add.reduceat(ticks.reward, [0, 4]), atol=1e-6)


def test_levels_of_several_sizes_survive_files_and_mutation(tmp_path):
    env = rlnb.make("Navigation", beams=4, max_ticks=7)
    (path := tmp_path / "mine.txt").write_text("env: navigation\nname: hall\nturn: 10\n>..G")
    levels = env.sample_levels(1) + rlnb.load_levels(path)
    for name in ("all.txt", "all.safetensors"):
        again = rlnb.load_levels(levels.save(tmp_path / name), env)
        assert again.names == ("0", "hall")
        assert jax.tree.all(jax.tree.map(np.array_equal, again.arrays, levels.arrays))
    hall, mutate = levels.level("hall"), jax.jit(jax.vmap(env.mutate, (0, None)))
    children = jax.device_get(mutate(jax.random.split(KEY, 50), hall))
    assert (children.turn == 10).all() and children.walls[:, 1:].all()
    assert 0 < children.walls[:, 0, 1].mean() < 1
    with pytest.raises(ValueError, match="cannot play"):
        env.accept_levels(rlnb.load_levels("test-mazes"))
    with pytest.raises(ValueError, match="cannot play"):
        rlnb.load_levels(path, rlnb.make("Maze"))


@pytest.mark.integration
def test_the_editor_draws_the_robots_paths_and_saves_its_level(tmp_path):
    from rlnb.views.widgets.editor import Editor
    from rlnb.views.widgets.selection import Selection

    env = rlnb.make("Navigation", beams=4, discrete=True, repeat=5, max_ticks=40)
    policy = rlnb.Policy.from_function(env.spaces, lambda key, obs: 12)  # Straight ahead.
    (path := tmp_path / "mine.txt").write_text("env: Navigation\nturn: 2\n>..G\n....")
    editor = Editor(Selection(env, policy, rlnb.load_levels(path)))
    assert editor.board.poses[0] == pytest.approx([0, 0, 2])  # Its row, column and heading.
    assert editor.trial.success == 1 and editor.trial.rows == [">..G", "...."]
    assert np.allclose(editor.trial.paths[0][-1], [0.096, 2.748], atol=1e-3)
    editor.stroke([(0, 2)])
    assert editor.trial.success == 0 and editor.trial.solvable and editor.figure.axes
    assert editor.trial.facts()["failed (crashed)"] == "100% (32 of 32)" and editor.board.ends[0][2]
    saved = rlnb.load_levels(editor.save(path)).level("mine")
    assert saved.walls[0, 2] and saved.turn == 2


def test_solvable_levels_are_as_crowded_as_any_even_behind_a_wrapper():
    """Rejection would leave fewer walls, and so an easier test than the paper's."""
    env = rlnb.wrappers.TimeLimit(rlnb.make("Navigation"), 10)
    assert abs(env.sample_levels(1000, solvable=True).arrays.walls.sum() / 1000 - 23.5) < 1.5
