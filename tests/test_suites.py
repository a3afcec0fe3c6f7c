"""Each suite's adapter, step by step against the real package, and through a run's whole life."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlnb

pytestmark = pytest.mark.integration
KEY = jax.random.key(0)


def side_by_side(env, start, step, steps, rows=8, act=None):
    """Our first episodes and the package's, with the same keys and actions.

    `start(level, key)` and `step(key, state, action)` give the package's state and what it says.
    Returns a mask [rows, steps] of the steps within those episodes, our steps and theirs.
    """

    def random(key, state, obs):
        if env.spaces.masked:
            mask = obs["action_mask"] if env.spaces.observes_mask else env.action_masks(state)
            return jax.random.categorical(key, jnp.where(mask, 0, -1e9))
        return jax.random.randint(key, (), 0, env.action_space.n)

    def episode(key):
        def advance(carry, key):
            state, obs, theirs = carry
            action = (act or random)(jax.random.fold_in(key, 1), state, obs)
            (state, ours), (theirs, said) = env.step(key, state, action), step(key, theirs, action)
            return (state, ours.obs, theirs), (ours, said)

        level = env.sample_level(key)
        first = *env.reset(key, level), start(level, key)
        return jax.lax.scan(advance, first, jax.random.split(key, steps))[1]

    ours, theirs = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(KEY, rows)))
    ended = ours.terminated | ours.truncated
    return (ended.cumsum(1) - ended) == 0, ours, theirs


def seed_of(level):
    return jax.random.wrap_key_data(level)


def assert_same(live, *pairs):
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours[live], theirs[live], atol=1e-6, equal_nan=True)


def assert_both_endings(live, ours, limit):
    """Some episodes terminate, and the others are truncated at the limit and no sooner."""
    assert ours.terminated[live].any() and (ours.truncated & ~ours.terminated)[live].any()
    assert set(np.nonzero(ours.truncated & live)[1]) == {limit - 1}


@pytest.mark.parametrize("name", ["Classic", pytest.param("Full", marks=pytest.mark.slow)])
def test_craftax_steps(name):
    from craftax.craftax_env import make_craftax_env_from_params

    game = make_craftax_env_from_params(name == "Classic", True, auto_reset=False)
    params = game.default_params.replace(max_timesteps=(limit := 170))

    def step(key, state, action):
        obs, state, reward, done, info = game.step(key, state, action, params)
        return state, (obs, reward, done, info, state.player_health)

    env = rlnb.make(f"craftax:{name}", max_timesteps=limit)
    live, ours, (obs, reward, done, info, health) = side_by_side(
        env, lambda level, key: game.reset(seed_of(level), params)[1], step, limit, rows=16
    )
    last = live & done
    assert_same(live, (ours.obs, obs), (ours.reward, reward))
    assert_same(live, (ours.terminated | ours.truncated, done), (ours.terminated, health <= 0))
    assert_same(last, *[(100 * ours.info[x], info[f"Achievements/{x}"]) for x in env.outcomes[1:]])
    assert_both_endings(live, ours, limit)
    assert ours.info["achievements"][last].mean() > 0


def test_craftax_features_name_the_block_that_the_agent_faces():
    from craftax.craftax_classic.constants import DIRECTIONS

    from rlnb.envs.suites.craftax import CraftaxFeatures

    env, rng = rlnb.make("craftax:Classic"), np.random.default_rng(0)
    state, blocks = jax.jit(env.start)(KEY)[0], rng.integers(2, 17, (64, 64))
    for direction in range(1, 5):
        obs = env.inner.env.get_obs(state.replace(map=blocks, player_direction=direction))
        ahead = CraftaxFeatures().apply({}, obs[None])[0, 8 * 21 : 9 * 21]
        assert ahead.argmax() == blocks[tuple(state.player_position + DIRECTIONS[direction])]


def test_xland_steps():
    import xminigrid
    from xminigrid.types import RuleSet

    game, params = xminigrid.make("XLand-MiniGrid-R1-9x9", max_steps=120)

    def start(level, key):
        ruleset = RuleSet(level.goal, level.rules, level.init_tiles)
        return game.reset(params.replace(ruleset=ruleset), key)

    def step(key, timestep, action):
        after = game.step(params, timestep, action)
        kind, rules = after.state.goal_encoding[0], after.state.rule_encoding[:, 0]
        return after, (after.observation, after.reward, after.last(), after.discount, kind, rules)

    env = rlnb.make("xland:R1-9x9", max_steps=120, depth=1)
    live, ours, (obs, reward, last, discount, kind, rules) = side_by_side(
        env, start, step, 120, 2048
    )
    assert_same(live, (ours.obs["view"], obs), (ours.reward, reward))
    assert_same(live, (ours.terminated | ours.truncated, last), (ours.terminated, discount == 0))
    assert_same(live, (ours.success, reward > 0))
    assert_both_endings(live, ours, 120)
    # Even at random, the package reaches each kind of our goals, and through each kind of rule.
    won = live & ours.success
    assert set(kind[won]) == {1, 3, 4} and set(rules[won].ravel()) == {0, 1, 2, 3}


def test_xland_benchmarks_are_levels_and_are_never_downloaded(tmp_path, monkeypatch):
    from xminigrid import benchmarks

    monkeypatch.setattr(benchmarks, "DATA_PATH", str(tmp_path))
    env = rlnb.make("xland:R1-9x9", depth=1, distractors=0)
    with pytest.raises(FileNotFoundError, match=r"load_benchmark\('trivial-21k'\)"):
        rlnb.load_levels("xland:trivial-21k", env)
    deep = jax.device_get(env.replace(depth=3).sample_levels(5).arrays)
    table = {"goals": deep.goal, "rules": deep.rules, "init_tiles": deep.init_tiles}
    benchmarks.save_bz2_pickle(table | {"num_rules": np.zeros(5)}, tmp_path / "trivial_21k")
    both = env.sample_levels(2) + rlnb.load_levels("xland:trivial-21k", env)
    assert np.array_equal(both.arrays.rules[2:], deep.rules) and not both.arrays.rules[:2, 1:].any()


@pytest.mark.parametrize("name", ["minatar-breakout", "minatar-freeway", "2048"])
def test_pgx_steps(name):
    import pgx

    game, env, timed = pgx.make(name), rlnb.make(f"pgx:{name}"), name == "minatar-freeway"

    def step(key, state, action):
        now, later = jax.random.split(state[1])  # The level's seed decides all chance.
        after = game.step(state[0], action, now)
        return (after, later), (after.observation, after.rewards[0], after.terminated)

    def start(level, key):
        now, later = jax.random.split(seed_of(level))
        return game.init(now), later

    live, ours, (obs, reward, over) = side_by_side(env, start, step, 2501 if timed else 300, rows=2)
    assert_same(live, (ours.obs, obs), (ours.reward, reward))
    assert_same(live, (ours.truncated, over & timed), (ours.terminated, over & (not timed)))
    assert over[live].sum() == 2 and reward[live].min() == 0  # An illegal move would pay -1.
    assert env.longest_episode() == (live[0].sum() if timed else None)


def test_a_pgx_level_is_one_game_and_levels_differ():
    env = rlnb.make("pgx:minatar-asterix")
    still = rlnb.Policy.from_function(env.spaces, lambda key, obs: 0)
    lengths = rlnb.evaluate(env, still, env.sample_levels(8), episodes=2).groupby("level")
    assert lengths.episode_length.nunique().max() == 1 < lengths.episode_length.first().nunique()


def jumanji_pair(name, steps, rows, translate=lambda action: action, **keywords):
    env = rlnb.make(f"jumanji:{name}", **keywords)
    game = sys.modules["jumanji"].make(name, **keywords)

    def step(key, state, action):
        state, timestep = game.step(state, translate(action))
        return state, (timestep.observation, timestep.reward, timestep.last())

    return side_by_side(env, lambda level, key: game.reset(seed_of(level))[0], step, steps, rows)


def test_jumanji_steps():
    live, ours, (obs, reward, last) = jumanji_pair("Maze-v0", 5, 512, time_limit=5)
    assert_same(live, (ours.obs["walls"], obs.walls), (ours.obs["action_mask"], obs.action_mask))
    assert_same(live, (ours.obs["agent_position.row"], obs.agent_position.row))
    assert_same(live, (ours.reward, reward), (ours.terminated | ours.truncated, last))
    assert_same(live, (ours.terminated, reward > 0))
    assert_both_endings(live, ours, 5)
    assert (ours.terminated & ours.truncated)[live].any()  # The goal, on the last allowed step.


def test_jumanji_masks_over_combinations():
    cell = lambda action: jnp.stack(jnp.divmod(action, 10))  # noqa: E731
    live, ours, (obs, reward, last) = jumanji_pair("Minesweeper-v0", 20, 8, cell)
    assert_same(
        live, (ours.obs["board"], obs.board), (ours.reward, reward), (ours.terminated, last)
    )
    assert_same(live, (ours.obs["action_mask"], obs.action_mask.reshape(8, 20, 100)))


def test_playground_steps():
    env = rlnb.make("playground:CartpoleBalance", episode_length=6)
    task = sys.modules["mujoco_playground"].registry.load(
        "CartpoleBalance", config_overrides={"impl": "jax"}
    )

    def act(key, state, obs):  # This task terminates only when its physics breaks down.
        push = jax.random.uniform(key, (1,), minval=-1)
        return jnp.where(push > 0.8, jnp.nan, push)

    def step(key, state, action):
        return (after := task.step(state, action)), (after.obs, after.reward, after.done)

    live, ours, (obs, reward, done) = side_by_side(
        env, lambda level, key: task.reset(seed_of(level)), step, 6, act=act
    )
    assert_same(live, (ours.obs, obs), (ours.reward, reward), (ours.terminated, done))
    assert_both_endings(live, ours, 6)


@pytest.mark.parametrize(
    ("name", "keywords", "error", "message"),
    [
        ("craftax:classic", {}, ValueError, "Did you mean 'Classic'"),
        ("craftax:Classic", {"max_timestep": 3}, ValueError, "Did you mean 'max_timesteps'"),
        ("xland:R1-9x9", {"max_step": 3}, ValueError, "Did you mean 'max_steps'"),
        ("pgx:tic_tac_toe", {}, ValueError, "2 players"),
        ("jumanji:Sokoban-v0", {}, ValueError, "Pass generator="),
        ("jumanji:LevelBasedForaging-v0", {}, ValueError, "a reward for each agent"),
        ("playground:CartpoleBalance", {"episode_len": 3}, ValueError, "'episode_length'"),
    ],
)
def test_refusals(name, keywords, error, message):
    with pytest.raises(error, match=message):
        rlnb.make(name, **keywords)


def test_a_robot_is_never_downloaded(tmp_path, monkeypatch):
    rlnb.make("playground:CartpoleBalance")
    monkeypatch.setattr("mujoco_playground.__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(FileNotFoundError, match="Run this once"):
        rlnb.make("playground:Go1JoystickFlatTerrain")


def slowly(name, **keywords):
    return pytest.param(name, keywords, marks=pytest.mark.slow, id=name)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        pytest.param("pgx:minatar-breakout", {}, id="pgx"),
        pytest.param("jumanji:Snake-v1", {"time_limit": 6}, id="jumanji"),
        slowly("xland:R1-9x9", max_steps=6),
        slowly("craftax:Classic", max_timesteps=6),
        slowly("craftax:Classic-Pixels", max_timesteps=6),
        slowly("playground:CartpoleBalance", episode_length=6),
    ],
)
def test_it_trains_evaluates_films_saves_loads_and_sweeps(name, keywords, tmp_path):
    env = rlnb.make(name, **keywords)
    learner = rlnb.PPO(num_envs=2, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
    run = rlnb.Run(env, learner, steps=64, dir=tmp_path / "run").train(32, progress=False)
    opened = rlnb.load(tmp_path / "run")
    levels = rlnb.load_levels(env.sample_levels(2).save(tmp_path / "levels.safetensors"), env)
    assert opened.env == env and len(run.episodes) > 0
    assert run.evaluate(levels, episodes=1).equals(opened.evaluate(levels, episodes=1))
    (episode,) = run.rollout(levels[:1], episodes=1, max_steps=2)
    for image in (
        env.render_level(levels.level(0)),
        env.render(jax.tree.map(lambda x: x[1], episode.states)),
    ):
        assert image.dtype == np.uint8 and image.shape[2] == 3 and image.std() > 0
    run.video(levels[:1], max_steps=2).save(tmp_path / "film.gif")
    assert (tmp_path / "film.gif").read_bytes().startswith(b"GIF")
    swept = rlnb.sweep(env, learner, steps=32, seeds=[0, 1], progress=False)
    assert len(swept.runs) == 2
