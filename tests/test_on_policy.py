"""VPG, A2C and PPO on the probes and on every kind of space, compiled and through Gymnasium."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, assert_same_run

import rlnb
from rlnb import probes
from rlnb.core.losses import Prediction, Target, value_loss

SMALL = {"num_envs": 8, "rollout_steps": 8, "hidden": (16,), "lr": 0.01, "gamma": 0.9}
LEARNERS = [rlnb.VPG, rlnb.A2C, rlnb.PPO]
PATHS = ["compiled", "gymnasium"]
MEMORY = {"rnn": "gru", "rnn_size": 8}


def values_are(obs, expected):
    return lambda policy: np.allclose(policy.value(obs), expected, atol=0.1)


def recalls(policy):
    _, memory = policy.act([[-1.0], [1.0]])
    return policy.act([[0.0], [0.0]], memory)[0].tolist() == [0, 1]


PROBES = {
    "limit": (rlnb.wrappers.TimeLimit(probes.Constant(), 5), values_are([[0.0]], [10])),
    "observation": (probes.ObservationReward(), values_are([[-1.0], [1.0]], [-1, 1])),
    "counter": (probes.Counter(), values_are([[0.0], [1.0], [2.0]], [0.81, 0.9, 1])),
    "action": (probes.ActionReward(), lambda policy: policy.act([[0.0]])[0].tolist() == [1]),
    "goal": (probes.RandomGoal(), lambda policy: policy.act([[0.0], [1.0]])[0].tolist() == [0, 1]),
    "bounds": (probes.ContinuousTarget(), lambda policy: abs(policy.act([[0.0]])[0] - 5) < 0.2),
    "recall": (probes.Recall(length=2), recalls),
}
# The whole grid takes minutes, so CI takes cases that cross it.
IN_CI = {
    (rlnb.VPG, "gymnasium", "limit"),
    (rlnb.VPG, "compiled", "recall"),
    (rlnb.A2C, "compiled", "bounds"),
    (rlnb.PPO, "gymnasium", "recall"),
}
TIERS = {"compiled": (), "gymnasium": pytest.mark.integration}
GRID = [(learner, path, probe) for learner in LEARNERS for path in PATHS for probe in PROBES]


@pytest.mark.parametrize(
    ("learner", "path", "probe"),
    [
        pytest.param(*case, marks=TIERS[case[1]] if case in IN_CI else pytest.mark.slow)
        for case in GRID
    ],
)
def test_probe(learner, path, probe):
    env, holds = PROBES[probe]
    source = env if path == "compiled" else lambda: rlnb.to_gymnasium(env)
    options = SMALL | (MEMORY if probe == "recall" else {})
    if (learner, probe) == (rlnb.PPO, "recall"):
        # With 16 gradient steps for each rollout, the usual rate can wreck a memory once learnt.
        options["lr"] = 0.003
    # A clipped Gaussian is best centred on its target only once it is narrow, and VPG's one Adam
    # step for each update narrows it slowly.
    slow = probe == "limit" or (learner, probe) == (rlnb.VPG, "bounds")
    run = rlnb.Run(source, learner(**options), steps=25_000 if slow else 8000)
    assert holds(run.train(progress=False).policy)


class Strict(gymnasium.Env):
    """Pays `pay(action)`, and refuses any action that is not in its space."""

    def __init__(self, observation_space, action_space, pay):
        self.observation_space, self.action_space, self.pay = observation_space, action_space, pay

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.obs, self.pay(action), True, False, {}


NESTED = spaces.Dict(
    a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (2, 2), np.int64)]),
    b=spaces.Box(-1, 1, (), np.float64),
    c=spaces.MultiBinary(2),
)
SPACES = {
    "start": (NESTED, spaces.Discrete(3, start=-7), -6),
    "multi": (spaces.Discrete(4), spaces.MultiDiscrete([2, 4], start=[1, -1]), [1, 2]),
    "binary": (spaces.Box(0, 255, (6, 6, 3), np.uint8), spaces.MultiBinary(3), [1, 0, 1]),
    "box": (
        spaces.Box(-1, 1, (1,)),
        spaces.Box(np.array([0.1, 0, -np.inf]), np.array([0.7, np.inf, np.inf]), dtype=float),
        [0.7, 1, -1],
    ),
}


@pytest.mark.integration
@pytest.mark.parametrize("kind", SPACES)
def test_every_kind_of_space_learns(kind):
    observations, actions, best = SPACES[kind]

    def make():
        return Strict(observations, actions, lambda action: -np.abs(action - np.array(best)).sum())

    run = rlnb.Run(make, rlnb.A2C(**SMALL, normalize_obs=True), steps=6000).train(progress=False)
    assert run.evaluate(episodes=8, greedy=True).episode_return.mean() > -0.3


@pytest.mark.parametrize(
    ("observations", "actions", "named"),
    [
        (spaces.Text(5), spaces.Discrete(2), "Text spaces"),
        (spaces.Dict(x=spaces.Sequence(spaces.Discrete(2))), spaces.Discrete(2), "Sequence spaces"),
        (spaces.Discrete(2), spaces.Text(5), "Text action spaces"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Text(5)]), "Text spaces"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, named):
    with pytest.raises(TypeError, match=named):
        rlnb.Run(lambda: Strict(observations, actions, float), rlnb.PPO(), steps=1)


def test_the_critic_has_its_own_rate_and_a_fixed_std_has_no_weights():
    learner = rlnb.A2C(**SMALL, value_lr=0, learn_std=False, initial_log_std=-1)
    run = rlnb.Run(probes.ContinuousTarget(), learner, steps=256)
    before, after = run.policy.params, run.train(progress=False).policy.params
    same = jax.tree.map(np.array_equal, before, after)
    assert {name for name in same if jax.tree.all(same[name])} == {"critic_trunk", "critic_output"}
    assert "log_std" not in after
    assert np.allclose(run.metrics.entropy, np.log(2 * np.pi * np.e) / 2 - 1)


TINY = rlnb.PPO(num_envs=2, rollout_steps=8, hidden=(4,), epochs=1, minibatches=1)


@pytest.mark.integration
def test_an_exception_in_the_environment_surfaces_and_leaves_the_run_whole(tmp_path, capsys):
    calls = []

    def pay_or_fail(action):
        calls.append(action)
        return np.nan if len(calls) == 150 else 1 / (len(calls) != 70)

    def make():
        return Strict(spaces.Discrete(2), spaces.Discrete(2), pay_or_fail)

    run = rlnb.Run(make, TINY, steps=320, dir=tmp_path)
    with pytest.raises(ZeroDivisionError) as caught:
        run.train(progress=False)
    assert caught.traceback[-1].name == "pay_or_fail"
    assert run.step <= 64 and rlnb.load(tmp_path, env=make).step == run.step
    with pytest.raises(rlnb.NonFiniteError, match="in a reward"):
        run.train(progress=False)
    assert run.train(progress=False).step == 320 and (run.metrics.episode_return == 1).all()


@pytest.mark.integration
def test_a_gymnasium_run_resumes_its_learner_exactly_and_says_what_it_cannot(tmp_path, capsys):
    learner = TINY.replace(normalize_obs=True, normalize_reward=True)
    run = rlnb.Run("gymnasium:Pendulum-v1", learner, steps=900, dir=tmp_path / "run")
    run.train(64, progress=False)
    loaded = rlnb.load(run.dir)
    assert_same_run(run, loaded, tmp_path)
    capsys.readouterr()
    loaded.train(progress=False)
    assert "start afresh" in capsys.readouterr().out
    assert loaded.episodes.step.tolist() == [464, 464, 864, 864]
    assert set(loaded.episodes.episode_length) == {200}


@pytest.mark.integration
def test_sfl_video_and_report_work_through_gymnasium(tmp_path):
    maze = rlnb.make("Maze", size=3, walls=1, max_steps=6)
    sfl = rlnb.SFL(num_levels=16, buffer_size=4, score_steps=32)
    run = rlnb.Run(lambda: rlnb.to_gymnasium(maze, "rgb_array"), TINY, sfl, steps=32)
    metrics = run.train(progress=False).metrics
    assert metrics.selected_learnability_mean[0] > metrics.sampled_learnability_mean[0]
    level = run.buffer_levels[0]
    (episode,), video = run.rollout(level), run.video(level, fps=0.5)
    assert len(video.frames) == len(episode) + 1
    assert np.array_equal(video.frames[0], run.env.render_level(level.level(0)))
    assert "Learnable levels" in run.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_id_that_is_registered_again_gets_a_new_network():
    for count in (2, 5):
        options = {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(count)}
        gymnasium.register("Edited-v0", Strict, kwargs=options | {"pay": float})
        run = rlnb.Run("gymnasium:Edited-v0", TINY, steps=1)
        assert run.policy.params["actor_output"]["bias"].shape == (count,)


@pytest.mark.integration
def test_a_mujoco_preset_trains():
    run = rlnb.preset("hopper-a2c", steps=6000).train(progress=False)
    returns = run.episodes.episode_return
    assert returns.tail(20).mean() > 2 * returns.head(20).mean()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "bar"), [("CartPole", 475), ("Acrobot", -90), ("Pendulum", -200)])
def test_ppo_with_no_options_solves_the_classic_tasks(name, bar):
    run = rlnb.Run(name, rlnb.PPO(), steps=1e6).train(progress=False)
    assert run.evaluate(greedy=True).episode_return.mean() >= bar


def test_the_loss_to_edit_on_the_page_of_ppo_is_the_librarys():
    cells = json.loads((ROOT / "nbs/api/learners/on_policy/ppo.ipynb").read_text("utf-8"))["cells"]
    (code,) = (text for x in cells if (text := "".join(x["source"])).startswith("def my_loss"))
    exec(code, page := {"jnp": jax.numpy, "value_loss": value_loss})
    numbers = np.random.default_rng(0).normal(size=(7, 50))
    given = Prediction(*numbers[:3]), Target(*numbers[3:])
    options = {"clip_ratio": 0.3, "clip_value": 0.4, "value_coef": 2, "entropy_coef": 3}
    mine, metrics = page["my_loss"](*given, **options)
    ours, known = rlnb.ppo_loss(*given, **options)
    assert np.allclose([mine, *metrics.values()], [ours, *map(known.get, metrics)])
