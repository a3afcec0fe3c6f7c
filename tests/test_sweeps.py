"""A member of a sweep is the same run as alone, whatever happens to the sweep or the others."""

import copy
import functools
import pickle
import shutil
import signal
from concurrent.futures import Future
from unittest import mock

import gymnasium
import jax.numpy as jnp
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import TASKS, TINY, assert_close_runs, assert_same_run, forbid_compiling, python, tiny

import rlnb
from rlnb.core.losses import ppo_loss
from rlnb.utils.errors import CheckpointError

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
    monkeypatch.setattr("rlnb.training.checkpointing.versions", lambda: {"rlnb": "later"})
    rlnb.sweep(rlnb.probes.Constant(), SMALL, **settings)
    *own, said = capsys.readouterr().out.splitlines()
    assert own == ["checked 0", "checked 1"] and said.startswith("Resuming the sweep")
    assert f"It was saved with rlnb {rlnb.__version__}," in said


@pytest.mark.integration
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


@pytest.mark.integration
@pytest.mark.parametrize("task", TASKS)
def test_an_interrupted_sweep_reopens_and_ends_with_the_same_bits(task, tmp_path, monkeypatch):
    # With an evaluation, a row would wait for it, and so for the other member's update.
    sweep = functools.partial(tiny_sweep, task, eval_random_levels=0)
    whole = sweep()
    forbid_compiling(monkeypatch)

    def interrupt(run, row):  # The members of one batch are left at different steps.
        if run.name.endswith(whole.runs[0].name) and run.step == 192:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as stopped:
            sweep(dir=tmp_path / "sweep", callbacks=interrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    (tmp_path / "sweep").rename(tmp_path / "moved")
    reopened = rlnb.load_sweep(tmp_path / "moved")
    steps = [run.step for run in reopened.runs]
    assert steps == [run.step for run in stopped.value.sweep.runs] and steps[:2] == [192, 128]
    reopened.train(until=320, progress=False)
    resumed = sweep(dir=tmp_path / "moved")
    for number, pair in enumerate(zip(whole.runs, resumed.runs, strict=True)):
        assert_same_run(*pair, tmp_path / str(number))


class Breaks(rlnb.probes.Counter):
    """Never ends, and pays a NaN on step `when`."""

    when: float = rlnb.option(default=1e9, traced=True)

    def step(self, key, state, action):
        return state + 1, rlnb.Step(
            jnp.zeros(1), jnp.where(state == self.when, jnp.nan, 1.0 * action)
        )


@pytest.mark.integration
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
        table = study.summary("loss")
    assert table.unfinished.tolist() == [1, 0, 0, 0] and table.failed.tolist() == [0, 0, 0, 1]


@pytest.mark.slow
def test_shapes_and_gymnasium_environments_run_apart_with_their_own_bits(tmp_path):
    grid, order = {"env": ["CartPole", "gymnasium:CartPole-v1"]}, []
    options = {"grid": grid, "callbacks": lambda run, row: order.append(run.name), **QUIET}
    study = rlnb.sweep(None, SMALL, steps=64, seeds=[5], **options)
    assert order == [run.name for run in study.runs for _ in range(4)]  # No clock ran on in a wait.
    for number, (env, member) in enumerate(zip(grid["env"], study.runs, strict=True)):
        alone = rlnb.Run(env, SMALL, steps=64, seed=5).train(progress=False)
        assert_same_run(member, alone, tmp_path / str(number))
    assert study.runs[1]._trainer.collector._training is None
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
    added = {k: x for k, x in member.settings.items() if k.startswith("eval_")}
    alone = rlnb.Run(env, learner, curriculum, steps=steps, seed=1, **added).train(progress=False)
    print("largest gap:", assert_close_runs(member, alone, tmp_path))


class Elsewhere:
    """An executor whose jobs see, in place of `folder`, nothing or a copy of it."""

    def __init__(self, folder, sees_copy):
        self.folder, self.sees_copy = folder, sees_copy

    def submit(self, job):
        ours, done = self.folder.rename(self.folder.with_name("ours")), Future()
        if self.sees_copy:
            shutil.copytree(ours, self.folder)
        done.set_result(pickle.loads(pickle.dumps(job))())
        shutil.rmtree(self.folder, ignore_errors=True)
        ours.rename(self.folder)
        return done


@pytest.mark.parametrize(
    ("sees_copy", "cause"), [(False, "cannot see the sweep's dir"), (True, "its own copy")]
)
def test_a_job_that_does_not_share_the_folder_is_an_error(sees_copy, cause, tmp_path):
    run, folder = tiny("goal"), tmp_path / "sweep"
    options = {"steps": 128, "seeds": 1, "dir": folder, "progress": False}
    with pytest.raises(CheckpointError, match=cause) as raised:
        rlnb.sweep(run.env, run.learner, executor=Elsewhere(folder, sees_copy), **options)
    assert str(folder) in str(raised.value)
    assert rlnb.sweep(run.env, run.learner, **options).step == 128


class Mine(rlnb.PPO):
    note: str = ""


class Other(rlnb.PPO):
    pass


def like_tiny(cls, **changes):
    return cls(**tiny("goal").learner.options() | changes)


def made(folder, grid, env=None, **options):
    """A sweep of the smallest run, by default untrained."""
    run, usual = tiny("goal"), {"steps": 256, "seeds": 1, "until": 0, "together": 1}
    options = usual | {"grid": grid, "dir": folder, "progress": False} | options
    return rlnb.sweep(env or run.env, run.learner, **options)


@pytest.fixture(scope="module")
def against_ppo(tmp_path_factory):
    learners = {"ppo": like_tiny(rlnb.PPO), "mine": like_tiny(Mine)}
    return made(
        tmp_path_factory.mktemp("sweep"), {"learner": learners, "lr": [0.01, 0.1]}, until=192
    )


@pytest.mark.filterwarnings("ignore:Too few seeds")
def test_tables_and_curves_need_none_of_the_users_code(against_ppo):
    opened = rlnb.load_sweep(against_ppo.dir)
    for study in (opened, copy.deepcopy(opened), pickle.loads(pickle.dumps(opened))):
        assert study.metrics.equals(against_ppo.metrics)
        assert study.summary().equals(against_ppo.summary())
    for ours, theirs in zip(opened.runs, against_ppo.runs, strict=True):
        assert ours.episodes.equals(theirs.episodes) and ours.settings == theirs.settings
    curves = [
        [line.get_xydata().tolist() for line in x.plot(kind="curves").axes[0].lines]
        for x in (opened, against_ppo)
    ]
    assert curves[0] == curves[1] != []
    by_folder = sorted(against_ppo.runs, key=lambda run: run.dir)
    assert rlnb.compare(against_ppo.dir).summary().equals(rlnb.compare(by_folder).summary())
    assert rlnb.compare(opened.runs[2].dir).runs[0].metrics.equals(against_ppo.runs[2].metrics)
    assert "Mine" in repr(opened.runs[2]) and "learner=" in opened.runs[2]._repr_html_()


def test_what_needs_the_users_code_says_what_to_pass(against_ppo, tmp_path):
    study = rlnb.load_sweep(against_ppo.dir)
    assert study.runs[0].policy.count_parameters() == against_ppo.runs[0].policy.count_parameters()
    run = study.runs[2]
    calls = [study.train, lambda: study.extend(64), lambda: study.summary(lambda x: x.policy and 0)]
    calls += [run.train, run.evaluate, run.video, run.summary, run.explore, run.gallery, run.save]
    calls += [lambda: run.report(tmp_path / "report.html"), lambda: tiny("goal", init_from=run)]
    for call in calls:
        with pytest.raises(CheckpointError, match=r"load_sweep\(dir, learner=\.\.\.\)"):
            call()
    assert (study.step, study.steps) == (4 * 192, 4 * 256)


def test_the_users_learner_goes_to_its_members_with_their_swept_options(against_ppo, tmp_path):
    folder, mine = shutil.copytree(against_ppo.dir, tmp_path / "sweep"), like_tiny(Mine)
    learners = [run.learner for run in against_ppo.runs]
    assert {run.learner for run in rlnb.compare(folder, learner=mine).runs} == set(learners)
    study = rlnb.load_sweep(folder, learner=mine)
    assert [run.learner for run in study.runs] == learners
    alone = rlnb.Run(study.runs[3].env, learners[3], steps=256).train(progress=False)
    assert_same_run(study.runs[3].train(progress=False), alone, tmp_path)
    with pytest.raises(CheckpointError, match=r"gamma: saved 0\.99, given 0\.5"):
        rlnb.load_sweep(folder, learner=mine.replace(gamma=0.5))
    with pytest.raises(TypeError, match="Did you mean 'learner'"):
        rlnb.load_sweep(folder, lerner=mine)
    with pytest.raises(TypeError, match="for opening folders"):
        rlnb.compare(against_ppo, learner=mine)


def test_several_learners_are_told_apart_and_no_text_is_taken_from_a_save(tmp_path):
    learners = {
        "a": like_tiny(Mine, note="a"),
        "b": like_tiny(Mine, note="b"),
        "c": like_tiny(Other),
    }
    made(tmp_path, {"learner": learners})
    runs = rlnb.load_sweep(tmp_path, learner=learners["a"]).runs
    assert [isinstance(run.learner, rlnb.PPO) for run in runs] == [True, False, False]
    for given in (learners, list(learners.values())[::-1]):
        runs = rlnb.load_sweep(tmp_path, learner=given).runs
        assert [run.learner for run in runs] == list(learners.values())


def own_loss(*args, **kwargs):
    return ppo_loss(*args, **kwargs)


def test_the_users_loss_and_environment_go_to_their_members(tmp_path):
    made(tmp_path / "loss", {"loss": [ppo_loss, own_loss]})
    with pytest.raises(CheckpointError, match=r"load_sweep\(dir, loss=\.\.\.\)"):
        rlnb.load_sweep(tmp_path / "loss").train()
    runs = rlnb.load_sweep(tmp_path / "loss", loss=own_loss).runs
    assert [run.learner.loss for run in runs] == [ppo_loss, own_loss]
    made(tmp_path / "env", {"when": [5, 6]}, Breaks())
    for parts in ({}, {"env": Breaks()}):
        assert [run.env.when for run in rlnb.load_sweep(tmp_path / "env", **parts).runs] == [5, 6]


def test_a_sweep_opens_without_the_package_that_registers_its_environment(tmp_path):
    gymnasium.register("Gone-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    try:
        made(tmp_path, None, "gymnasium:Gone-v0")
    finally:
        del gymnasium.registry["Gone-v0"]
    study = rlnb.load_sweep(tmp_path)
    assert study.runs[0].settings["env.source"] == "Gone-v0"
    with pytest.raises(CheckpointError, match=r"needs its environment.*Gone"):
        study.train()


def test_a_sweep_opens_without_an_argument_that_a_save_cannot_hold(tmp_path):
    spec = gymnasium.envs.registration.EnvSpec("Priced-v0", lambda prices: CartPoleEnv())
    with mock.patch.dict(gymnasium.registry, {spec.id: spec}):
        env = rlnb.make("gymnasium:Priced-v0", prices="data/prices.csv")
        made(tmp_path, {"env": {"priced": env, "plain": "gymnasium:CartPole-v1"}})
        with pytest.raises(CheckpointError, match=r"load_sweep\(dir, env=\.\.\.\)"):
            rlnb.load_sweep(tmp_path).train()
        runs = rlnb.load_sweep(tmp_path, env=env).runs
    assert runs[0].env is env and runs[1].env.source == "CartPole-v1"


@pytest.mark.integration
def test_the_number_of_cores_changes_no_bit_and_the_last_batches_take_turns(tmp_path, monkeypatch):
    events = []

    class Noting(rlnb.Tracker):
        def start(self, run, step):
            events.append("start")

        def finish(self, run):
            events.append("finish")

    def trained(cores):
        monkeypatch.setattr("rlnb.utils.devices.count_cores", lambda: cores)
        return tiny_sweep("goal", grid=None, seeds=6, trackers=Noting()).runs

    for number, pair in enumerate(zip(trained(1), trained(2), strict=True)):
        assert_same_run(*pair, tmp_path / str(number))
    assert events == (["start"] * 2 + ["finish"] * 2) * 3 + ["start"] * 6 + ["finish"] * 6


@pytest.mark.slow
def test_a_sweep_trains_on_the_callers_default_device():
    python("""
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        import rlnb
        learner = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
        with jax.default_device(second := jax.devices()[1]):
            study = rlnb.sweep(rlnb.probes.RandomGoal(), learner, steps=64, seeds=1)
        assert all(x.devices() == {second} for x in jax.tree.leaves(study.runs[0].policy.params))
    """)
