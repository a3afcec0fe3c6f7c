"""DQN and SAC under OWL: idle heads, a subclass's methods, the bandit's draws, and videos."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rlnb
from rlnb.core.learner import Percept
from rlnb.core.normalizers import Normalizers
from rlnb.core.spaces import Spaces
from rlnb.experience.replay import Batch
from rlnb.learners.off_policy.base import OffPolicyLearner
from rlnb.learners.optimizers import gradient_step
from rlnb.networks.multihead import in_trunk

KEY, STEPS = jax.random.key(0), 100
SMALL = {"hidden": (4,), "num_envs": 1, "buffer_size": 8, "learning_starts": 0}
SPACES = {
    rlnb.DQN: Spaces(Box(-1, 1, (3,)), Discrete(2)),
    rlnb.SAC: Spaces(Box(-1, 1, (3,)), Box(-1, 1, (1,))),
}
each_base = pytest.mark.parametrize("kind", SPACES, ids=lambda kind: kind.__name__)


@jax.jit
def train_one_head(base, state, batch, head):
    def step(_, state):
        loss = partial(base.batch_loss, key=KEY, batch=batch, head=head)
        return base.with_moved_target(gradient_step(state, loss, base.transform).state)

    return jax.lax.fori_loop(0, STEPS, step, state)


def flat(params, head=None):
    """The trunk's weights, or those of one of two heads, as a vector."""
    pairs = zip(jax.tree.leaves(params), jax.tree.leaves(in_trunk(params)), strict=True)
    if head is None:
        return np.concatenate([np.ravel(x) for x, shared in pairs if shared])
    own = [np.split(np.asarray(x), 2, -1)[head] for x, shared in pairs if not shared]
    return np.concatenate([x.ravel() for x in own])


@each_base
def test_optimizers_and_weight_decay_take_effect_and_spare_idle_heads(kind):
    random = np.random.default_rng(0)
    obs, next_obs = random.uniform(-1, 1, (2, 16, 3)).astype(np.float32)
    action = np.arange(16) % 2 if kind is rlnb.DQN else random.uniform(-1, 1, (16, 1))
    batch = Batch(obs, action, np.full(16, 10.0), np.zeros(16), next_obs)
    trunks, drifts = {}, {}
    for optimizer in ("adam", "rmsprop", "muon"):
        steady = {"layer_norm": False} if kind is rlnb.DQN else {"temperature": 1.0}
        base = kind(**SMALL, **steady, optimizer=optimizer, lr=1e-4, weight_decay=0.0)
        start = jax.jit(rlnb.OWL(base, heads=2, penalty=None).init, static_argnums=1)(
            KEY, SPACES[kind]
        )
        for decay in (0.0, 30.0):
            first = train_one_head(base.replace(weight_decay=decay), start, batch, 0)
            second = train_one_head(base.replace(weight_decay=decay), first, batch, 1)
            assert (flat(first.params, 1) == flat(start.params, 1)).all()
            assert (flat(second.params, 1) != flat(first.params, 1)).any()
            trunks[optimizer, decay] = flat(second.params)
            drifts[optimizer, decay] = np.abs(flat(second.params, 0) - flat(first.params, 0)).max()
        assert np.linalg.norm(trunks[optimizer, 30]) < 0.9 * np.linalg.norm(trunks[optimizer, 0])
    for optimizer in ("rmsprop", "muon"):
        assert np.abs(trunks[optimizer, 0] - trunks["adam", 0]).max() > 10 * base.lr
    # Under a steady gradient, Adam's momentum carries a head on by lr * (0.9 + 0.9² + ...) = 9 lr.
    assert np.isclose(drifts["adam", 0], 9 * base.lr, rtol=0.25)
    assert max(drifts.values()) < 1.1 * drifts["adam", 0], drifts
    assert drifts["rmsprop", 0] == drifts["rmsprop", 30] == 0


@each_base
@pytest.mark.parametrize("under_owl", [False, True])
def test_the_methods_that_a_subclass_overrides_are_called(kind, under_owl):
    networks = ["forward"] if kind is rlnb.DQN else ["actor", "critics"]
    called = set()

    def recording(name):
        def method(self, *arguments, **keywords):
            called.add(name)
            return getattr(kind, name)(self, *arguments, **keywords)

        return method

    def calls_of(function):
        called.clear()
        jax.eval_shape(function, state)
        return called

    names = ["build", "batch_loss", "select_action", *networks]
    base = type("Own", (kind,), {name: recording(name) for name in names})(**SMALL)
    learner = rlnb.OWL(base, heads=2, penalty=None) if under_owl else base
    state = jax.eval_shape(lambda: learner.init(KEY, SPACES[kind]))
    percept = Percept(jnp.zeros((1, 3)), np.ones(1, bool), np.zeros(1), np.zeros(1, int))

    def act(state):
        return learner.act(state, KEY, percept, learner.initial_memory(state, 1), "sample")

    loss = learner.loss if under_owl else learner.replay_loss
    assert calls_of(lambda state: loss(state, KEY)) == {"build", "batch_loss", *networks}
    assert calls_of(act) == {"build", "select_action", *networks}


def test_owl_refuses_a_base_without_task_heads():
    class Plain(OffPolicyLearner):
        init_params = batch_loss = act = None

    with pytest.raises(ValueError, match="Plain has no task heads"):
        rlnb.OWL(Plain())


@jax.jit
def play(owl, state, task, key):
    """The heads [time, rows] of 12 steps, and their probabilities. Episodes restart at step 7."""
    policy, rows = rlnb.Policy(owl, state, Normalizers(), state.spaces), len(task)

    def step(memory, inputs):
        percept = Percept(jnp.zeros((rows, 3)), jnp.full(rows, inputs[0]), jnp.zeros(rows), task)
        decision = policy.decide(inputs[1], percept, memory, "sample")
        return decision.memory, (decision.extras.head, decision.extras.probabilities)

    inputs = jnp.arange(12) % 7 == 0, jax.random.split(key, 12)
    return jax.lax.scan(step, policy.initial_memory(rows), inputs)[1]


def test_the_bandit_redraws_on_its_period_and_explores_the_trained_heads():
    bandit = rlnb.Bandit(select="largest", head_epsilon=0.4, redraw_period=3)
    owl = rlnb.OWL(rlnb.DQN(**SMALL, dueling=False), heads=3, penalty=None, bandit=bandit)
    shapes = jax.eval_shape(lambda: owl.init(KEY, SPACES[rlnb.DQN]))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    state.params["critic"]["heads"]["Dense_0"]["bias"][:] = [1, 1, 2, 2, 3, 3]
    state.replay.size[:2] = 1  # The third head has the largest values, but no task.
    task = np.int32([2] + [-1] * 2000)
    heads, probabilities = jax.device_get(play(owl, state, task, KEY))
    assert (heads[:, 0] == 2).all()  # A head that is given overrides both options.
    heads, probabilities, draws = heads[:, 1:], probabilities[:, 1:], [0, 3, 6, 7, 10]
    assert (1 + np.flatnonzero(np.diff(heads, axis=0).any(1))).tolist() == draws[1:]
    assert np.allclose(probabilities[draws], [0.2, 0.8, 0])
    assert np.allclose(np.bincount(heads[draws].ravel()) / 10_000, [0.2, 0.8], atol=0.015)
    assert (probabilities[1] == np.eye(3)[heads[0]]).all()

    policy = rlnb.Policy(owl, state, Normalizers(), state.spaces)
    policy = rlnb.with_bandit(policy, bandit.replace(head_epsilon=1))
    assert (policy.act(np.zeros((50, 3)))[1].head == 1).all()  # Greedy play draws nothing.


def test_a_presets_epsilon_is_still_that_of_its_dqn():
    assert not set(rlnb.Bandit.option_names()) & set(rlnb.DQN.option_names())


@pytest.mark.integration
def test_each_task_is_filmed_with_its_own_head(tmp_path):
    small = {"hidden": [4], "num_envs": 1, "buffer_size": 8, "learning_starts": 8, "steps": 4}
    quiet = {"eval_every": None, "eval_levels": None, "penalty": None, "video_every": 4}
    env = rlnb.make("Crossing", max_steps=3)
    run = rlnb.preset("swapped-owl", env=env, dir=tmp_path, **small, **quiet).train(progress=False)
    tasks = run.curriculum.levels
    own, wrong = (run.video(tasks, head=x).gif() for x in (range(5), np.roll(range(5), 1)))
    assert (tmp_path / "videos" / "tasks" / "step-4.gif").read_bytes() == own != wrong
