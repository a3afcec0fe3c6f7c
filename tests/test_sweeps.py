"""A member of a sweep is the same run as alone, whatever happens to the sweep or the others."""

import signal

import jax.numpy as jnp
import pytest
from helpers import TASKS, TINY, assert_close_runs, assert_same_run, tiny

import rlnb
from rlnb.core import compiling

SMALL = rlnb.PPO(num_envs=4, rollout_steps=4, hidden=(4,), epochs=1, minibatches=1)
QUIET = {"progress": False, "together": 2}


def tiny_sweep(task, **options):
    """Two batches. The maze has memory, a normaliser and SFL's refreshes."""
    run, other = tiny(task), "share" if task == "maze" else "clip_ratio"
    settings = {"steps": 512, "seeds": [3], "grid": {"lr": [1e-3, 1e-2], other: [0.2, 0.9]}}
    return rlnb.sweep(run.env, run.learner, run.curriculum, **settings | QUIET | options)


def test_resuming_is_said_once_and_hides_nothing_that_the_user_prints(
    tmp_path, capsys, monkeypatch
):
    class Talkative(rlnb.Tracker):
        def check(self, run):
            print("checked", run.seed)

    settings = {"steps": 64, "seeds": 2, "dir": tmp_path, "until": 0, "trackers": Talkative()}
    rlnb.sweep(rlnb.probes.Constant(), SMALL, **settings)
    assert capsys.readouterr().out == "checked 0\nchecked 1\n"
    monkeypatch.setattr("rlnb.runs.trainer.versions", lambda: {"rlnb": "later"})
    rlnb.sweep(rlnb.probes.Constant(), SMALL, **settings)
    *own, said = capsys.readouterr().out.splitlines()
    assert own == ["checked 0", "checked 1"] and said.startswith("Resuming the sweep")
    assert f"It was saved with rlnb {rlnb.__version__}," in said


@pytest.mark.parametrize("task", TASKS)
def test_a_member_agrees_with_the_same_run_alone(task, tmp_path):
    options = {"eval_every": 200, "eval_random_levels": 2} if task == "maze" else {}
    runs = tiny_sweep(task, **options).runs
    for member in runs:
        parts = member.env, member.learner, member.curriculum
        alone = rlnb.Run(*parts, steps=512, seed=3, **options).train(progress=False)
        assert member.scoring_steps == alone.scoring_steps >= (task == "maze")
        print("largest gap:", assert_close_runs(member, alone, tmp_path))
    with pytest.raises(AssertionError):
        assert_close_runs(runs[0], runs[2], tmp_path)


@pytest.mark.parametrize("task", TASKS)
def test_an_interrupted_sweep_reopens_and_ends_with_the_same_bits(task, tmp_path, monkeypatch):
    whole = tiny_sweep(task)
    monkeypatch.setattr(compiling, "_compile", lambda name, *_: pytest.fail(f"compiled {name}"))

    def interrupt(run, row):  # The members of one batch are left at different steps.
        if run.name.endswith(whole.runs[0].name) and run.step == 192:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as stopped:
            tiny_sweep(task, dir=tmp_path / "sweep", callbacks=interrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    (tmp_path / "sweep").rename(tmp_path / "moved")
    reopened = rlnb.load_sweep(tmp_path / "moved")
    steps = [run.step for run in reopened.runs]
    assert steps == [run.step for run in stopped.value.sweep.runs] and steps[:2] == [192, 128]
    reopened.train(until=320, progress=False)
    resumed = tiny_sweep(task, dir=tmp_path / "moved")
    for number, pair in enumerate(zip(whole.runs, resumed.runs, strict=True)):
        assert_same_run(*pair, tmp_path / str(number))


class Breaks(rlnb.probes.Counter):
    """Never ends, and pays a NaN on step `when`."""

    when: float = rlnb.option(default=1e9, traced=True)

    def step(self, key, state, action):
        return state + 1, rlnb.Step(
            jnp.zeros(1), jnp.where(state == self.when, jnp.nan, 1.0 * action)
        )


def test_one_members_nan_stops_neither_its_batch_nor_changes_it(tmp_path):
    options = {"steps": 640, "seeds": 1, **QUIET}
    with pytest.warns(UserWarning, match="2 of 4 runs failed"):
        study = rlnb.sweep(
            Breaks(), SMALL, grid={"when": [22, 1e6, 1e7, 0]}, dir=tmp_path, **options
        )
    assert [run.step for run in study.runs] == [80, 640, 640, 0]
    assert "in a reward, in the update after step 80" in str(study.failures[study.runs[0].name])
    assert rlnb.load(study.runs[0].dir, env=study.runs[0].env).step == 80
    healthy = rlnb.sweep(Breaks(), SMALL, grid={"when": [1e5, 1e6]}, **options)
    assert_same_run(study.runs[1], healthy.runs[1], tmp_path / "whole")
    columns = ["step", "loss", "grad_norm"]
    assert study.runs[0].metrics[columns].equals(healthy.runs[0].metrics[columns][:5])
    with pytest.warns(UserWarning, match=r"Too few seeds.*1 stopped early.*1 have no score"):
        assert study.summary("loss").unfinished.tolist() == [1, 0, 0]


@pytest.mark.slow
def test_shapes_and_gymnasium_environments_run_apart_with_their_own_bits(tmp_path):
    grid, order = {"env": ["CartPole", "gymnasium:CartPole-v1"]}, []
    options = {"grid": grid, "callbacks": lambda run, row: order.append(run.name), **QUIET}
    study = rlnb.sweep(None, SMALL, steps=64, seeds=[5], **options)
    assert order == [run.name for run in study.runs for _ in range(4)]  # No clock ran on in a wait.
    for number, (env, member) in enumerate(zip(grid["env"], study.runs, strict=True)):
        alone = rlnb.Run(env, SMALL, steps=64, seed=5).train(progress=False)
        assert_same_run(member, alone, tmp_path / str(number))
    assert not study.runs[1]._trainer.host.close.alive
    assert study.extend(16).train(progress=False).step == 2 * 80


OTHERS = {
    "dqn": lambda: ("CartPole", rlnb.DQN(hidden=(8,), buffer_size=256, learning_starts=64), None),
    "sac": lambda: ("Pendulum", rlnb.SAC(hidden=(8,), buffer_size=256, learning_starts=64), None),
    "accel": lambda: (
        rlnb.preset(TINY).env,
        SMALL.replace(rollout_steps=12),
        rlnb.ACCEL(buffer_size=8),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_members_agree_for_other_methods(name, tmp_path):
    env, learner, curriculum = OTHERS[name]()
    steps = max(8 * learner.batch_size, 128)
    member = rlnb.sweep(env, learner, curriculum, steps=steps, seeds=2, **QUIET).runs[1]
    alone = rlnb.Run(env, learner, curriculum, steps=steps, seed=1).train(progress=False)
    print("largest gap:", assert_close_runs(member, alone, tmp_path))
