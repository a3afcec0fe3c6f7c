"""Adapters and environments for several agents, against the real packages."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym

import rlnb
from rlnb.analysis.trajectories import rollout
from rlnb.utils.trees import take

KEY = jax.random.key(0)
pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("name", "options"),
    [("MPE_simple_spread_v3", {}), ("SMAX_3m", {}), ("overcooked", {"max_steps": 9})],
)
def test_jaxmarl_episodes_are_the_packages(name, options):
    pytest.importorskip("jaxmarl")
    env = rlnb.make(f"jaxmarl:{name}", **options)
    theirs, rng = env.inner, np.random.default_rng(0)
    rlnb.envs.check.check_shapes(env)
    (state, obs), (their_obs, their_state) = (
        env.reset(KEY, env.sample_level(KEY)),
        theirs.reset(KEY),
    )
    ours, masks, length, done = jax.jit(env.step), env.spaces.masked, 0, False
    while not done:
        assert np.allclose(obs, [their_obs[x] for x in theirs.agents], atol=1e-5)
        legal = env.action_masks(state) if masks else np.ones((env.num_agents, env.action_space.n))
        actions = jnp.array([rng.choice(np.flatnonzero(x)) for x in legal])
        state, step = ours(KEY, state, actions)
        by_name = dict(zip(theirs.agents, actions, strict=True))
        their_obs, their_state, rewards, dones, _ = theirs.step_env(KEY, their_state, by_name)
        obs, done, length = step.obs, dones["__all__"], length + 1
        assert np.allclose(step.reward, [rewards[x] for x in theirs.agents], atol=1e-5)
        assert (step.terminated | step.truncated) == done
    if masks:  # Random units lose.
        assert step.terminated and not step.success and not step.truncated
        assert np.allclose(env.global_state(state), their_obs["world_state"], atol=1e-5)
    else:
        assert step.truncated and not step.terminated and length == env.longest_episode()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hanabi", "take turns"),
        ("MPE_simple_speaker_listener_v4", "same actions"),
        ("MPE_simple_tag_v3", "same observations"),
        ("SMAX_2s3", "SMAX_2s3z"),
    ],
)
def test_jaxmarl_refuses_what_cannot_work(name, message):
    pytest.importorskip("jaxmarl")
    with pytest.raises(ValueError, match=message):
        rlnb.make(f"jaxmarl:{name}")


def test_four_robots_match_jaxnav_step_for_step():
    jaxnav = pytest.importorskip("jaxmarl.environments.jaxnav.jaxnav_env")
    ticks, count, rng = 80, 10, np.random.default_rng(0)
    ours = rlnb.make("Navigation", robots=4, size=3, walls=1, max_ticks=ticks)
    room = {"map_size": (5, 5), "fill": 0.6}
    theirs = jaxnav.JaxNav(num_agents=4, goal_radius=0.3, map_params=room, max_steps=ticks)
    levels = ours.sample_levels(count, seed=1).arrays
    noise = np.float32(rng.uniform(-0.3, 0.3, (count, ticks // 10, 4, 2))).repeat(10, 1)

    noise[0, ..., 0] = -9  # They only turn, and run out of time.

    def rows(by_name):
        return jnp.stack([by_name[x] for x in theirs.agents])

    @jax.jit
    def play(level, noise):
        def advance(carry, noise):
            state, obs, their = carry
            action = jnp.stack([0.9 - 4 * jnp.abs(obs[:, -2]), 8 * obs[:, -2]], 1) + noise
            state, step = ours.step(KEY, state, action)
            by_name = dict(zip(theirs.agents, action, strict=True))
            obs, their, reward, dones, info = theirs.step_env(KEY, their, by_name)
            flags = their.goal_reached, their.move_term, info["AgentC"], dones["__all__"]
            return (state, step.obs, their), (step, rows(obs), rows(reward), *flags)

        start, goal = (cells[:, ::-1] + 1.5 for cells in (level.agent, level.goal))
        walls = jnp.pad(level.walls, 1, constant_values=True).astype(jnp.int32)
        heading = (level.heading + np.pi) % (2 * np.pi) - np.pi
        their = theirs.set_env_instance(jaxnav.EnvInstance(start, heading, goal, walls, 0.5))[1]
        return jax.lax.scan(advance, (*ours.reset(KEY, level), their), noise)[1]

    episodes = [jax.device_get(play(take(levels, row), noise[row])) for row in range(count)]
    episodes = [take(x, slice(x[-1].argmax() + 1)) for x in episodes]
    steps, obs, reward, arrived, crashed, bumped, done = jax.tree.map(
        lambda *x: np.concatenate(x), *episodes
    )
    assert np.array_equal(steps.success, arrived) and np.array_equal(steps.info["crashed"], crashed)
    assert np.array_equal(steps.terminated | steps.truncated, done)
    assert bumped.any() and arrived.any() and steps.terminated.any() and steps.truncated.any()
    np.testing.assert_allclose(steps.obs[..., 200:], obs[..., 200:], atol=1e-4)
    # They sample each beam every 0.05 m, so on rare ticks they miss that a corner is near.
    assert np.mean(6 * np.abs(steps.obs - obs) < 0.052) > 0.99
    assert np.mean(np.abs(steps.reward - reward) < 1e-4) > 0.95
    assert np.abs(steps.reward - reward).max() < 0.1


def test_levels_of_several_robots_as_text(tmp_path):
    env = rlnb.make("Navigation", robots=3)
    levels = env.sample_levels(5)
    again = rlnb.load_levels(levels.save(tmp_path / "three.txt"))
    assert again.env.robots == 3
    assert jax.tree.all(jax.tree.map(np.array_equal, levels.arrays, again.arrays))
    with pytest.raises(ValueError, match="need robots=3"):
        rlnb.make("Navigation").accept_levels(again)
    for second, message in {
        "(0,0) < (0,1)": "its own",
        "(0,2) < (1,0)": "free cells",
        "(0,2) < (0,7)": "free cells",
        "(0,2) (0,0)": "a heading",
    }.items():
        text = f"env: Navigation\nrobot: (0, 0) > (0, 2)\nrobot: {second}\n...\n#.."
        (tmp_path / "bad.txt").write_text(text)
        with pytest.raises(ValueError, match=f"line 3: .*{message}"):
            rlnb.load_levels(tmp_path / "bad.txt")


class Leavers:
    """Agent i sees the steps that it has left, i + 1 at first. The legal action pays 1."""

    possible_agents, metadata = ("a", "b", "c"), {}
    unwrapped = property(lambda self: self)
    render = close = lambda self: None

    def observation_space(self, agent):
        return gym.Box(0, 3, (1,))

    def action_space(self, agent):
        return gym.Discrete(2)

    def _seen(self):
        left = {x: self.possible_agents.index(x) + 1 - self.time for x in self.agents}
        infos = {
            x: {"action_mask": np.arange(2) == n % 2, "success": x == "b", "time": self.time}
            for x, n in left.items()
        }
        return {x: np.float32([n]) for x, n in left.items()}, infos

    def reset(self, seed=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self._seen()

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {x: float(actions[x] == n[0] % 2) for x, n in self._seen()[0].items()}
        self.time += 1
        obs, infos = self._seen()
        over = {x: n[0] == 0 for x, n in obs.items()}
        self.agents = [x for x in self.agents if not over[x]]
        return obs, rewards, over, dict.fromkeys(over, False), infos


def test_pettingzoo_agents_leave_at_different_times():
    learner = rlnb.PPO(num_envs=4, rollout_steps=16, gamma=0.5, lr=1e-2, rnn="gru", rnn_size=4)
    sfl = rlnb.SFL(num_levels=3, buffer_size=2, score_steps=9)
    env = rlnb.from_pettingzoo(Leavers)
    run = rlnb.Run(env, learner, sfl, steps=3000, outcomes=["time"]).train(progress=False)
    columns = ["episode_return", "episode_length", "success", "time"]
    assert np.allclose(run.metrics[columns], [2, 3, 1 / 3, 2])
    assert np.allclose(run.buffer[["success", "learnability", "episodes"]], [1 / 3, 0, 3])
    each = run.evaluate(episodes=3, per_agent=True)[columns]
    assert each.to_numpy().tolist() == [[1, 1, 0, 1], [2, 2, 1, 2], [3, 3, 0, 3]] * 3
    values = run.policy.value(np.float32([[1], [2], [3]]))
    assert np.allclose(values, [1, 1.5, 1.75], atol=0.05)


def test_pettingzoo_episodes_are_the_packages():
    module = pytest.importorskip("mpe2.simple_spread_v4")
    env, theirs = rlnb.from_pettingzoo(module.parallel_env), module.parallel_env()
    policy = rlnb.Policy.from_function(
        env.spaces, lambda key, obs: jax.random.randint(key, (), 0, 5)
    )
    levels = env.sample_levels(3)
    for seed, episode in zip(levels.arrays, rollout(env, policy, levels, frames=True), strict=True):
        obs, steps = theirs.reset(seed=int(seed))[0], episode.steps
        for time, actions in enumerate(steps.action):
            assert np.allclose(steps.obs[time], list(obs.values()))
            obs, rewards, *_ = theirs.step(dict(zip(theirs.agents, actions, strict=True)))
            assert np.allclose(steps.reward[time], list(rewards.values()))
        assert not theirs.agents and steps.truncated[-1].all() and len(episode.states) == 26
        assert np.allclose(steps.next_obs[-1], list(obs.values())) and env.longest_episode() == 25
    in_turns = pytest.importorskip("pettingzoo.utils").turn_based_aec_to_parallel
    for make in module.env, lambda: in_turns(module.env()):
        with pytest.raises(TypeError, match="take turns"):
            rlnb.from_pettingzoo(make)
    with pytest.raises(ValueError, match="same observations"):
        rlnb.from_pettingzoo(pytest.importorskip("mpe2.simple_tag_v4").parallel_env)
