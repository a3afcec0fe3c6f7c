"""Images of every layout get a CNN over their own axes, and released runs keep their networks."""

import copy
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnasium.wrappers import FrameStackObservation
from helpers import assert_same_run
from release import images, saves
from release.images import Noise

import rlnb
from rlnb.core.spaces import Spaces, zeros
from rlnb.core.transition import Transition
from rlnb.envs.wrappers import FrameStack, TimeLimit
from rlnb.networks.encoders import build_encoder

integration, slow = pytest.mark.integration, pytest.mark.slow
CHOICE, TORQUE = gym.Discrete(3), gym.Box(-1, 1, (1,))
# Each shape's channels.
SHAPES = {(84, 84): 1, (4, 84, 84): 4, (4, 64, 64, 3): 12, (12, 64, 64): 12, (3, 10, 10): 3}
LEARNERS = {
    "VPG": (rlnb.VPG(), CHOICE),
    "A2C": (rlnb.A2C(), TORQUE),
    "PPO": (rlnb.PPO(rnn="gru"), CHOICE),
    "PQN": (rlnb.PQN(), CHOICE),
    "DQN": (rlnb.DQN(buffer_size=1000), CHOICE),
    "SAC": (rlnb.SAC(buffer_size=1000), TORQUE),
    "OWL": (rlnb.OWL(base=rlnb.DQN(buffer_size=1000), heads=2), CHOICE),
    "DreamerV1": (rlnb.DreamerV1(**images.DREAMER), TORQUE),
    "DreamerV3": (rlnb.DreamerV3(buffer_size=1000), CHOICE),
    "DenoisedMDP": (rlnb.DenoisedMDP(**images.DREAMER), TORQUE),
}


def pixels(*shape):
    return gym.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "DQN")) for x in LEARNERS])
def test_every_learner_convolves_the_channels_of_every_layout(name):
    learner, actions = LEARNERS[name]
    cases = [(pixels(*shape), {channels}) for shape, channels in SHAPES.items()]
    cases.append((gym.Dict(a=pixels(84, 84), b=pixels(3, 10, 10), c=CHOICE), {1, 3}))
    for space, channels in cases:
        init = lambda key: learner.init(key, Spaces(space, actions)).params  # noqa: B023, E731
        leaves = jax.tree.leaves_with_path(jax.eval_shape(init, jax.random.key(0)))
        kernels = [x for path, x in leaves if "Conv_" in jax.tree_util.keystr(path) and x.ndim > 3]
        assert {x.shape[-2] for x in kernels if x.shape[-2] < 32} == channels, space


def test_every_layout_of_one_picture_has_the_features_of_its_channels_last_form():
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(2, 2, 14, 12, 3), dtype=np.uint8)
    plain = np.concatenate([frames[:, 0], frames[:, 1]], -1)
    encoder = build_encoder("auto", pixels(*plain.shape[1:]))
    template = jax.eval_shape(encoder.init, jax.random.key(0), plain)
    weights = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), template)
    expected = jax.jit(encoder.apply)(weights, plain)
    for obs in (frames, np.moveaxis(frames, 4, 2), np.moveaxis(plain, 3, 1)):
        found = jax.jit(build_encoder("auto", pixels(*obs.shape[1:])).apply)(weights, obs)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@slow
@pytest.mark.parametrize("name", ["PPO", "SAC", "PQN"])
def test_an_exported_policy_reads_images_alike(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    learner, actions = LEARNERS[name]
    learner = learner.replace(rnn=None) if name == "PPO" else learner
    space = gym.Dict({str(shape): pixels(*shape) for shape in SHAPES}, seed=0)
    policy = rlnb.Run(Noise(space, TORQUE if name == "PPO" else actions), learner, steps=1).policy
    obs = jax.tree.map(lambda *x: np.stack(x), *(space.sample() for _ in range(16)))
    policy.export(tmp_path / "agent.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, obs)[0]
    np.testing.assert_allclose(found, policy.act(obs)[0], atol=1e-5)
    assert name == "PQN" or np.ptp(found) > 1e-3


@slow
def test_a_world_model_and_a_bonus_train_on_stacked_frames():
    env = FrameStack(Noise(pixels(10, 12, 3), TORQUE), 2)
    run = rlnb.Run(env, rlnb.DreamerV1(**images.DREAMER, channels=2), steps=128, bonus=rlnb.RND())
    before = jax.tree.leaves(jax.device_get(run.policy.params["model"]["encoder"]))
    after = jax.tree.leaves(run.train(progress=False).policy.params["model"]["encoder"])
    assert all(np.abs(x - y).max() > 0 for x, y in zip(before, after, strict=True))
    assert run.metrics["rnd/bonus"].iloc[-1] > 0
    assert run.summary().value["encoder"] == "CNN on 10×12 pixels with 6 channels"
    videos = run.learner.videos(run.policy, jax.random.key(0), run.rollout()[0].steps)
    assert videos["imagination"].shape[1:] == (9 * 10 + 4, 2 * (9 * 12 + 4), 3)


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(saves.FIXTURES / "6076727" / "images.zip", tmp_path)
    return tmp_path


def assert_as_released(found, folder, name, record):
    with np.load(folder / f"{name}.npz") as arrays:
        expected = {k: x for k, x in arrays.items() if k.startswith(f"{record}/")}
    found = saves.named({record: found})
    assert found.keys() == expected.keys()
    for path, x in expected.items():
        np.testing.assert_allclose(found[path], x, 1e-4, 1e-4, err_msg=path)


def open_released(folder, name):
    env, learner = copy.deepcopy(images.PARTS[name])  # A Box's repr adds to its attributes.
    return rlnb.load(folder / name, env=env, encoder=learner.encoder)


ENCODERS = {
    "dict": "CNN on 3×10 pixels with 10 channels",
    "grey": "MLP on a vector of 64",
    "module": "CNN on 3×10 pixels with 10 channels",
    "dreamer": "MLP on a vector of 48",
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "dict")) for x in ENCODERS])
def test_a_released_run_opens_and_acts_with_the_network_that_it_had(name, released):
    run = open_released(released, name)
    with np.load(released / f"{name}.npz") as arrays:
        obs = {k.removeprefix("obs/"): x for k, x in arrays.items() if k.startswith("obs")}
    assert_as_released(saves.behaviour(run, obs.get("obs", obs)), released, name, "behaviour")
    assert run.summary().value["encoder"] == ENCODERS[name]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=integration if x == "dict" else slow) for x in ENCODERS]
)
def test_the_same_script_resumes_a_released_run_twice(name, released):
    images.script(name, released / name, images.SAVED_AT + 32)
    images.script(name, released / name)
    assert_as_released(open_released(released, name).policy.params, released, name, "finished")


@slow
def test_only_a_run_from_released_weights_inherits_their_network(released):
    parts = images.PARTS["grey"]
    for source in (released / "grey", open_released(released, "grey")):
        run = rlnb.Run(*parts, steps=1, init_from=source)
        assert run.summary().value["encoder"] == ENCODERS["grey"]
    rlnb.Run(*parts, steps=1).save(released / "new")
    for run in (
        rlnb.Run(*parts, steps=1, dir=released / "new"),
        rlnb.Run(*parts, steps=1, init_from=released / "new"),
    ):
        assert run.summary().value["encoder"] == "CNN on 8×8 pixels with 1 channel"


class Counter(rlnb.Env):
    """Shows the step's number in every kind of space. The legal action is its parity."""

    action_space = gym.Discrete(2)
    observation_space = gym.Dict(
        action_mask=gym.MultiBinary(2),
        nested=gym.Tuple([gym.Discrete(9, start=1), gym.MultiDiscrete([9, 9], start=[0, -1])]),
        odd=gym.MultiBinary(1),
        picture=pixels(2, 2),
    )

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return level, {
            "action_mask": jnp.int8(jnp.arange(2) == level % 2),
            "nested": (level + 1, jnp.stack([level, level - 1])),
            "odd": jnp.int8(level % 2)[None],
            "picture": jnp.full((2, 2), level, jnp.uint8),
        }

    def step(self, key, state, action):
        state, obs = self.reset(key, state + 1)
        return state, rlnb.Step(obs, 1.0, state == 4)

    def shape_rewards(self, shared, steps):
        return shared, steps.obs["picture"].sum((2, 3))


def test_frames_are_stacked_as_gymnasium_stacks_them_but_for_the_mask():
    env, plain = FrameStack(Counter(), 3), rlnb.to_gymnasium(Counter())
    ours, theirs = rlnb.to_gymnasium(env), FrameStackObservation(plain, 3)
    for _ in range(2):
        pairs = [(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])]
        pairs += [(ours.step(n % 2)[0], theirs.step(n % 2)[0]) for n in range(4)]
        for found, expected in pairs:
            assert found in env.observation_space
            np.testing.assert_equal(found, expected | {"action_mask": expected["action_mask"][-1]})
    assert env.spaces.observes_mask and isinstance(
        env.observation_space["nested"][1], gym.MultiDiscrete
    )

    obs = zeros(env.observation_space, 1, 1) | {"picture": found["picture"][None, None]}

    fields = dict.fromkeys(Transition.__dataclass_fields__) | {"obs": obs, "next_obs": obs}
    assert env.shape_rewards(None, Transition(**fields))[1] == 4 * 4


def test_frame_stack_names_gymnasiums_wrapper_for_its_environments():
    with pytest.raises(ValueError, match="FrameStackObservation"):
        FrameStack(rlnb.make("gymnasium:CartPole-v1"), 2)
    with pytest.raises(ValueError, match="stack_size"):
        FrameStack(Counter(), 0)


@slow
def test_a_run_on_stacked_frames_is_saved_and_resumes_exactly(tmp_path):
    env = FrameStack(TimeLimit(rlnb.make("Maze", size=3, walls=2), 6), 3)
    rlnb.check_env(env, steps=10)
    parts = env, rlnb.PPO(**images.PPO, encoder="cnn")
    whole = rlnb.Run(*parts, steps=128).train(progress=False)
    rlnb.Run(*parts, steps=128, dir=tmp_path / "run").train(64, progress=False)
    loaded = rlnb.load(tmp_path / "run")
    assert loaded.env == env
    assert loaded.summary().value["encoder"] == "CNN on 5×5 pixels with 9 channels"
    assert_same_run(whole, loaded.train(progress=False), tmp_path)
