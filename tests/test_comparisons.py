"""Sweeps, comparisons and searches score what can be compared, with intervals that cover."""

import json
import signal
import sys
import time
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from IPython.core.interactiveshell import InteractiveShell
from scipy import stats
from traitlets.config import Config

import rlnb
from rlnb.analysis.forks import chance_of_success
from rlnb.analysis.statistics import improvement, iqm, profile
from rlnb.curricula.contract import Refreshed
from rlnb.envs.levels import LevelSet
from rlnb.studies.comparable import Conditions
from rlnb.studies.opening import Record

pytestmark = pytest.mark.filterwarnings("ignore:Too few seeds")

SMALL = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
GOAL = rlnb.probes.RandomGoal()
QUIET = {"progress": False, "together": 1}
ON_RANDOM = "eval/random/episode_return"


class Pays(rlnb.probes.RandomGoal):
    """Pays the level, 0 or 1, whatever the agent does. So all agents are equally good."""

    tip: float = rlnb.option(default=0.0, traced=True)

    def step(self, key, state, action):
        state, step = super().step(key, state, action)
        return state, step.replace(reward=state + jnp.float32(self.tip))


class Picks(rlnb.Uniform):
    """Trains on one level only, and spends 100 steps on each of its refreshes."""

    level: int = rlnb.option(default=0, traced=True)

    def draw(self, key, env, count, pool=None):
        return jnp.full(count, self.level, jnp.int32)

    def refresh_period(self, env, learner):
        return 2

    def refresh(self, state, key, env, policy):
        return Refreshed(state, scoring_steps=100)


CURRICULA = {"curriculum": {"poor": Picks(level=0), "rich": Picks(level=1)}}


def curricula(**options):
    return rlnb.sweep(Pays(), SMALL, steps=256, seeds=2, grid=CURRICULA, **QUIET | options)


def search(env=GOAL, **options):
    usual = {"steps": 256, "space": {"lr": [0.01, 0.02]}, "trials": 2, "fresh_seeds": 0}
    return rlnb.tune(env, SMALL, **usual | QUIET | options)


def assert_tie(table):
    assert table.iqm.nunique() == 1 and 0.3 < table.iqm[0] < 0.7 and table.p_better[1] == 0.5
    assert set(table.metric) == {ON_RANDOM}


@pytest.mark.integration
def test_curricula_are_scored_on_shared_levels(tmp_path):
    study = curricula(dir=tmp_path)
    assert_tie(table := study.summary())
    assert study.summary("episode_return").iqm.tolist() == [0, 1]
    assert study.improvement()[["metric", "p_better"]].to_numpy().tolist() == [[ON_RANDOM, 0.5]] * 2
    assert table.total_steps.tolist() == [256 + 200] * 2
    assert table.seconds[0] == np.mean([run.metrics.seconds.iloc[-1] for run in study.runs[:2]])
    for line in study.plot(kind="curves", x="total_steps").axes[0].lines:
        assert line.get_xdata()[[0, -1]].tolist() == [64 + 100, 256 + 200]
        np.testing.assert_allclose(line.get_ydata(), table.iqm[0])
    assert rlnb.load_sweep(tmp_path).summary().equals(table)  # Without the user's code.
    assert curricula(dir=tmp_path).summary().equals(table)

    with_rule = rlnb.compare({"ours": study, "rule": lambda obs: 0})
    assert with_rule.summary().iqm.tolist() == [table.iqm[0]] * 3
    with pytest.raises(ValueError, match="curriculum chose"):
        with_rule.summary("success")


@pytest.mark.integration
def test_runs_that_never_evaluated_themselves_are_scored_on_shared_levels(tmp_path):
    """Their folder is a sweep's from before sweeps evaluated."""
    for name, curriculum in CURRICULA["curriculum"].items():
        for seed in range(2):
            home = tmp_path / f"curriculum={name},seed={seed}"
            run = rlnb.Run(Pays(), SMALL, curriculum, steps=256, seed=seed, dir=home)
            run.train(128, progress=False)
    study = curricula(dir=tmp_path)
    assert_tie(study.summary())
    assert_tie(rlnb.compare(study.runs).summary())
    assert len(study.plot(labels={"episode_return": "return"}).axes) == 3
    (point, _) = study.plot(kind="curves", x="total_steps").axes[0].lines
    assert point.get_xydata().tolist() == [[456, study.summary().iqm[0]]]
    with pytest.raises(rlnb.CheckpointError, match=r"must be evaluated.*load_sweep\(dir, env="):
        rlnb.load_sweep(tmp_path).summary()
    assert_tie(rlnb.load_sweep(tmp_path, env=Pays(), curriculum=Picks()).summary())


@pytest.mark.integration
def test_exploration_noise_does_not_count_against_a_learner():
    learner = rlnb.PQN(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1, lr=0.03)
    grid = {"final_epsilon": [0.0, 1.0]}
    study = rlnb.sweep(GOAL, learner, steps=3200, seeds=1, grid=grid, **QUIET)
    assert study.summary().iqm.tolist() == [1, 1]
    assert study.summary("episode_return").iqm[1] < 0.7


@pytest.mark.integration
def test_a_stopped_sweep_is_scored_with_its_own_evaluation_settings():
    rich = LevelSet(Pays(), jnp.ones(1, jnp.int32))
    options = {"eval_env": Pays(tip=5.0), "eval_levels": rich, "eval_every": 128}
    study = curricula(until=128, **options)
    for step in (128, 192, 256):  # At 192 the last row has no evaluation.
        table = study.train(step, progress=False).summary()
        assert table.iqm.tolist() == [6, 6] and set(table.metric) == {"eval/episode_return"}
    with_rule = rlnb.compare({"ours": study, "rule": lambda obs: 0})
    assert with_rule.summary().iqm.tolist() == [6] * 3


@pytest.mark.integration
def test_a_record_has_the_exploration_noise_of_its_learner(tmp_path):
    learner = rlnb.PQN(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
    run = rlnb.Run(Pays(), learner, steps=64)
    (record,) = rlnb.compare(run.save(tmp_path)).runs
    assert isinstance(record, Record) and "final_epsilon" in Conditions.of_run(record).noise
    assert Conditions.of_run(record) == Conditions.of_run(run)


@pytest.mark.integration
def test_tasks_in_two_orders_are_scored_on_those_tasks():
    levels = LevelSet(Pays(), jnp.array([1, 0, 1, 1], jnp.int32))
    orders = {"up": levels, "down": levels[::-1]}
    grid = {"curriculum": {k: rlnb.Tasks(x, steps_per_task=64) for k, x in orders.items()}}
    study = rlnb.sweep(Pays(), SMALL, steps=128, seeds=1, grid=grid, **QUIET)
    assert [run.metrics["eval/episode_return"].iloc[-1] for run in study.runs] == [0.75, 0.75]
    assert study.summary().iqm.tolist() == [0.75, 0.75]


@pytest.mark.integration
def test_a_fixed_spread_does_not_count_against_a_learner():
    class Calm(rlnb.probes.RandomGoal):
        """Charges for any action but 0, which is the greedy one of a new network."""

        action_space = Box(-1, 1, (1,))

        def step(self, key, state, action):
            state, step = super().step(key, state, 0)
            return state, step.replace(reward=-jnp.abs(action[0]))

    learner, grid = SMALL.replace(lr=0.0, learn_std=False), {"initial_log_std": [-3.0, 0.0]}
    study = rlnb.sweep(Calm(), learner, steps=64, seeds=1, grid=grid, **QUIET)
    assert study.summary().iqm.nunique() == 1 and study.summary().iqm[0] > -0.05
    assert study.summary("episode_return").iqm[1] < -0.4


@pytest.mark.integration
def test_the_shared_levels_are_the_ones_that_the_user_named():
    rich = LevelSet(Pays(), jnp.ones(1, jnp.int32))
    grid, options = {"level": [0, 1]}, {"steps": 64, "seeds": 1, **QUIET}
    table = rlnb.sweep(Pays(), SMALL, Picks(levels=rich), grid=grid, **options).summary()
    assert table.iqm.tolist() == [1, 1] and table.metric[0] == "eval/episode_return"
    tips = {"tip": [0.0, 5.0]}
    assert_tie(rlnb.sweep(Pays(), SMALL, grid=tips, eval_env=Pays(), **options).summary())


@pytest.mark.integration
def test_a_member_is_not_charged_for_the_time_of_another(monkeypatch):
    clock, jump = time.perf_counter, [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + jump[0])

    class Slow(rlnb.Uniform):
        """Each refresh seems to take `hours`."""

        hours: float = rlnb.option(default=0.0, traced=True)

        def refresh_period(self, env, learner):
            return 1

        def refresh(self, state, key, env, policy):
            jump[0] += 3600 * self.hours
            return Refreshed(state)

    options = {"steps": 128, "seeds": 1, "grid": {"hours": [0, 1]}, "eval_every": 128}
    study = rlnb.sweep(GOAL, SMALL, Slow(), together=2, progress=False, **options)
    assert [run.metrics.seconds.max() // 3600 for run in study.runs] == [0, 2]


@pytest.mark.integration
def test_named_groups_mix_neither_settings_nor_scales():
    def runs(tip, lr):
        return rlnb.sweep(Pays(tip=tip), SMALL.replace(lr=lr), steps=64, seeds=2, **QUIET)

    table = rlnb.compare({"a": [runs(0, 0.1), runs(0, 0.2)], "b": runs(0, 0.1)}).summary()
    assert table.seeds.tolist() == [2, 2, 2] and table.lr[:2].tolist() == [0.1, 0.2]
    table = rlnb.compare({"a": [runs(0, 0.1), runs(100, 0.1)]}).summary()
    assert table.tasks.tolist() == [1, 1] and set(table.metric) == {"episode_return"}


@pytest.mark.integration
@pytest.mark.parametrize("space", [CURRICULA, {"tip": [0.0, 5.0]}], ids=["curriculum", "env"])
def test_a_search_scores_its_trials_on_shared_levels(space):
    result = search(Pays(), space=space, fresh_seeds=1)
    scores = [*result.trials.score, result.score.value]
    assert len(set(scores)) == 1 and 0.3 < scores[0] < 0.7
    assert set(result.trials.metric) == {ON_RANDOM}
    assert set(result.trials.total_steps) == {456 if space is CURRICULA else 256}
    result.plot(labels={"episode_return": "return"})


@pytest.mark.integration
def test_a_search_of_the_first_format_is_scored_again(tmp_path):
    options = {"space": CURRICULA, "dir": tmp_path}
    assert set(search(Pays(), **options, metric="episode_return").trials.score) == {0, 1}
    saved = json.loads((path := tmp_path / "tune.json").read_text())
    fields = "point", "state", "scores", "curve", "error"
    trials = [{name: x[name] for name in fields} for x in saved["trials"]]
    path.write_text(json.dumps(saved | {"format": 1, "trials": trials}))
    for _ in range(2):
        table = search(Pays(), **options).trials
        assert table.score.nunique() == 1 and set(table.state) == {"complete"}


@pytest.mark.integration
def test_trials_have_equal_budgets(tmp_path):
    with pytest.raises(ValueError, match=r"unequal steps.*Use steps=16384"):
        search(space={"rollout_steps": [8, 512]})
    result = search(space={"rollout_steps": [8, 16]}, steps=440, dir=tmp_path)
    runs = rlnb.compare(tmp_path / "trials").runs
    assert [run.step for run in runs] == result.trials.step.tolist() == [512, 512]
    assert search(steps=200).trials.step.tolist() == [256, 256]


@pytest.mark.integration
@pytest.mark.parametrize("step", [64, 128], ids=["between rungs", "at a rung"])
def test_a_trial_that_a_callback_stops_cannot_win(step):
    def stop(run, row):
        return run.learner.lr == 0.02 and run.step == step

    result = search(steps=512, callbacks=stop, metric=lambda run: run.learner.lr)
    table = result.trials.set_index("lr")
    assert (table.state[0.02], table.step[0.02], result.best.lr) == ("stopped", step, 0.01)
    result.plot().draw_without_rendering()
    with pytest.raises(ValueError, match="a callback stopped 2 of 2"):
        search(callbacks=lambda run, row: True)


@pytest.mark.integration
@pytest.mark.parametrize("fault", [lambda: np.nan, lambda: 1 / 0], ids=["NaN", "raises"])
def test_a_metric_that_fails_for_the_first_trial_fails_that_trial(fault, tmp_path):
    def metric(run):
        return fault() if "trial=0" in run.name else 1.0

    for _ in range(2):
        with pytest.warns(UserWarning, match="1 of 2 trials failed"):
            result = search(metric=metric, parallel=1, dir=tmp_path)
        assert result.trials.state.tolist() == ["failed", "complete"]


@pytest.mark.integration
def test_a_metric_that_always_raises_ends_the_search_early():
    seen = []

    def metric(run):
        seen.append(run)
        return 1 / 0

    with pytest.raises(ZeroDivisionError):
        search(metric=metric, space={"lr": np.linspace(0.01, 0.1, 50)}, trials=50, parallel=1)
    assert len(seen) == 5


@pytest.mark.parametrize(
    ("option", "call"),
    [
        ("fresh_seeds", lambda: search(fresh_seeds=10**6, metric="no such column")),
        ("trials", lambda: search(trials=10**6)),
        ("seeds", lambda: rlnb.sweep(GOAL, None, steps=1, seeds=10**5)),
        ("seeds", lambda: rlnb.sweep(GOAL, None, steps=1, seeds=range(10**6))),
        ("grid", lambda: rlnb.sweep(GOAL, None, steps=1, seeds=1, grid={"lr": range(10**6)})),
        ("grid", lambda: rlnb.sweep(GOAL, None, steps=1, seeds=999, grid={"lr": range(999)})),
    ],
)
def test_an_oversized_study_is_refused(option, call):
    with pytest.raises(ValueError, match=rf"{option}.* (at most|more than)"):
        call()


@pytest.fixture
def shell(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    InteractiveShell.clear_instance()
    signal.signal(signal.SIGINT, before)


@pytest.mark.integration
@pytest.mark.parametrize("noun", ["run", "sweep", "search"])
def test_the_advice_after_a_stop_works_after_another_error(noun, shell, capsys):
    stops = [128]

    def interrupt(run, row):
        if run.step in stops:
            stops.clear()
            signal.raise_signal(signal.SIGINT)

    options = {"steps": 256, "callbacks": interrupt}
    shell.user_ns["start"] = {
        "run": lambda: rlnb.Run(GOAL, SMALL, **options).train(progress=False),
        "sweep": lambda: rlnb.sweep(GOAL, SMALL, seeds=2, **options | QUIET),
        "search": lambda: search(**options),
    }[noun]
    shell.run_cell("result = start()")
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert not shell.run_cell("misspelt").success
    (call,) = (word for word in line.split() if word.endswith(".train()"))
    shell.run_cell(f"result = {call}").raise_error()
    result = shell.user_ns["result"]
    if noun == "search":
        assert result.trials.score.equals(search().trials.score)
    else:
        assert result.step == result.steps


def two_modes(rng, size):
    return rng.normal(rng.random(size) > 0.3, 0.1)


def five_tasks(rng, size):
    return rng.normal(size=size) + np.arange(5)[:, None, None]


def assert_covers(low, high, truth):
    """For some hundreds of 95% intervals, or none. The margin is three standard errors."""
    if not np.isnan(low).all():
        assert np.mean((low <= truth) & (truth <= high)) > 0.95 - 3 * np.sqrt(0.0475 / len(low))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 8])
@pytest.mark.parametrize(
    ("draw", "tasks"),
    [
        (lambda rng, size: rng.normal(size=size), 1),
        (lambda rng, size: rng.exponential(size=size), 1),
        (two_modes, 1),
        (two_modes, 2),
        (two_modes, 3),
        (five_tasks, 5),
    ],
    ids=["normal", "skewed", "two modes", "two tasks", "three tasks", "five tasks"],
)
def test_the_interval_of_the_iqm_covers(draw, tasks, seeds, monkeypatch):
    monkeypatch.setattr("rlnb.analysis.statistics.RESAMPLES", 500)
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(draw(rng, (tasks, 10**5, 1)).ravel(), 0.25)
    _, low, high = iqm(list(draw(rng, (tasks, seeds, 600))))  # As 600 points of a curve.
    assert_covers(low, high, truth)
    assert seeds < 5 or np.isfinite(low).all()


@pytest.mark.parametrize("seeds", [1, 3, 5, 10])
@pytest.mark.parametrize("chance", [0.5, 0.8, 0.95])
def test_the_intervals_of_shares_and_chances_cover(seeds, chance):
    rng, gap = np.random.default_rng(0), np.sqrt(2) * stats.norm.ppf(chance)
    found = [improvement([x + gap], [y]) for x, y in rng.normal(size=(300, 2, seeds))]
    assert_covers(*np.transpose(found)[1:], chance)
    wins = rng.binomial(seeds, chance, 1000)
    bands = [profile([1.0 * (np.arange(seeds) < k)], np.array([0.5])) for k in range(seeds + 1)]
    assert_covers(*np.array(bands)[wins, 1:, 0].T, chance)


def test_the_interval_of_a_forks_chance_covers():
    """Wilson's interval covers on average over the chances."""
    futures = [[SimpleNamespace(success=n < k) for n in range(8)] for k in range(9)]
    found, rng = np.array([chance_of_success(x) for x in futures]), np.random.default_rng(0)
    chances = rng.random(2000)
    assert_covers(*found[rng.binomial(8, chances), 1:].T, chances)
