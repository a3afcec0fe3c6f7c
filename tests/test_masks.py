"""Action masks and outcomes, from the environment to the learner and back to the user."""

from functools import partial
from importlib import import_module

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import ROOT, assert_same_run
from test_saves import GONE, edit, newest

import rlnb
from rlnb.core.learner import Percept
from rlnb.core.spaces import Spaces
from rlnb.experience.scoring import count_wins

integration, slow = pytest.mark.integration, pytest.mark.slow
LEGAL = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0]], np.int8)
REWARD = np.float32([[0.0, 0.5, 9.0], [9.0, 1.0, 0.0], [0, 0, 0]])
SIZE = {"num_envs": 4, "rollout_steps": 8, "hidden": (16,), "gamma": 0.5}
PPO = rlnb.PPO(**SIZE, epochs=1, minibatches=1, layer_norm=False)
DQN = rlnb.DQN(
    **SIZE, layer_norm=False, learning_starts=128, buffer_size=512, minibatch_size=32, lr=0.01
)
PQN = rlnb.PQN(**SIZE, epochs=2, minibatches=1, lr=0.01, normalize_reward=False)


class Rooms(rlnb.Env):
    """Two steps through two rooms, in each of which the action that pays most is illegal."""

    observation_space, action_space = gym.Discrete(3), gym.Discrete(3)

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return (level, level), level

    def step(self, key, state, action):
        room, illegal = state[0], state[1] + 1 - jnp.asarray(LEGAL)[state[0], action]
        reward, end = jnp.asarray(REWARD)[room, action], room == 1
        info = {"illegal": illegal, "room": room}
        return (room + 1, illegal), rlnb.Step(
            room + 1, reward, end, success=illegal == 0, info=info
        )

    def action_masks(self, state):
        return jnp.asarray(LEGAL)[state[0]]


class Seen(rlnb.wrappers.Wrapper):
    """The mask in a Dict observation, as floats, which a normaliser would rescale."""

    observation_space = gym.Dict(room=gym.Discrete(3), action_mask=gym.Box(0, 1, (3,)))

    def has(self, method):
        return method != "action_masks" and super().has(method)

    def reset(self, key, level):
        state, room = self.env.reset(key, level)
        return state, {"room": room, "action_mask": jnp.float32(LEGAL)[room]}

    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        obs = {"room": step.obs, "action_mask": jnp.float32(LEGAL)[step.obs]}
        return state, step.replace(obs=obs)


class GymRooms(gymnasium.Env):
    """`Rooms`, by any convention. It reuses one array for its masks."""

    action_space = gym.Discrete(3)

    def __init__(self, by="info", legal=LEGAL):
        self.by, self.legal, self.mask = by, legal, legal[0].copy()
        self.observation_space = Seen.observation_space if by == "obs" else gym.Discrete(3)
        if by == "method":
            self.action_masks = lambda: self.mask

    def observe(self):
        self.mask[:] = self.legal[self.room]
        obs = {"room": self.room, "action_mask": self.mask} if self.by == "obs" else self.room
        gives = self.by == "info" or (self.by == "step" and self.room)
        return obs, {"action_mask": self.mask} if gives else {}

    def reset(self, *, seed=None, options=None):
        self.room = self.illegal = 0
        return self.observe()

    def step(self, action):
        reward, self.illegal = REWARD[self.room, action], self.illegal + 1 - self.mask[action]
        self.room += 1
        obs, info = self.observe()
        last = {"illegal": self.illegal, "is_success": not self.illegal} if self.room == 2 else {}
        return obs, reward, self.room == 2, False, info | last


def trained(env, learner, steps=256, **options):
    run = rlnb.Run(env, learner, steps=steps, outcomes=("illegal",), **options)
    return run.train(progress=False)


def assert_never_illegal(run):
    assert len(run.episodes) == run.step // 2 and (run.episodes.illegal == 0).all()
    assert (run.metrics.illegal == 0).all() and np.isfinite(run.metrics.loss.iloc[-1])
    played = run.evaluate(episodes=16)
    assert (played.illegal == 0).all() and played.episode_return.max() <= 1.5


@pytest.fixture(scope="module")
def run():
    return trained(Rooms(), PPO)


def test_ppo_keeps_to_the_mask_and_has_the_entropy_of_the_legal_actions(run):
    assert_never_illegal(run)
    assert run.metrics.entropy[0] == pytest.approx(np.log(2), abs=1e-3)
    assert abs(run.metrics.kl[0]) < 1e-6  # The update sees the policy that acted.


class Even(nn.Module):
    @nn.compact
    def __call__(self, obs, memory, start):
        import distrax

        zeros = nn.Dense(3, kernel_init=nn.initializers.zeros)(jnp.ones((*start.shape, 1)))
        return rlnb.Heads(distrax.Categorical(zeros), zeros[..., 0]), memory


@pytest.mark.parametrize(
    "learner", [rlnb.PPO(num_envs=4, network=Even()), DQN.replace(eval_epsilon=0.5), PQN]
)
def test_a_distribution_gives_illegal_actions_no_chance(learner):
    policy = rlnb.Run(Rooms(), learner, steps=1000).policy
    assert np.allclose(policy.distribution([0, 0, 0], mask=np.eye(3)).probs, np.eye(3))


def test_act_takes_a_mask(run):
    obs, key, only = np.zeros(300, int), jax.random.key(0), np.eye(3)[np.arange(300) % 3]
    assert set(run.policy.act(obs, key=key, mask=np.ones((300, 3)))[0].tolist()) == {0, 1, 2}
    assert run.policy.act(obs, key=key, mask=only)[0].tolist() == [0, 1, 2] * 100
    for mask, message in [
        ([1, 1, 0], "a batch of masks"),
        ([[1, 1]], "needs 3 flags"),
        (LEGAL[:2], "1 observations, but 2 masks"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.policy.act([0], mask=mask)
    with pytest.raises(ValueError, match="cannot take mask="):
        run.policy.replace(learner=PPO.replace(mask_actions=False)).act([0], mask=LEGAL[:1])


@pytest.mark.parametrize("by", ["info", "method", pytest.param("obs", marks=slow)])
def test_each_convention_of_gymnasium(by):
    run = trained(partial(GymRooms, by), PPO)
    assert_never_illegal(run)
    (episode,) = run.rollout()
    assert episode.mask.tolist() == LEGAL[:2].astype(bool).tolist()
    assert episode.outcomes == {"illegal": 0} and np.isnan(
        run.rollout(max_steps=1)[0].outcomes["illegal"]
    )


@integration
def test_workers_send_masks_and_outcomes(tmp_path):
    runs = [trained(partial(GymRooms, "method"), PPO, workers=n) for n in (0, 1)]
    assert_never_illegal(runs[1])
    assert_same_run(*runs, tmp_path)


@integration
def test_without_masks_the_outcome_counts_the_illegal_actions():
    run = trained(GymRooms, PPO.replace(mask_actions=False), eval_every=256)
    for table in run.episodes, run.evaluate(episodes=16):
        assert table.illegal.any() and (table.illegal == table.episode_return // 9).all()
    assert run.metrics.illegal.mean() == pytest.approx(run.episodes.illegal.mean())
    assert 0 < run.metrics["eval/random/illegal"].iloc[-1] < 2 and run.rollout()[0].mask is None


@slow
def test_scoring_and_rollouts_keep_to_the_mask(run):
    for env in Rooms(), rlnb.Run(GymRooms, PPO, steps=1).env:
        counts = count_wins(env, run.policy, jax.random.key(0), np.zeros(4, np.int32), 20)
        assert counts.wins.tolist() == counts.episodes.tolist() == [10] * 4
    for episode in run.rollout(episodes=4):
        assert episode.mask.tolist() == LEGAL[:2].astype(bool).tolist()
        assert episode.outcomes == {"illegal": 0}
    assert rlnb.to_gymnasium(Rooms()).reset()[1]["action_mask"].tolist() == [1, 1, 0]


@slow
@pytest.mark.parametrize(
    ("env", "learner"),
    [
        (Rooms(), rlnb.VPG(**SIZE)),
        (Rooms(), rlnb.A2C(**SIZE, rnn="lstm")),
        (Seen(Rooms()), PPO.replace(rnn="gru", normalize_obs=True)),
        (Rooms(), PQN.replace(rnn="gru")),
        (partial(GymRooms, "obs"), DQN.replace(buffer_on="host", eval_epsilon=0.5, n_step=2)),
        (GymRooms, rlnb.OWL(DQN, heads=2, bayesian=rlnb.BayesianLayers(samples=32))),
    ],
)
def test_every_discrete_learner_keeps_to_the_mask(env, learner):
    assert_never_illegal(trained(env, learner))


@pytest.mark.parametrize(
    "learner",
    [
        DQN,
        pytest.param(PQN, marks=integration),
        pytest.param(DQN.replace(double=False), marks=slow),
    ],
)
def test_q_targets_leave_out_illegal_actions_at_a_time_limit_too(learner):
    """Cut off after room 0, the agent never acts in room 1. Its values there are set by hand."""
    spaces, ones = Rooms().spaces, np.ones((8, 4), bool)
    state = jax.jit(partial(learner.init, spaces=spaces))(jax.random.key(0))
    q, zero = np.float32([9, 1, 4]), np.zeros((8, 4), np.int32)

    def constant(path, x):
        name = jax.tree_util.keystr(path)
        output = "bias" in name and x.shape in ((3,), (4,))
        return np.r_[q.mean(), q][-len(x) :] if output else np.zeros_like(x)

    params = jax.tree.map_with_path(constant, state.params)
    state = state.replace(params=params, **({"target": params["critic"]} if learner != PQN else {}))
    mask, next_mask = (np.broadcast_to(x > 0, (8, 4, 3)) for x in LEGAL[:2])
    percept = Percept(zero[0] + 1, ones[0], np.float32(zero[0]), zero[0], next_mask[0])
    assert jax.jit(learner.value)(state, percept, None) == pytest.approx([4] * 4)
    steps = rlnb.Transition(zero, zero, np.float32(ones), ~ones, ones, ones, zero, zero + 1)
    steps = steps.replace(mask=mask, next_mask=next_mask)

    @jax.jit
    def td_error(state, steps):
        if learner != PQN:
            state = state.replace(replay=state.replay.add(steps))
            return learner.replay_loss(state, jax.random.key(0))[1]["td_error"]
        extras = learner.act(state, jax.random.key(0), percept, None, "explore").extras
        steps = steps.replace(extras=extras.replace(value=jnp.tile(extras.value, (8, 1))))
        update = learner.replace(lr=0).update(
            state, jax.random.key(0), rlnb.Rollout(steps, None), 0.0
        )
        return update.metrics["td_error"]

    assert td_error(state, steps) == pytest.approx(9 - (1 + 0.5 * 4), abs=1e-4)


@slow
@pytest.mark.parametrize("learner", [DQN, PQN])
def test_q_learning_finds_the_values_of_legal_play_and_resumes_exactly(learner, tmp_path):
    env = rlnb.wrappers.TimeLimit(Rooms(), 2)
    run = trained(env, learner, steps=4096)
    assert (run.episodes.illegal == 0).all()
    q = np.asarray(run.policy.q_values(np.arange(2)))
    assert q[LEGAL[:2] > 0] == pytest.approx([0.5, 1, 1, 0], abs=0.05)
    rlnb.Run(env, learner, steps=4096, outcomes=["illegal"], dir=tmp_path / "run").train(
        512, progress=False
    )
    assert_same_run(run, rlnb.load(tmp_path / "run", env=env).train(progress=False), tmp_path)


class Stuck(Rooms):
    def action_masks(self, state):
        return super().action_masks(state) * (state[0] > 0)


class Careless(rlnb.PPO):
    def act(self, state, key, percept, memory, mode):
        return super().act(state, key, percept.replace(mask=None), memory, mode)


def test_on_gymnasium_an_empty_or_ignored_mask_is_an_error():
    with pytest.raises(ValueError, match="no legal action"):
        trained(partial(GymRooms, legal=LEGAL[[2, 2, 2]]), PPO)
    with pytest.raises(ValueError, match="the mask forbids"):
        trained(GymRooms, Careless(**PPO.options()))


@slow
def test_in_compiled_code_an_empty_or_ignored_mask_is_an_error(run):
    env, policy = Stuck(), run.policy
    for call in (
        lambda: trained(env, PPO),
        lambda: trained(env, DQN),
        lambda: rlnb.evaluate(env, policy),
        lambda: run.rollout(env=env),
        lambda: count_wins(env, policy, jax.random.key(0), np.zeros(4, np.int32), 20),
    ):
        with pytest.raises(ValueError, match="no legal action"):
            call()
    with pytest.raises(ValueError, match="the mask forbids"):
        trained(Rooms(), Careless(**PPO.options()))


def test_a_mask_or_an_outcome_that_cannot_be_used_is_reported(run):
    with pytest.raises(ValueError, match="of step but not of reset"):
        run.evaluate(env=partial(GymRooms, "step"), episodes=16)
    env = rlnb.Run(GymRooms, PPO, steps=1).env
    with pytest.warns(UserWarning, match="Did you mean 'illegal'"):
        table = rlnb.evaluate(env, run.policy, episodes=16, outcomes=["ilegal"])
    assert table.ilegal.isna().all()
    for where, outcomes, message in [
        (Rooms(), ["x"], "lacks"),
        (env, ["step"], "name of a column"),
    ]:
        with pytest.raises(ValueError, match=message):
            rlnb.Run(where, PPO, steps=1, outcomes=outcomes)
    with pytest.raises(TypeError, match="outcomes"):
        rlnb.Run(env, PPO, steps=1, outcomes="illegal")


@integration
def test_each_part_of_a_multi_discrete_action_has_its_mask():
    spaces = Spaces(gym.Discrete(1), gym.MultiDiscrete([2, 3], start=[0, 5]))
    state = jax.jit(partial(PPO.init, spaces=spaces))(jax.random.key(0))
    policy = rlnb.Policy.from_function(spaces, lambda key, obs: 0).replace(learner=PPO, state=state)
    mask = np.tile([0, 1, 1, 0, 1], (200, 1))
    actions, _ = policy.act(np.zeros(200, int), key=jax.random.key(0), mask=mask)
    assert set(map(tuple, actions.tolist())) == {(1, 5), (1, 7)}


class Own(rlnb.DQN):
    pass


@pytest.mark.parametrize(
    "learner",
    [
        pytest.param(PPO, marks=integration),
        *(
            pytest.param(x, marks=slow)
            for x in (
                Own(**{k: x for k, x in DQN.options().items() if k != "mask_actions"}),
                rlnb.OWL(DQN, heads=2),
            )
        ),
    ],
)
def test_a_run_from_before_masks_goes_on_without_them(learner, tmp_path):
    base = getattr(learner, "base", learner).replace(mask_actions=False)
    unmasked = learner.replace(base=base) if hasattr(learner, "base") else base
    masked = base.replace(mask_actions=True)
    masked = learner.replace(base=masked) if hasattr(learner, "base") else masked
    whole, folder = trained(GymRooms, unmasked), tmp_path / "old"
    half = rlnb.Run(GymRooms, unmasked, steps=256, outcomes=("illegal",))
    save = newest(half.train(64, progress=False).save(folder))
    where = "settings.learner.options." + "base.options." * hasattr(learner, "base")
    for field, value in [
        ("format", 4),
        (where + "mask_actions", GONE),
        (where + "layer_norm", GONE),
    ]:
        edit(save, field, value)
    parts = {"learner": learner} if isinstance(learner, Own) else {}
    assert rlnb.load(folder, env=GymRooms, **parts).learner.mask_actions is False
    for until in (128, 256):  # The second time, the folder has been saved by this version.
        run = rlnb.Run(GymRooms, learner, steps=256, outcomes=("illegal",), dir=folder)
        run.train(until, progress=False)
    assert run.episodes.equals(whole.episodes) and run.episodes.illegal.any()
    with pytest.raises(rlnb.CheckpointError, match="mask_actions: saved False, given True"):
        trained(GymRooms, masked, dir=folder)


@slow
@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_taxi_is_solved_with_its_own_mask(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "benchmarks")
    result = import_module("taxi").measure(name, seed=4)
    assert result["return"] >= 7, result
    assert result["illegal_actions"] == 0 and result["actions"] > result["steps"]


def test_a_value_map_shows_legal_actions_alone():
    class OnlyOne(rlnb.wrappers.Wrapper):
        def has(self, method):
            return method == "action_masks" or super().has(method)

        def action_masks(self, state):
            return jnp.arange(self.action_space.n) == 1

    env = OnlyOne(rlnb.make("Empty", size=5, sparse=True))
    found = rlnb.value_map(env, rlnb.Run(env, PQN, steps=1000).policy, env.sample_levels(1))
    assert set(found.table.action) == {1} and "exact" not in found.table
    assert np.allclose(found.table.value, found.table.q1)
