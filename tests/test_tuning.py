"""A search is the same however it is timed, stopped or placed, and its trials are ordinary runs."""

import json
import shlex
import signal
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close_runs, assert_same_run, forbid_compiling
from optuna.distributions import FloatDistribution

import rlnb
from rlnb.cli import main
from rlnb.utils.devices import on_cpu

ENV = rlnb.probes.RandomGoal()
SMALL = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
SPACE = {"lr": FloatDistribution(1e-4, 0.1, log=True), "clip_ratio": [0.1, 0.3]}
SETTINGS = {"steps": 512, "space": SPACE, "trials": 6, "parallel": 4, "together": 2}
SETTINGS |= {"fresh_seeds": 2, "progress": False}


def search(env=ENV, learner=SMALL, **options):
    return rlnb.tune(env, learner, **SETTINGS | options)


def untimed(result):
    return result.trials.drop(columns="seconds")


@pytest.fixture(scope="module")
def whole():
    return search()


@pytest.mark.integration
def test_a_stopped_search_resumes_to_the_same_bits(whole, tmp_path, monkeypatch, capsys):
    forbid_compiling(monkeypatch)
    # With one core, the timing differs too.
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)
    home, stops = tmp_path / "search", [("trial=4,seed=0", 64), ("seed=2", 192)]

    def interrupt(run, row):  # In a round that mixes old and new trials, and on a fresh seed.
        if stops and run.name.endswith(stops[0][0]) and run.step == stops[0][1]:
            stops.pop(0)
            signal.raise_signal(signal.SIGINT)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            search(dir=home, callbacks=interrupt)
    resumed = search(dir=home, parallel=None, together=None)
    assert "where 6 trials have ended" in capsys.readouterr().out
    assert untimed(resumed).equals(untimed(whole)) and resumed.score.value == whole.score.value
    assert_same_run(resumed.runs[1], whole.runs[1], tmp_path)

    assert set(whole.trials.state) == {"complete", "pruned"}
    for number, row in whole.trials.iterrows():  # A pruned trial trained no further.
        run = rlnb.load(home / "trials" / f"trial={number},seed=0")
        assert (run.step, run.learner.lr) == (row.step, row.lr)
        assert row.score == pytest.approx(run.metrics.episode_return.iloc[-1])

    with pytest.raises(rlnb.CheckpointError, match="holds a search"):
        rlnb.Run(ENV, SMALL, steps=64, dir=home)
    (home / "trials").rename(home / "moved")
    with pytest.raises(rlnb.CheckpointError, match="lacks the run of trial"):
        search(dir=home)
    (home / "moved").rename(home / "trials")

    for change, message in [
        ({"learner": SMALL.replace(gamma=0.5)}, r"learner\.gamma: saved 0\.99"),
        (
            {"space": SPACE | {"clip_ratio": [0.1, 0.2]}},
            r"space: saved .*0\.1, 0\.3.*given .*0\.1, 0\.2",
        ),
        ({"metric": lambda run: 1.0}, "metric"),
        ({"seeds": 2}, "seeds"),
    ]:
        with pytest.raises(rlnb.CheckpointError, match=message):
            search(dir=home, **change)
    with pytest.raises(rlnb.CheckpointError, match="holds a search"):
        rlnb.sweep(ENV, SMALL, steps=64, seeds=1, dir=home)
    with pytest.raises(rlnb.CheckpointError, match="holds a run"):
        search(dir=resumed.runs[0].dir)
    assert untimed(search(dir=home, trials=7, fresh_seeds=0))[:6].equals(untimed(whole))


@pytest.mark.integration
def test_the_winner_is_measured_as_ordinary_runs_on_new_seeds(whole, tmp_path):
    complete = whole.trials[whole.trials.state == "complete"]
    assert whole.best == SMALL.replace(**complete.loc[complete.score.idxmax(), list(SPACE)])
    alone = [rlnb.Run(ENV, whole.best, steps=512, seed=n).train(progress=False) for n in (1, 2)]
    assert_close_runs(whole.runs[0], alone[0], tmp_path)
    assert whole.score.value == np.mean([x.metrics.episode_return.iloc[-1] for x in alone])
    assert rlnb.compare(whole).runs == whole.runs


@pytest.mark.integration
def test_a_nan_or_an_impossible_combination_fails_its_trial_alone(whole):
    # Adam's first step is as long as the rate, so 3e38 overflows. Evaluation has no levels.
    space = {"learner": {"fine": SMALL, "wild": SMALL.replace(lr=3e38)}, "eval_every": [None, 256]}
    with pytest.warns(UserWarning, match="3 of 4 trials failed"):
        result = search(space=space, eval_random_levels=0, fresh_seeds=0)
    table = result.trials.fillna({"eval_every": 0}).set_index(["learner", "eval_every"])
    assert table.state["fine", 0] == "complete" and "A NaN" in table.error["wild", 0]
    assert "eval_every needs" in table.error["fine", 256] and result.best == SMALL
    healthy = search(space={"lr": [SMALL.lr, 0.1]}, fresh_seeds=0).trials.set_index("lr")
    assert healthy.score[SMALL.lr] == table.score["fine", 0]
    result.plot().draw_without_rendering()
    with pytest.raises(rlnb.NonFiniteError, match="No trial finished"):
        search(space={"lr": [2e38, 3e38]})
    with pytest.raises(ValueError, match="Did you mean 'episode_return'"):
        search(metric="episode_retrun")
    with pytest.raises(ValueError, match="No trial has had one"):
        search(metric=lambda run: jnp.nan)


@pytest.mark.integration
def test_the_command_tunes_and_says_how_to_train_the_winner(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlnb.utils.devices.count_cores", lambda: 2)
    (tmp_path / "my goal.toml").write_text(
        'steps = 1e6\nlog_every = 128\nenv = "CartPole"\n[learner]\nname = "PPO"\nhidden = [4]\n'
        "num_envs = 8\nrollout_steps = 32\nepochs = 1\nminibatches = 1"
    )
    given = ["tune", "my goal.toml", "--space", "lr=1e-4:1e-2:log", "--trials", "2", "--no-cache"]
    assert main([*given, "--steps", "1024", "--set", "gamma=0.9"]) == 0
    *_, advice = capsys.readouterr().out.splitlines()
    assert main([*shlex.split(advice)[1:], "--no-cache"]) == 0
    saved = json.loads((tmp_path / "runs/my goal-tune/tune.json").read_text())
    best = max(saved["trials"], key=lambda trial: trial["scores"][-1])
    run = rlnb.load("runs/my goal-seed0")
    assert (run.learner.lr, run.learner.gamma, run.steps) == (best["point"]["lr"], 0.9, 1024)
    assert main(["resume", "runs/my goal-tune", "--no-cache"]) == 2
    assert main([*given, "--space", "gama=0.9,0.99"]) == 2
    assert "Did you mean 'gamma'" in capsys.readouterr().err


@pytest.mark.slow
def test_a_pool_gives_the_same_search(whole, tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = search(dir=tmp_path / "search", executor=pool)
    assert untimed(result).equals(untimed(whole))
    assert_same_run(result.runs[0], whole.runs[0], tmp_path)


@pytest.mark.slow
def test_shapes_seeds_and_evaluation_on_a_gymnasium_environment(tmp_path):
    options = {"space": {"hidden": [(4,), (8,)]}, "seeds": [7, 3], "dir": tmp_path}
    options |= {"metric": "eval/random/episode_return", "eval_every": 512, "eval_random_levels": 1}
    result = search("gymnasium:CartPole-v1", **options)
    runs = [rlnb.load(tmp_path / "trials" / f"trial=1,seed={seed}") for seed in (7, 3)]
    scores = [run.metrics["eval/random/episode_return"].iloc[-1] for run in runs]
    assert result.trials.score[1] == np.mean(scores) and len(result.trials) == 2
    assert [run.seed for run in result.runs] == [8, 9]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"seed": 1}, "seeds="),
        ({"trials": 0}, "trials must be at least 1"),
        ({"metric": "eval/success"}, "needs eval_every"),
        ({"metric": ["success"]}, "one column's name"),
        ({"eval_evry": 5}, "Did you mean 'eval_every'"),
        ({"eval_every": -1}, "at least 1"),
        ({"space": {"epochs": FloatDistribution(1, 4)}}, "whole number"),
        ({"stop_at": 0.9}, "equal steps"),
        ({"executor": "slurm"}, "executor must be"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_kept(wrong, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        search(dir=tmp_path, **wrong)
    assert not (tmp_path / "tune.json").exists()


@pytest.mark.integration
def test_on_a_cpu_each_trial_trains_by_itself(tmp_path):
    search(dir=tmp_path, together=None, trials=4, fresh_seeds=0)
    width = json.loads((tmp_path / "tune.json").read_bytes())["width"]
    assert (width == 1) == on_cpu()


@pytest.mark.integration
def test_added_trials_keep_a_value_that_a_release_now_fits(tmp_path, monkeypatch):
    few = {"dir": tmp_path, "fresh_seeds": 0, "parallel": 1, "together": 1, "steps": 256}
    search(trials=1, **few)

    def fitted(learner, spaces):
        return learner.fitted(spaces).with_defaults(gamma=0.5)

    monkeypatch.setattr("rlnb.runs.building._fitted_learner", fitted)
    search(trials=2, **few)
    assert rlnb.load(tmp_path / "trials" / "trial=1,seed=0").learner.gamma == 0.99
