"""Figures are right, and a run that cannot give any says so."""

import math
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import tiny

import rlnb
from rlnb.analysis.diagnosis import diagnose
from rlnb.curricula.contract import Played
from rlnb.experience.collector import Episodes
from rlnb.experience.queue import LevelQueue
from rlnb.runs.inspection import run_html
from rlnb.studies.scores import Scored, score_of
from rlnb.training import schedule as work
from rlnb.training.metrics import History
from rlnb.training.reports import Report
from rlnb.utils.files import shipped
from rlnb.views.curves import plot_curves
from rlnb.views.plots import live

SMALL = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
DQN = rlnb.DQN(num_envs=2, hidden=(4,), buffer_size=64, learning_starts=8, gradient_steps=1)


@contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def table(success, episodes, **columns):
    """Metrics in which a win takes 10 steps and a failure 100."""
    success = np.array(success, float)
    rows = {"step": 700 * np.arange(1, len(success) + 1), "seconds": 0.0}
    rows |= {"episode_return": success, "episode_length": 100 - 90 * success, "success": success}
    return pd.DataFrame(rows | {"crash": 1 - success, "episodes": episodes} | columns)


def one_win_in_ten(cycles):
    """Three rows with a win each, and then 27 episodes that reach the time limit together."""
    return table([1, 1, 1, 0] * cycles, [1, 1, 1, 27] * cycles)


def history_of(ended, success, period):
    """The history of updates of one step. Both arrays are [updates, envs]."""
    ended, success = np.array(ended, bool)[:, None], np.array(success, np.float32)[:, None]
    episodes = Episodes(ended, np.nan_to_num(success), 1 * ended, success, ended, {})
    count = len(ended)
    values = {"step": ended.shape[2] * np.arange(1, count + 1), "seconds": np.zeros(count)}
    return History().with_updates(Report(episodes, {}, {}, np.zeros(count)), values, period)


def test_a_score_weighs_rows_by_their_episodes():
    run = SimpleNamespace(metrics=table([1, 0, 1 / 3, 0], [1, 1, 3, 26], loss=[1, 2, 3, 6]))
    scores = [score_of(run, name, 1) for name in ("success", "episode_return", "crash", "loss")]
    assert scores == pytest.approx([2 / 31, 2 / 31, 29 / 31, 3])


def test_an_episode_that_reported_no_success_has_no_weight():
    nan = [np.nan] * 4
    history = history_of(np.ones((6, 4)), [nan, nan, nan, [1] * 4, [0] * 4, [0] * 4], period=8)
    assert score_of(SimpleNamespace(metrics=history.metrics()), "success", 1) == 4 / 12


@pytest.mark.parametrize("cycles", [5, 25, 500])
def test_every_curve_weighs_rows_by_their_episodes(cycles):
    metrics = one_win_in_ten(cycles)
    setting = Scored({}, {})
    setting.tasks["task"] = [(SimpleNamespace(metrics=metrics), 0.1)]
    np.testing.assert_allclose(setting.curve("success", "step", 0.95)[1].value, 0.1)
    for line in plot_curves(metrics, "success").axes[0].lines:
        np.testing.assert_allclose(line.get_ydata(), 0.1)
    np.testing.assert_allclose(live._line(metrics, "success")[:, 1], 0.1)
    smooth = plot_curves(metrics, "success", smooth=4).axes[0].lines[-1].get_ydata()
    np.testing.assert_allclose(smooth[2:-2], 0.1)


def test_the_card_weighs_rows_by_their_episodes():
    facts = dict.fromkeys(["environment", "learner", "curriculum", "seed", "parameters"], 1)
    facts |= dict.fromkeys(["step", "budget", "seconds", "steps per second"], 1)
    assert "success rate 0.1<" in run_html(facts, one_win_in_ten(80))


def test_a_diagnosis_weighs_rows_by_their_episodes():
    # Wins stay at one in ten, but late ones are spread over more rows.
    metrics = table([0.1] * 48 + [1, 1, 1, 0] * 12, [30] * 48 + [1, 1, 1, 27] * 12)
    assert "have not improved on 0.1" in repr(diagnose(metrics.round(6)))


class PaysItsSeed(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.pay = seed % 2**20
        return 0, {}

    def step(self, action):
        return 0, self.pay, True, False, {}


@pytest.mark.parametrize(
    ("parts", "played"),
    [
        ({"env": PaysItsSeed}, (100, 1)),
        ({"eval_greedy": True}, (100, 1)),
        ({"learner": DQN}, (100, 1)),
        ({}, (25, 4)),
    ],
)
def test_periodic_evaluation_plays_distinct_episodes(parts, played, monkeypatch):
    asked = []

    def evaluate(env, policy, levels, episodes, **options):
        asked.append((len(levels), episodes))
        if "env" not in parts:
            return pd.DataFrame({"level": ["0"], "episode_length": 1})
        episodes = rlnb.evaluate(env, policy, levels, episodes=episodes, **options)
        assert episodes.episode_return.nunique() == 100
        return episodes

    monkeypatch.setattr(work, "evaluate", evaluate)
    trainer = tiny("goal", eval_every=64, **parts)._trainer
    history = history_of([[1]], [[1]], period=1)
    work.with_evaluation(trainer.config, trainer.run_state.after(None, history))
    assert asked == [played]


def test_a_callback_reads_nan_between_evaluations():
    seen = []

    def read(run, row):
        seen.append(row["eval/random/episode_return"])
        with pytest.raises(KeyError, match="Did you mean"):
            row["eval/random/episode_retrun"]

    run = tiny("goal", steps=256, log_every=64, eval_every=128, callbacks=read)
    column = run.train(progress=False).metrics["eval/random/episode_return"]
    assert list(map(math.isnan, seen)) == [True, False, True, False]
    np.testing.assert_array_equal(seen, column)


def test_a_budget_too_small_for_accel_gets_a_refusal_and_a_diagnosis():
    class Mutable(rlnb.probes.Coin):
        def mutate(self, key, level):
            return level / 2

    with pytest.raises(ValueError, match=r"learns nothing .* 250 updates, and the run has 63"):
        rlnb.Run(Mutable(), SMALL, rlnb.ACCEL(buffer_size=4000), steps=63 * 64)
    with no_warning():
        rlnb.ACCEL().review(Mutable(), SMALL, 1000 * 64)
    metrics = table([0.2] * 63, 30, loss=np.nan, replayed=0, buffer_score=0.1)
    (finding,) = diagnose(metrics)
    assert "No update has learnt" in finding and "buffer_size" in finding


def test_a_diverged_q_is_named():
    rising = np.linspace(0, 1, 40)
    assert "Q has diverged to 4.5e+09" in repr(diagnose(table(rising, 30, q=4.5e9)))
    assert diagnose(table(rising, 30, q=rising)) == []
    # A reward of 1 a step, cut after 5 steps, is worth 100.
    cut = pd.DataFrame({"episode_return": 5 * rising, "episode_length": 5, "q": 100})
    assert diagnose(cut) == []


def test_mastering_the_levels_that_can_be_solved_is_no_fault():
    learnt = np.minimum(np.linspace(0.2, 3, 40), 1)
    refresh = {"selected_learnability_mean": 1 - learnt, "sampled_success_mean": 0.8 * learnt}
    assert "always or never" not in repr(diagnose(table(learnt, 30, **refresh)))


def test_no_verdict_rests_on_a_stale_refresh():
    first = [0] + [np.nan] * 39
    refresh = {"selected_learnability_mean": first, "sampled_success_mean": first}
    assert diagnose(table(np.linspace(0, 0.8, 40), 30, **refresh)) == []
    assert "too hard" in repr(diagnose(table([0.01] * 40, 30, **refresh)))


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped("agents"))
def test_a_pretrained_agent_gets_no_false_alarm(name):
    assert rlnb.pretrained(name).diagnose() == []


@pytest.mark.parametrize(
    ("learner", "cause", "ignored"),
    [
        (rlnb.PPO, {"network": nn.Dense(1)}, {"hidden": (8,)}),
        (rlnb.SAC, {"network": nn.Dense(1)}, {"hidden": (8,)}),
        (rlnb.SAC, {"learn_temperature": False}, {"target_entropy": -1}),
        (rlnb.DQN, {"variance": True}, {"huber_delta": 1}),
    ],
)
def test_an_ignored_option_gets_a_warning(learner, cause, ignored):
    with pytest.warns(UserWarning, match=f"ignores {next(iter(ignored))}="):
        learner(**cause, **ignored)
    with no_warning():
        learner(**cause)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("DoorKey", None), ("gymnasium:CartPole-v1", 500), ("gymnax:CartPole-v1", 500)],
)
def test_plr_refuses_rollouts_shorter_than_the_time_limit(name, limit):
    if name.startswith("gymnax"):
        pytest.importorskip("gymnax")
    env = rlnb.make(name)
    limit = limit or 10 * env.size**2  # MiniGrid's.
    with pytest.raises(ValueError, match=f"Use rollout_steps={limit} "):
        rlnb.Run(env, SMALL, rlnb.PLR(buffer_size=8), steps=1e6)
    with no_warning():
        rlnb.PLR().review(env, SMALL.replace(rollout_steps=limit), 10**9)


def test_the_time_limit_is_the_shortest_of_all_wrappers():
    pendulum, limited = rlnb.make("Pendulum"), rlnb.wrappers.TimeLimit
    assert [limited(pendulum, n).longest_episode() for n in (50, 900)] == [50, 200]
    assert rlnb.wrappers.RescaleAction(pendulum).longest_episode() == 200
    assert rlnb.probes.Constant().longest_episode() is None


@pytest.mark.parametrize("learner", [DQN, rlnb.OWL(DQN), rlnb.SAC(), rlnb.DreamerV1()], ids=type)
def test_plr_refuses_a_learner_with_no_advantages(learner):
    with pytest.raises(ValueError, match="needs values and advantages"):
        rlnb.Run(rlnb.probes.Coin(), learner, rlnb.PLR(), steps=1e9)
    rlnb.PLR(score=lambda played, best: best).review(rlnb.probes.Coin(), learner, 10**9)


def test_a_replay_adds_to_staleness_once():
    env, key, learner = rlnb.probes.Coin(), jax.random.key(0), SMALL.replace(num_envs=2)
    plr = rlnb.PLR(
        buffer_size=4, min_fill=1, replay_probability=1, staleness_coef=0, temperature=0.01,
        score=lambda played, best: played.plan.queue.levels,
    )  # fmt: skip
    ones = jnp.ones((1, 2))
    episodes = Episodes(ones > 0, ones, ones, None, ones, {})

    @jax.jit
    def update(state, key):
        state, plan = plr.plan(state, key, env, learner)
        return plr.observe(state, key, env, Played(plan, None, episodes, None, None))[0]

    state = plr.init(key, env, learner)
    for key in jax.random.split(jax.random.key(1), 3):
        state = update(state, key)
    # Four new levels leave 3, 2, 1, 0. Then the best one is replayed twice.
    expected = np.array([5, 4, 3, 2])
    expected[state.buffer.entries.scores.argmax()] = 0
    assert state.buffer.staleness.tolist() == expected.tolist()


def test_owl_names_a_task_that_was_not_announced():
    class Unannounced(rlnb.Curriculum):
        def plan(self, state, key, env, learner):
            levels = jnp.zeros(learner.num_envs, jnp.int32)
            return state, rlnb.Plan(LevelQueue.replaying(levels), task=1)

    learner = rlnb.OWL(DQN, heads=2, penalty=None)
    run = rlnb.Run(rlnb.probes.RandomGoal(), learner, Unannounced(), steps=64)
    with pytest.raises(ValueError, match=r"Plan\(task=...\).*new_task="):
        run.train(progress=False)
    assert run.step == 0
