"""XQC, and the memory, priorities and atoms of DQN and SAC, as parts of a run."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import assert_close_runs, assert_same_run

import rlnb
from rlnb.learners.off_policy.xqc import XQC

integration, slow = pytest.mark.integration, pytest.mark.slow
TINY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 8, "gradient_steps": 2}
TINY |= {"minibatch_size": 16, "learning_starts": 64, "buffer_size": 128}
SMALL_XQC = XQC(**TINY, actor_hidden=(8,), atoms=11)
RUNS = {"xqc": ("Pendulum", SMALL_XQC)}


def trained(env, learner, steps=256, **options):
    return rlnb.Run(env, learner, steps=steps, **options).train(progress=False)


@integration
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_exactly_and_exports(name, tmp_path):
    whole = trained(*RUNS[name])
    rlnb.Run(*RUNS[name], steps=256, dir=tmp_path / "run").train(144, progress=False)
    assert_same_run(whole, rlnb.load(tmp_path / "run").train(progress=False), tmp_path)
    assert np.isfinite(whole.metrics.loss.iloc[-1])
    assert whole.policy.export(tmp_path / "agent.onnx").exists()  # It compares the actions.


@slow
@pytest.mark.parametrize("name", RUNS)
def test_a_sweeps_member_is_the_run_alone_and_can_be_explored(name, tmp_path):
    member = rlnb.sweep(*RUNS[name], steps=128, seeds=2, progress=False).runs[1]
    added = {k: x for k, x in member.settings.items() if k.startswith("eval_")}
    alone = trained(*RUNS[name], steps=128, seed=1, **added)
    assert_close_runs(member, alone, tmp_path, 1e-3)
    explorer = alone.explore()
    assert all(len(explorer[view].outputs()["image/png"]) > 4000 for view in explorer.names)


class Lamp(rlnb.Env):
    """One step. The picture is bright on the left or the right, and the action should say which."""

    observation_space = gym.Box(0, 255, (4, 4, 3), np.uint8)
    action_space = gym.Box(-1, 1, (1,))

    def sample_level(self, key):
        return jax.random.rademacher(key, ())

    def reset(self, key, level):
        lit = (jnp.arange(4) >= 2) == (level > 0)
        return level, jnp.broadcast_to(lit[:, None] * jnp.uint8(255), (4, 4, 3))

    def step(self, key, state, action):
        return state, rlnb.Step(self.reset(key, state)[1], action[0] * state, terminated=True)


@integration
def test_xqc_learns_from_pixels():
    run = trained(Lamp(), SMALL_XQC.replace(lr=0.01, gradient_steps=16), steps=640)
    assert run.evaluate(episodes=8, greedy=True).episode_return.min() > 0.7


class Steady(rlnb.probes.Constant):
    action_space = gym.Box(-1, 1, (1,))


@integration
def test_xqcs_atoms_reach_a_value_that_no_episode_lasts_long_enough_to_collect():
    fixed = {"temperature": 1e-6, "learn_temperature": False, "gamma": 0.9, "tau": 0.2}
    learner = SMALL_XQC.replace(**fixed, lr=0.05, final_lr_fraction=0.02, gradient_steps=32)
    run = trained(rlnb.wrappers.TimeLimit(Steady(), 2), learner, steps=1600)
    assert run.policy.value([[0.0]])[0] == pytest.approx(1 / (1 - 0.9), rel=0.03)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: "Pendulum", marks=integration, id="compiled"),
        pytest.param(lambda: "gymnasium:Pendulum-v1", marks=integration, id="host"),
        pytest.param(
            lambda: rlnb.from_vector(lambda n: gymnasium.make_vec("Pendulum-v1", n)),
            marks=slow,
            id="vector",
        ),
    ],
)
def test_xqc_holds_its_noise_in_training(make):
    """Before learning starts, an action depends on the noise alone."""
    learner = SMALL_XQC.replace(
        noise_steps=2, rollout_steps=100, learning_starts=2000, buffer_size=2000
    )
    actions = trained(make(), learner, steps=1800).policy.state.replay.steps.action[0, :900, 0, 0]
    # One draw in five lasts two steps.
    assert np.mean(np.diff(actions) == 0) == pytest.approx(1 / 6, abs=0.04)


def test_owl_refuses_a_base_without_heads():
    with pytest.raises(ValueError, match="XQC with atoms has no task heads"):
        rlnb.OWL(XQC())
