"""DreamerV3 as part of a run, on tasks whose dynamics are known."""

import jax
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import assert_close_runs, assert_same_run
from test_masks import LEGAL, REWARD, GymRooms, Rooms, assert_never_illegal

import rlnb
from rlnb.analysis.methods.imagination import imagine
from rlnb.core.spaces import Spaces, zeros

integration, slow = pytest.mark.integration, pytest.mark.slow
SMALL = {"minibatch_size": 8, "sequence_length": 4, "horizon": 2, "imagined_frames": 4}
LEARNER = rlnb.DreamerV3(**SMALL, learning_starts=64, buffer_size=8192, gradient_steps=8, gamma=0.5)
LEARNER = LEARNER.replace(actor_lr=2e-3)


def rooms(**options):
    learner = LEARNER.replace(learning_starts=1024)  # So that it has tried every action.
    return rlnb.Run(Rooms(), learner, steps=4096, outcomes=("illegal",), **options)


@pytest.fixture(scope="module")
def run():
    return rooms().train(progress=False)


@integration
def test_it_keeps_to_masks_in_reality_and_in_imagination(run):
    assert_never_illegal(run)
    assert run.evaluate(episodes=16, greedy=True).episode_return.tolist() == [1.5] * 16
    assert run.policy.value([0])[0] == pytest.approx(0.5 + 0.5 * 1, abs=0.1)

    with pytest.raises(ValueError, match="illegal at step 0"):
        run.imagine(run.rollout()[0], 0, [2])

    # With an actor that likes every action alike, only the model's masks rule any out.
    params = run.policy.params | {"actor": jax.tree.map(np.zeros_like, run.policy.params["actor"])}
    policy = run.policy.replace(state=run.policy.state.replace(params=params))
    actions = imagine(run.env, policy, run.rollout()[0], 0, futures=256, horizon=2).action
    shares = np.eye(3)[actions].mean(1)
    np.testing.assert_allclose(shares, LEGAL[:2] / 2, atol=0.1)


@integration
@pytest.mark.parametrize("actions", [(0, 1), (0, 2), (1, 1), (1, 2)])
def test_imagined_rewards_and_endings_are_the_tasks(run, actions):
    found = run.imagine(run.rollout()[0], 0, actions, futures=256)
    np.testing.assert_allclose(found.reward.mean(1), REWARD[[0, 1], actions], atol=0.1)
    np.testing.assert_allclose(found.ending.mean(1), [0, 1], atol=0.05)
    assert (found.obs.T == [0, 1, 2]).mean() > 0.95


@integration
def test_a_run_resumes_exactly(run, tmp_path):
    rooms(dir=tmp_path / "run").train(3584, progress=False)
    resumed = rlnb.load(tmp_path / "run", env=Rooms()).train(progress=False)
    assert_same_run(run, resumed, tmp_path)


@pytest.mark.parametrize(("size", "millions"), [("1m", 1), ("12m", 12), ("25m", 25), ("200m", 200)])
def test_the_papers_sizes_have_about_their_weights_and_its_defaults(size, millions):
    spaces = Spaces(gym.Box(-1, 1, (24,)), gym.Box(-1, 1, (6,)))
    learner = rlnb.DreamerV3(size=size, gamma=0.9).fitted(spaces)
    weights = jax.eval_shape(lambda: learner.init(jax.random.key(0), spaces).params)
    assert 0.6 < sum(x.size for x in jax.tree.leaves(weights)) / 1e6 / millions < 1.1
    assert (learner.lr, learner.gamma) == (4e-5, 0.9)
    replayed = learner.gradient_steps * learner.minibatch_size * learner.sequence_length
    assert replayed / learner.batch_size == 512


@pytest.mark.parametrize(
    ("spaces", "options", "message"),
    [
        (Spaces(gym.Discrete(2), gym.Box(0, np.inf, (1,))), {}, "bounded Box"),
        (Spaces(gym.Discrete(2), gym.Discrete(2), True), {"action_repeat": 2}, "action_repeat=1"),
        (Spaces(gym.Box(0, 255, (210, 160, 3), np.uint8), gym.Discrete(2)), {}, "up to 96 pixels"),
        (None, {"normalize_reward": True}, "rewards of any size"),
    ],
)
def test_what_cannot_work_is_refused(spaces, options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: rlnb.DreamerV3(**options).init(jax.random.key(0), spaces))


class Blank(rlnb.Env):
    """Shows zeros, and pays the first number of the action."""

    observation_space = gym.Dict(
        image=gym.Box(0, 255, (3, 12, 12), np.uint8),
        gear=gym.Discrete(3),
        speed=gym.Box(0, 1, (2,)),
    )
    action_space = gym.MultiDiscrete([2, 3])

    def sample_level(self, key):
        return np.int32(0)

    def reset(self, key, level):
        return level, zeros(self.observation_space)

    def step(self, key, state, action):
        return state, rlnb.Step(zeros(self.observation_space), 1.0 * action[0])


@slow
def test_it_learns_from_a_dict_with_an_image_and_can_be_explored():
    env = rlnb.wrappers.TimeLimit(Blank(), 10)
    run = rlnb.Run(env, LEARNER.replace(action_repeat=2), steps=960).train(progress=False)
    assert run.evaluate(episodes=8, greedy=True).episode_return.tolist() == [10] * 8
    found = run.imagine(run.rollout()[0], 3)
    assert found.steps[:2].tolist() == [2, 4] and abs(found.reward.mean() - 2) < 0.2
    assert found.obs["image"].mean() < 20 and not found.ending.any()
    explorer = run.explore()
    assert all(len(explorer[view].outputs()["image/png"]) > 4000 for view in explorer.names)


@slow
def test_a_sweeps_member_is_the_run_alone(tmp_path):
    member = rlnb.sweep("Pendulum", LEARNER, steps=64, seeds=2, progress=False).runs[1]
    added = {k: x for k, x in member.settings.items() if k.startswith("eval_")}
    alone = rlnb.Run("Pendulum", LEARNER, steps=64, seed=1, **added).train(progress=False)
    assert_close_runs(member, alone, tmp_path, 1e-2)


@slow
def test_it_takes_gymnasiums_masks_with_a_buffer_on_the_host():
    learner = LEARNER.replace(buffer_on="host")
    run = rlnb.Run(GymRooms, learner, steps=256, outcomes=("illegal",)).train(progress=False)
    assert_never_illegal(run)
