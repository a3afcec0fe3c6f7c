"""Every action is in its space and legal, whichever way it leaves the agent."""

from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym

import rlnb
from rlnb.analysis.attribution import attribute
from rlnb.analysis.decisions import trace
from rlnb.analysis.forks import fork
from rlnb.core.learner import Decision
from rlnb.core.normalizers import Normalizers
from rlnb.core.spaces import Spaces
from rlnb.views.widgets.selection import Selection
from rlnb.views.widgets.what_if import WhatIf

SEEN, NARROW = gym.Box(-9, 9, (1,)), gym.Box(0.1, 0.3, (1,), np.float64)
RAW = np.float32([[-9], [-1], [0], [1], [9]])
SIZE = {"num_envs": 4, "rollout_steps": 8, "hidden": (8,)}


class Aim(rlnb.Env):
    """One step, which costs the squared distance of the action from `best`."""

    observation_space, action_space = SEEN, None

    def __init__(self, space, best=0.0):
        self.action_space, self.best = space, best

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return level, jnp.zeros(1)

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros(1), -jnp.sum((action - self.best) ** 2.0), True)


class Masked(Aim):
    def action_masks(self, state):
        return jnp.array([False, False, True])


class Strict(gymnasium.Env):
    observation_space = SEEN

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space, action.tolist()
        return np.zeros(1, np.float32), 0.0, True, False, {}


def echo(space):
    """The policy whose raw action is its observation."""
    return rlnb.Policy.from_function(Spaces(SEEN, space), lambda key, obs: obs)


def exported(policy, folder):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(policy.export(folder / "agent.onnx"))
    return lambda **inputs: session.run(["action"], inputs)[0]


@pytest.mark.parametrize("space", [NARROW, gym.Box(0, 2**31 - 1, (1,), np.int32)])
def test_bounds_that_float32_cannot_hold_are_kept(space, tmp_path):
    policy = echo(space)
    for actions in (np.asarray(policy.act(RAW)[0]), exported(policy, tmp_path)(obs=RAW)):
        assert all(action in space for action in actions)
        assert np.allclose(actions[[0, -1]], [space.low, space.high], rtol=1e-6)


def test_training_rollouts_and_rules_keep_to_bounds_of_float64(tmp_path):
    run = rlnb.Run(partial(Strict, NARROW), rlnb.A2C(**SIZE), steps=32).train(progress=False)
    assert all(x.steps.action[0] in NARROW for x in run.rollout(episodes=32))
    assert len(rlnb.evaluate(run.env, lambda obs: [0.3], episodes=2)) == 2
    fixed = gym.Box(0.1, 0.1, (1,), np.float64)  # No float32 lies inside it.
    assert len(rlnb.evaluate(partial(Strict, fixed), echo(fixed), episodes=2)) == 2
    assert (exported(echo(fixed), tmp_path)(obs=RAW) == 0.1).all()


@pytest.mark.integration
def test_what_if_can_take_a_bound_of_float64():
    env = Aim(NARROW)
    view = WhatIf(Selection(env, echo(NARROW), env.sample_levels(1)))
    view["action"].value = (0, 0.3)
    (action,) = [*view.futures.values()][-1][0].steps.action
    assert action in NARROW and np.isclose(action, 0.3)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (10, np.inf, np.float32, [10, 10, 11, 12, 20]),
        (10, np.inf, np.int64, [10, 10, 11, 12, 20]),
        (-np.inf, -10, np.float64, [-20, -12, -11, -10, -10]),
        (-5, np.inf, np.float32, [-5, -1, 0, 1, 9]),
    ],
)
def test_raw_actions_around_zero_lie_inside_a_single_bound(low, high, dtype, expected):
    assert echo(gym.Box(low, high, (1,), dtype)).act(RAW)[0].ravel().tolist() == expected


@pytest.mark.integration
def test_an_action_beyond_a_single_bound_is_learnt():
    env = Aim(gym.Box(10, np.inf, (1,)), best=13.0)
    run = rlnb.Run(env, rlnb.A2C(num_envs=32, rollout_steps=4, hidden=(8,), lr=0.05), steps=3e4)
    policy, level = run.train(progress=False).policy, env.sample_levels(1)
    assert abs(policy.act([[0.0]])[0] - 13) < 0.3
    assert abs(policy.distribution([[0.0]]).mode() - 13) < 0.3
    (future,) = fork(env, policy, level, trace(env, policy, level)[0], 0, action=[15], futures=1)
    assert future.steps.action.tolist() == [[15]]


@pytest.mark.parametrize("kind", [rlnb.PPO, rlnb.DQN, rlnb.PQN])
def test_an_agent_trained_with_masks_needs_one(kind):
    policy, obs = rlnb.Run(Masked(gym.Discrete(3)), kind(**SIZE), steps=1e4).policy, RAW[:1]
    calls = [policy.act, policy.distribution, lambda obs: attribute(policy, obs[0], obs)]
    for call in calls + [policy.value] * (kind is not rlnb.PPO):
        with pytest.raises(ValueError, match=r"trained with action masks.*mask="):
            call(obs)
    assert policy.act(obs, mask=[[0, 1, 0]])[0] == 1
    assert policy.act(obs, mask=[[0, 0, 0]])[0] == policy.act(obs, mask=[[1, 1, 1]])[0]
    assert np.isfinite(policy.value(obs, mask=[[0, 0, 0]]))
    if kind is rlnb.PPO:
        assert policy.value(obs) == policy.value(obs, mask=[[0, 1, 0]])


class First(rlnb.Learner):
    init = update = None

    def act(self, state, key, percept, memory, mode):
        legal = jnp.ones((len(percept.start), 3)) if percept.mask is None else percept.mask
        return Decision(legal.argmax(-1))


def test_a_learner_of_ones_own_must_say_whether_it_keeps_to_masks():
    class Keeps(First):
        mask_actions = True

    class Ignores(First):
        mask_actions = False

    def score(kind):
        policy = rlnb.Policy(kind(), None, Normalizers(), env.spaces)
        return rlnb.evaluate(env, policy, episodes=1).episode_return[0]

    env = Masked(gym.Discrete(3))
    with pytest.raises(ValueError, match="mask_actions = True"):
        score(First)
    assert (score(Keeps), score(Ignores)) == (-4, 0)


@pytest.mark.parametrize("kind", [rlnb.PPO, rlnb.DQN])
def test_an_exported_agent_keeps_to_the_mask_on_a_nan_observation(kind, tmp_path):
    policy = rlnb.Run(Masked(gym.Discrete(3)), kind(**SIZE), steps=1e4).policy
    obs, mask = np.full((4, 1), np.nan, np.float32), np.int8([*np.eye(3), [0, 1, 1]])
    actions = exported(policy, tmp_path)(obs=obs, action_mask=mask)
    assert mask[np.arange(4), actions].all()


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_act_refuses_an_observation_that_is_no_category(array):
    policy = rlnb.Policy.from_function(Spaces(gym.Discrete(3), gym.Discrete(2)), lambda *_: 0)
    with pytest.raises(ValueError, match="the value 7,"):
        policy.act(array([7]))
    assert jax.jit(policy.act)(array([2]))[0] == 0
