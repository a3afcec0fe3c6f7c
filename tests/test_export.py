"""Exported policies act as the library does, and each rule of the translation agrees with JAX."""

import pickle
import sys

import cloudpickle
import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym
from helpers import python
from jax import lax

import rlnb
from rlnb.core.normalizers import Moments, Normalizers
from rlnb.core.spaces import Spaces, is_byte_image, map_space
from rlnb.export.graph import translate
from rlnb.export.operators import RULES

slow = pytest.mark.slow


def elementwise(x, y, i, j, byte, flag, **_):
    unary = (jnp.abs, jnp.arctan, jnp.ceil, jnp.cos, lax.erf, lax.erfc, jnp.exp, jnp.expm1)
    unary += (jnp.floor, lax.logistic, jnp.negative, jnp.sign, jnp.sin, jnp.square, jnp.tanh)
    unary += (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, nn.gelu, nn.softplus, nn.elu, jnp.copy)
    binary = (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min)
    binary += (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
    logical = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
    pairs = (x, y), (i, j), (byte, byte[::-1] | 1), (i.astype(jnp.int8), j.astype(jnp.int8))
    return [
        [f(x) for f in unary],
        [f(*pair) for f in binary for pair in pairs],
        [f(*pair) for f in logical for pair in ((i, j), (flag, x > 0))],
        [~flag, ~i, flag == (x > 0), i // j, i % j, -byte, jnp.tan(x / 4), jnp.round(i / 2)],
        [x**3, y**-2, lax.integer_pow(x, 0), i**2, jnp.abs(x) ** y, lax.clamp(-0.5, x, y)],
        [jnp.isfinite(1 / i), jnp.isfinite(jnp.log(x)), jnp.isnan(jnp.log(x))],
        [jnp.where(flag, *pair) for pair in (*pairs, (x > 0, y > 0), (x, -jnp.inf))],
        [lax.select_n(i % 3, x, y, -x), lax.optimization_barrier((x, lax.stop_gradient(y)))],
        [(9 * x).astype(int), x.astype(bool), flag.astype(float), i.astype(jnp.uint8)],
    ]


def shapes(x, i, byte, flag, **_):
    def of(a):
        zero = np.zeros((), a.dtype)
        return [
            [a.T, a.reshape(-1, 2), lax.reshape(a, (a.size,), (2, 0, 1)), a[0], a[:, :0]],
            [a[1:, ::2, :-1], a[::-1, :, ::-1], jnp.tile(a, (2, 1, 3)), jnp.repeat(a, 2, 1)],
            [jnp.broadcast_to(a[:, :1], (2, *a.shape)), jnp.split(a, [1, 3], 1)],
            [jnp.stack([a, a[::-1]], 2), jnp.unstack(a, axis=1)],
            [jnp.concatenate([np.ones(a.shape, a.dtype), a], -1)],
            [lax.pad(a, zero, [(1, 2, 0), (0, -1, 0), (0, 0, 0)]), a[None].squeeze(0)],
        ]

    return [of(x), of(byte), of(flag), nn.one_hot(i, 4)]


def indexing(x, i, j, flag, **_):
    n, table = i[0, 0, 0], jnp.arange(12.0).reshape(4, 3)
    return [
        [x[n], x[:, i[0]], x[i, j], x[i[0], :, j[0]], flag[n, 1:], table[i]],
        [x[:, np.array([2, 0])]],
        [jnp.take(a, i[0], 1, mode=mode) for a in (x, i, flag) for mode in ("fill", "clip")],
        [jnp.take_along_axis(x, i, axis) for axis in range(3)],
        [lax.dynamic_slice(x, start, (2, 2, 1)) for start in ((n, 1, j[0, 0, 0]), (9, 1, 0))],
    ]


def reductions(x, i, byte, flag, **_):
    ways = (jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all)
    return [
        [f(a, axes) for f in ways for a in (x, byte, flag) for axes in (1, (0, 2))],
        [f(a, axis) for f in (jnp.argmax, jnp.argmin) for a in (x, i, flag) for axis in (0, -1)],
        [x.prod(0), i.prod(1), x.var(), x.cumsum(1), lax.cumsum(i, 0, reverse=True)],
        [nn.softmax(x, 1), jnp.where(flag, x, -jnp.inf).argmax(-1), (x - jnp.inf).argmax(0)],
        [nn.max_pool(x, (3, 2), (2, 1), "SAME"), nn.avg_pool(x, (2, 2), (1, 2))],
    ]


def products(x, y, i, j, **_):
    weights = np.linspace(-1, 2, 3 * x.shape[-1], dtype=np.float32).reshape(-1, 3)
    kernel = np.sin(np.arange(12 * x.shape[-1], dtype=np.float32)).reshape(2, 3, -1, 2)
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}

    def convolve(kernel, *args, **options):
        return lax.conv_general_dilated(x[None], kernel, *args, **layout, **options)

    return [
        [x @ weights, jnp.inner(x, weights.T), weights.T @ x[0].T, x[0, 0] @ weights[:, 0]],
        [jnp.einsum(how, x, y) for how in ("abc,abd->acd", "abc,dbc->da", "abc,abc->")],
        [x[0] @ y[0].T, i[0] @ j[0].T, i[0] @ weights],
        [convolve(kernel, (2, 1), "SAME"), convolve(kernel, (1, 1), "VALID", rhs_dilation=(2, 1))],
        [convolve(kernel[:, :, ::2], (1, 2), [(0, 1), (2, 0)], feature_group_count=2)],
    ]


def control_flow(x, y, flag, **_):
    return [
        lax.scan(lambda total, row: (total / 2 + row, total), y[0], x, reverse=True),
        lax.fori_loop(0, 3, lambda n, total: total * n + y, x),
        lax.cond(flag[0, 0, 0], jnp.sin, jnp.cos, x),
        jax.checkpoint(jnp.tanh)(x),
    ]


def compare(cases, seed):
    """Compares the `cases` with JAX on arrays of a random shape. Returns the primitives met."""
    rng, met = np.random.default_rng(seed), set()
    shape = (rng.integers(1, 6), *rng.integers(4, 7, 2), 2 * rng.integers(1, 3))
    batch = {
        "x": rng.normal(size=shape).astype(np.float32),
        "y": np.float32(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)),
        "i": rng.integers(-8, 9, shape, np.int32),
        "j": rng.choice(np.int32([-3, -1, 1, 2, 7]), shape),
        "byte": rng.integers(0, 256, shape, np.uint8),
        "flag": rng.random(shape) < 0.6,
    }

    def function(row):
        leaves = jax.tree.leaves_with_path({case.__name__: case(**row) for case in cases})
        return {jax.tree_util.keystr(path): x for path, x in leaves}

    def noting(name):
        return lambda *args, **params: met.add(name) or RULES[name](*args, **params)

    each = jax.jit(function)
    rows = [jax.device_get(each({k: x[n] for k, x in batch.items()})) for n in range(shape[0])]
    inputs = {name: x[0] for name, x in batch.items()}
    model = translate(function, inputs, rows[0], {name: noting(name) for name in RULES})
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, batch)
    for name, found in zip(rows[0], results, strict=True):
        expected = np.stack([row[name] for row in rows])
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5, err_msg=name, strict=True)
    return met


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 6))])
def test_every_rule_agrees_with_jax(seed):
    met = compare([elementwise, shapes, indexing, reductions, products, control_flow], seed)
    not_in_this_jax = {x for x in ("stack", "unstack", "tile") if not hasattr(lax, f"{x}_p")}
    assert set(RULES) - met <= not_in_this_jax


@pytest.mark.parametrize(
    "name, function",
    [
        ("`while`", lambda x: lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x)),
        ("`scatter`", lambda x: x.at[x.argmax()].set(0)),
        ("`round` away from zero", lax.round),
        ("`pad` between", lambda x: lax.pad(x, 0.0, [(0, 0, 1)])[:4]),
        ("`reduce_or` on integers", lambda x: x + lax.reduce_or(x.astype(int), [0])),
        ("`reduce_window_max` with dilation", lambda x: x + dilated_pool(x)[0]),
        ("cannot trace", lambda x: np.sin(x)),
        ("cannot trace", lambda x: jax.pure_callback(np.sin, x, x)),
        ("cannot trace", lambda x: jax.debug.print("{}", x) or x),
        ("`random_fold_in`.*draws random numbers", lambda x: x + jax.random.bits(key_of(x))),
    ],
)
def test_what_has_no_rule_is_refused_by_name(name, function):
    row = {"x": np.zeros(4, np.float32)}
    with pytest.raises(ValueError, match=name):
        translate(lambda row: {"y": function(row["x"])}, row, {"y": row["x"]}, RULES)


def dilated_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (2,), (1,), "VALID", window_dilation=(2,))


def key_of(x):
    return jax.random.fold_in(jax.random.key(0), x.argmax())


def test_a_wrong_rule_is_caught_before_the_file_appears(tmp_path, monkeypatch):
    spaces = Spaces(gym.Box(-1, 1, (3,)), gym.Discrete(3))
    policy = rlnb.Policy.from_function(spaces, lambda key, obs: obs.argmax())
    before = (path := policy.export(tmp_path / "agent.onnx")).read_bytes()
    monkeypatch.setitem(RULES, "argmax", RULES["argmin"])
    with pytest.raises(ValueError, match="differs from the policy on 256 of 256"):
        policy.export(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_wrong_rule_is_caught_even_if_no_random_observation_changes_the_action(
    tmp_path, monkeypatch
):
    spaces = Spaces(gym.Box(-1, 1, (2,)), gym.Discrete(2))
    policy = rlnb.Policy.from_function(
        spaces, lambda _, x: (jnp.sin(x) + np.arange(0, 6, 3)).argmax()
    )
    monkeypatch.setitem(RULES, "sin", RULES["cos"])
    with pytest.raises(ValueError, match="differs from the policy"):
        policy.export(tmp_path / "agent.onnx")
    assert not list(tmp_path.iterdir())


def test_the_reward_is_an_input_only_if_the_policy_reads_it(tmp_path):
    class Stays(rlnb.Learner):
        init = update = None

        def act(self, state, key, percept, memory, mode):
            return rlnb.Decision(jnp.where(percept.reward > 0, percept.obs["action"], 0))

    spaces = Spaces(gym.Dict(action=gym.Discrete(3), unread=gym.Discrete(2)), gym.Discrete(3))
    feed = {"obs.action": [1, 2, 2], "unread": [0, 0, 0], "reward": np.float32([1, -1, 1])}
    path = rlnb.Policy(Stays(), None, Normalizers(), spaces).export(tmp_path / "agent.onnx")
    assert onnxruntime.InferenceSession(path).run(["action"], feed)[0].tolist() == [1, 0, 2]
    rlnb.Policy.from_function(spaces, lambda key, obs: obs["action"]).export(path)
    inputs = onnxruntime.InferenceSession(path).get_inputs()
    assert [x.name for x in inputs] == ["obs.action", "unread"]


def test_a_mask_from_info_is_an_input(tmp_path):
    policy = rlnb.Run("gymnasium:Taxi-v4", rlnb.PPO(hidden=(8,)), steps=1e4).policy
    session = onnxruntime.InferenceSession(policy.export(tmp_path / "agent.onnx"))
    feed = {"obs": np.full(6, 7), "action_mask": np.eye(6, dtype=np.int8)}
    assert session.run(["action"], feed)[0].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "rlnb.core.export", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    policy = rlnb.Policy.from_function(Spaces(gym.Discrete(2), gym.Discrete(2)), lambda key, x: x)
    with pytest.raises(ImportError, match=r"onnxruntime is missing.*\[onnx\]"):
        policy.export(tmp_path / "agent.onnx")


class Masked(nn.Module):
    """A user's network that reads a mask, and has a memory that does not start at zero."""

    @nn.nowrap
    def initial_memory(self, rows):
        return {"steps": jnp.full(rows, 3)}

    @nn.compact
    def __call__(self, obs, memory, start):
        logits = nn.Dense(5)(nn.gelu(nn.LayerNorm()(nn.Dense(8)(obs["x"]))))
        logits += jnp.sin(memory["steps"][:, None] * jnp.arange(5))
        logits = jnp.where(obs["action_mask"], logits, -jnp.inf)
        return rlnb.Heads(logits, logits.max(-1)), {"steps": memory["steps"] + 1}


def random_episodes(observation_space, action_space):
    """Makes an environment whose observations are random, and which checks every action."""

    class Random(gymnasium.Env):
        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.observation_space.seed(seed)
            self.left = self.np_random.integers(8, 16)
            return self.observe(), {}

        def observe(self):
            self.obs = self.observation_space.sample()
            if isinstance(self.obs, dict) and "action_mask" in self.obs:
                self.obs["action_mask"][self.np_random.integers(self.action_space.n)] = 1
            return self.obs

        def step(self, action):
            assert action in self.action_space
            if isinstance(self.obs, dict) and "action_mask" in self.obs:
                assert self.obs["action_mask"][action]
            self.left -= 1
            return self.observe(), self.np_random.normal(), self.left == 0, False, {}

    return Random()


def random_policy(learner, env):
    """Random weights and statistics, which give more varied actions than a short training does."""
    rng, spaces = np.random.default_rng(0), Spaces(env.observation_space, env.action_space)

    def weights(x):
        w, inputs = rng.normal(size=x.shape), tuple(range(x.ndim - 1))
        w = (w - w.mean(inputs)) * 2 / np.prod(x.shape[:-1]) ** 0.5 if inputs else w / 10
        return w.astype(x.dtype)

    def moments(part):
        if isinstance(part, gym.Box) and not is_byte_image(part):
            mean, variance = np.float32(rng.uniform(0.01, 0.1, (2, *part.shape)))
            return Moments(mean - 0.05, variance, np.float32(1))

    state = jax.eval_shape(lambda key: learner.init(key, spaces), jax.random.key(0))
    normalizers = Normalizers(map_space(moments, spaces.observation))
    return rlnb.Policy(learner, jax.tree.map(weights, state), normalizers, spaces)


PLAY = """
    import pickle, sys
    from pathlib import Path

    sys.modules |= dict.fromkeys(["jax", "jaxlib", "flax", "rlnb", "onnx"])  # Importing fails.
    import numpy as np
    import onnxruntime

    for path in Path(sys.argv[1]).glob("*.onnx"):
        env = pickle.loads(path.with_suffix(".env").read_bytes())
        session, episodes = onnxruntime.InferenceSession(path), []
        inputs = {x.name: x for x in session.get_inputs()}
        for seed in range(3):
            obs, done, reward, steps, feed = env.reset(seed=seed)[0], False, 0, [], {}
            if "memory" in inputs:
                feed["memory"] = np.zeros((1, inputs["memory"].shape[1]), np.float32)
            while not done:
                parts = obs if isinstance(obs, dict) else {"obs": obs}
                feed |= {name: np.asarray(x)[None] for name, x in parts.items()}
                if "reward" in inputs:
                    feed["reward"] = np.float32([reward])
                action, *memory = session.run(None, feed)
                feed |= {"memory": x for x in memory}
                steps.append((obs, reward, action[0]))
                obs, reward, terminated, truncated, _ = env.step(action[0])
                done = terminated or truncated
            episodes.append(steps)
        path.with_suffix(".played").write_bytes(pickle.dumps(episodes))
"""


def assert_plays_alike(agents, folder):
    """Exports each agent, plays it without JAX, and replays its episodes with `policy.act`."""
    policies = {name: random_policy(*agent) for name, agent in agents.items()}
    for name, policy in policies.items():
        policy.export(folder / f"{name}.onnx")
        (folder / f"{name}.env").write_bytes(cloudpickle.dumps(agents[name][1]))
    python(PLAY, folder)
    for name, policy in policies.items():
        taken = set()
        for episode in pickle.loads((folder / f"{name}.played").read_bytes()):
            memory = policy.initial_memory(1)
            for n, (obs, reward, action) in enumerate(episode):
                batch = jax.tree.map(lambda x: np.asarray(x)[None], obs)
                expected, memory = policy.act(batch, memory, start=n == 0, reward=reward)
                np.testing.assert_allclose(action, np.asarray(expected)[0], atol=1e-4, err_msg=name)
                taken.add(action.tobytes())
        assert len(taken) > 1, f"{name} always takes one action, which shows little."


VECTOR, CHOICE = gym.Box(-1, 1, (3,), np.float64), gym.Discrete(5, start=-2)
TORQUES = gym.Box(np.float32([-2, 0]), np.float32([1, 30]))
MIXED = gym.Dict(speed=VECTOR, gear=gym.Discrete(4, start=1), lamps=gym.MultiDiscrete([2, 3]))


def image(side):
    return gym.Box(0, 255, (side, side, 3), np.uint8)


@pytest.mark.integration
def test_exported_agents_play_without_jax(tmp_path):
    masked = gym.Dict(x=VECTOR, action_mask=gym.MultiBinary(5))
    agents = {
        "mlp": (rlnb.PPO(), gymnasium.make("Pendulum-v1")),
        "cnn": (rlnb.DQN(buffer_size=1000), random_episodes(image(6), CHOICE)),
        "gru": (rlnb.PPO(rnn="gru"), gymnasium.make("Acrobot-v1", max_episode_steps=50)),
        "dict": (rlnb.SAC(buffer_size=1000), random_episodes(MIXED, TORQUES)),
        "mask": (rlnb.PPO(), random_episodes(masked, gym.Discrete(5))),
    }
    assert_plays_alike(agents, tmp_path)


@slow
def test_the_other_networks_and_spaces_play_without_jax(tmp_path):
    masked = gym.Dict(x=VECTOR, action_mask=gym.MultiBinary(5))
    scene = gym.Dict(ego=VECTOR, cars=gym.Box(-1, 1, (4, 2)), mask=gym.MultiBinary(4))
    agents = {
        "lstm": (rlnb.PQN(rnn="lstm"), VECTOR, CHOICE),
        "shared-lstm": (rlnb.PPO(rnn="lstm"), image(5), TORQUES),
        "deep-cnn": (rlnb.SAC(buffer_size=1000), image(40), TORQUES),
        "normalised-cnn": (rlnb.PQN(), image(4), gym.Discrete(18)),
        "own": (rlnb.PPO(network=Masked(), mask_actions=False), masked, gym.Discrete(5)),
        "masked-q": (rlnb.PQN(), masked, gym.Discrete(5)),
        "discrete": (rlnb.A2C(activation="elu"), gym.Discrete(9), gym.MultiDiscrete([2, 5, 3])),
        "binary": (rlnb.VPG(activation="silu"), gym.MultiBinary(6), gym.MultiBinary(4)),
        "integers": (rlnb.PPO(), gym.Box(-4, 4, (2,), np.int16), gym.Box(0, 99, (2,), np.int64)),
        "attention": (rlnb.PPO(encoder=rlnb.EntityAttention()), scene, TORQUES),
    }
    assert_plays_alike({k: (x, random_episodes(*y)) for k, (x, *y) in agents.items()}, tmp_path)
