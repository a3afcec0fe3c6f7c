"""What a learner learns does not depend on the units of the observations or the rewards."""

import jax
import numpy as np
import pytest
from benchmarks.units import InUnits

import rlnb
from rlnb.learners.off_policy.xqc import XQC
from rlnb.networks.encoders import MLP
from rlnb.runs.warm_start import WarmStart

SMALL = {"num_envs": 4, "rollout_steps": 8, "hidden": (8,)}
REPLAY = SMALL | {"gradient_steps": 2, "learning_starts": 64, "buffer_size": 512}
LEARNERS = {
    "PPO with memory": rlnb.PPO(**SMALL, rnn="gru", rnn_size=8, last_reward=True, minibatches=2),
    "SAC": rlnb.SAC(**REPLAY),
    "DQN": rlnb.DQN(**REPLAY),
    "XQC": XQC(**REPLAY, actor_hidden=(8,)),
    "PQN": rlnb.PQN(**SMALL),
    "A2C": rlnb.A2C(**SMALL),
    "VPG": rlnb.VPG(**SMALL),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.integration] * (n > 1)) for n, x in enumerate(LEARNERS)],
)
def test_other_units_give_the_same_agent(name):
    task = rlnb.make("Pendulum" if name in ("SAC", "XQC") else "CartPole")

    def train(**units):
        return rlnb.Run(InUnits(task, **units), LEARNERS[name], steps=320).train(progress=False)

    def weights(run):
        return np.concatenate([x.ravel() for x in jax.tree.leaves(run.policy.params)])

    plain = train()
    obs = np.full((1, *task.observation_space.shape), 0.01, np.float32)
    for scale, reward_scale in (2.0**10, 2.0**-30), (2.0**-30, 2.0**20):  # These round alike.
        run = train(scale=scale, reward_scale=reward_scale)
        np.testing.assert_array_equal(weights(run), weights(plain))
        assert run.policy.value(obs * scale) == plain.policy.value(obs) * reward_scale
        for column in {"episode_return", "q", "td_error"} & {*run.metrics}:
            np.testing.assert_allclose(run.metrics[column], plain.metrics[column] * reward_scale)
    shifted = train(scale=1000, shift=1000, reward_scale=1000)
    moved = weights(plain) - weights(rlnb.Run(task, LEARNERS[name], steps=320))
    assert np.linalg.norm(weights(shifted) - weights(plain)) < 0.05 * np.linalg.norm(moved)


def test_what_relies_on_the_units_keeps_them():
    def normalizes(learner, env="CartPole"):
        fitted = learner.fitted(rlnb.make(env).spaces)
        return fitted.normalize_obs, fitted.normalize_reward

    own = MLP((4,))
    assert normalizes(rlnb.PPO(rnn="gru")) == normalizes(rlnb.DQN()) == (True, True)
    assert normalizes(rlnb.PPO(encoder=own)) == normalizes(rlnb.DQN(encoder=own)) == (False, True)
    assert normalizes(rlnb.DQN(network=own)) == (False, True)
    assert normalizes(rlnb.PPO(encoder=own, normalize_obs=True)) == (True, True)
    assert normalizes(rlnb.SAC(learn_temperature=False), "Pendulum") == (True, False)
    assert normalizes(rlnb.DQN(huber_delta=1)) == (True, False)
    assert normalizes(rlnb.PPO(), "Maze") == (False, True)


def test_a_warm_start_normalizes_as_its_source_did():
    raw = rlnb.PPO(**SMALL, normalize_obs=False, normalize_reward=False)
    source = rlnb.Run("CartPole", raw, steps=32)
    run = rlnb.Run("CartPole", rlnb.PPO(**SMALL), steps=32, init_from=source)
    assert run.learner == raw.replace(lr=5e-4)


def test_the_student_of_a_rule_normalizes_for_itself():
    spaces = rlnb.make("CartPole").spaces
    source = WarmStart(rlnb.Policy.from_function(spaces, lambda key, obs: 0), rlnb.load)
    student = source.alike(rlnb.PPO().fitted(spaces), spaces)
    assert student.normalize_obs and student.normalize_reward
