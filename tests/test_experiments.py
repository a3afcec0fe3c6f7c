"""Schedules, branches, `watch=` and `extend`, against runs that do without them and hand sums."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_same_run, forbid_compiling

import rlnb
from rlnb import Schedule
from rlnb.core.options import scheduled_options
from rlnb.core.watching import layers_of
from rlnb.learners.off_policy.xqc import XQC
from rlnb.training.components import create_train_state
from rlnb.training.state import Counters, RunState
from rlnb.training.update import one_update

GOAL = rlnb.probes.RandomGoal()
SIZES = {"num_envs": 4, "rollout_steps": 8, "hidden": (8,)}
PPO = rlnb.PPO(**SIZES, epochs=1, minibatches=2, lr=0.01, final_lr_fraction=0, activation="relu")
REPLAY = SIZES | {"buffer_size": 256, "learning_starts": 32, "minibatch_size": 8}
DQN = rlnb.DQN(**REPLAY, gradient_steps=2)
BOTH = "gradients", "activations"


def trained(run, until=None):
    return run.train(until, progress=False)


def same(one, other):
    return jax.tree.all(jax.tree.map(np.array_equal, one.policy.params, other.policy.params))


def annealed(start=0.5, end=0.0):
    return PPO.replace(entropy_coef=Schedule(start, end))


def test_a_schedule_is_a_branch_at_every_update():
    """A run with plain numbers, changed by hand before each update, is the reference."""
    run = trained(rlnb.Run(GOAL, annealed(), steps=128))
    by_hand = rlnb.Run(GOAL, PPO, steps=128)
    for value in (0.5, 0.375, 0.25, 0.125):
        by_hand = trained(by_hand.branch(entropy_coef=value), by_hand.step + 32)
    constant = trained(rlnb.Run(GOAL, PPO.replace(entropy_coef=0.5), steps=128))
    assert by_hand.settings["init_from"] == "a branch at step 96"
    assert np.allclose(run.metrics.loss, by_hand.metrics.loss, rtol=1e-5)
    assert not np.allclose(run.metrics.loss, constant.metrics.loss, rtol=1e-2)
    assert run.metrics.entropy_coef.tolist() == [0.5, 0.375, 0.25, 0.125]
    assert "entropy_coef=Schedule(start=0.5, end=0.0)" in run.summary().value["learner"]


def test_a_schedule_is_saved_resumed_and_read_from_a_preset(tmp_path, monkeypatch):
    whole = trained(rlnb.Run(GOAL, annealed(), steps=128))
    trained(rlnb.Run(GOAL, annealed(), steps=128, dir=tmp_path / "run"), 32)
    trained(rlnb.Run(GOAL, annealed(), steps=128, dir=tmp_path / "run"), 64)
    with pytest.raises(rlnb.CheckpointError, match=r"entropy_coef\.end: saved 0\.0, given 0\.1"):
        rlnb.Run(GOAL, annealed(end=0.1), steps=128, dir=tmp_path / "run")
    assert_same_run(whole, trained(rlnb.load(tmp_path / "run")), tmp_path)
    (file := tmp_path / "own.toml").write_text(
        'env = "CartPole"\nsteps = 100\n[learner]\nname = "PPO"\nhidden = [4]\n'
        'lr = { name = "Schedule", start = 0.1, end = 0.01, shape = "cosine" }'
    )
    assert rlnb.preset(file, env=GOAL).learner.lr == Schedule(0.1, 0.01, "cosine")
    forbid_compiling(monkeypatch)
    assert not same(trained(rlnb.Run(GOAL, annealed(2.0, 1.0), steps=128)), whole)


def test_a_function_is_a_schedule_and_the_rate_is_not_annealed_twice(tmp_path):
    def rate(share):
        return jnp.where(share < 0.5, 0.25, 0.0)

    learner = PPO.replace(lr=rate)
    with pytest.raises(ValueError, match="replaces the annealing by final_lr_fraction"):
        rlnb.Run(GOAL, learner, steps=128)
    learner = rlnb.PPO(**SIZES, epochs=1, minibatches=1, lr=rate)
    half = trained(rlnb.Run(GOAL, learner, steps=128, dir=tmp_path), 64)
    with pytest.raises(rlnb.CheckpointError, match=r"load\(dir, lr=\.\.\.\)"):
        rlnb.load(tmp_path)
    whole = trained(rlnb.load(tmp_path, lr=rate))
    assert whole.metrics.lr.tolist() == [0.25, 0.25, 0, 0] and same(half, whole)


@pytest.mark.integration
def test_schedules_are_swept_and_tuned(tmp_path):
    grid = {"entropy_coef.start": [0.5, 1.0]}
    rlnb.sweep(GOAL, annealed(), steps=64, grid=grid, seeds=1, dir=tmp_path, progress=False)
    found = [run.metrics.entropy_coef.tolist() for run in rlnb.load_sweep(tmp_path).runs]
    assert found == [[0.5, 0.25], [1, 0.5]]
    pytest.importorskip("optuna")
    space = {"entropy_coef": [Schedule(0.5, 0), Schedule(1, 0)]}
    search = rlnb.tune(GOAL, PPO, space=space, steps=64, trials=2, fresh_seeds=0, progress=False)
    assert {run.metrics.entropy_coef[0] for run in search.runs} <= {0.5, 1}


@pytest.mark.integration
def test_a_curriculum_and_a_bonus_follow_schedules():
    """SFL's share begins at 0, at which alone it would never refresh."""
    sizes = {"num_levels": 8, "buffer_size": 2, "refresh_every": 1, "screen_steps": None}
    sfl = rlnb.SFL(share=Schedule(0, 1, until=0.5), **sizes)
    run = trained(rlnb.Run(GOAL, PPO, sfl, steps=128, bonus=rlnb.RND(coef=Schedule(1, 0))))
    assert run.metrics["curriculum/share"].tolist() == [0, 0.5, 1, 1]
    assert run.metrics["bonus/coef"].tolist() == [1, 0.75, 0.5, 0.25]
    assert run.metrics.buffer_share.iloc[[0, 3]].tolist() == [0, 1]
    assert run.metrics.selected_success_mean.notna().tolist() == [False, True, True, True]


def test_a_schedule_that_could_do_nothing_is_refused():
    with pytest.raises(TypeError, match="needs one fixed environment"):
        rlnb.probes.Echo(ending=Schedule(0, 1))
    with pytest.raises(TypeError, match="refresh_every cannot follow"):
        rlnb.SFL(refresh_every=Schedule(1, 9))
    with pytest.raises(ValueError, match="temperature sets the first weights"):
        rlnb.Run("Pendulum", rlnb.SAC(**REPLAY, temperature=Schedule(1, 0.1)), steps=1)


def scheduled_everywhere(part):
    """`part` with a constant function in place of each traced float."""
    names = scheduled_options(jax.tree.map(lambda _: abs, part))
    return part.replace(**{name: Schedule(*[getattr(part, name)] * 2) for name in names})


def columns_of(run):
    """Those that an update gives, found without compiling it."""
    parts, key = run._trainer.config.components, jax.random.key(0)
    state = jax.eval_shape(lambda: create_train_state(parts.at(0.0), key))
    return set(jax.eval_shape(lambda x, p: one_update(parts, x, key, p), state, 0.0)[1].learner)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "learner"),
    [
        ("CartPole", rlnb.VPG(**SIZES)),
        ("CartPole", rlnb.PPO(**SIZES, rnn="gru", minibatches=1, target_kl=0.1)),
        ("CartPole", rlnb.PQN(**SIZES)),
        ("CartPole", rlnb.OWL(base=DQN, heads=2)),
        ("Pendulum", rlnb.SAC(**REPLAY, policy_delay=2, gradient_steps=2)),
        ("Pendulum", XQC(**REPLAY, actor_hidden=(4,), gradient_steps=2)),
        pytest.param("Pendulum", rlnb.DreamerV1(), marks=pytest.mark.slow),
        ("CartPole", rlnb.DreamerV3()),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_learner_takes_schedules_and_is_watched(env, learner):
    run = rlnb.Run(env, learner, steps=10**4, watch=BOTH)
    config = run._trainer.config
    run._trainer.config = config.replace(learner=scheduled_everywhere(config.learner))
    columns = columns_of(run)
    layers = [x for x in layers_of(run.policy.params) if not x.startswith("statistics/")]
    assert {f"{kind}_norm/{x}" for kind in ("grad", "weight") for x in layers} <= columns
    assert any(name.startswith("dormant/") for name in columns)
    assert set(scheduled_options(run.learner)) <= columns


@pytest.mark.parametrize("learner", [annealed(), DQN], ids=["PPO", "DQN"])
def test_a_branch_with_no_change_is_its_parent_going_on(learner, tmp_path, monkeypatch):
    monkeypatch.setattr("rlnb.training.staging.SMALL", 0)  # So that replay is written in place.
    whole = trained(rlnb.Run(GOAL, learner, steps=160))
    parent = trained(rlnb.Run(GOAL, learner, steps=160), 64)
    trained(parent.branch(gamma=0.5))
    trained(parent.branch(tmp_path / "branch"), 96)
    assert_same_run(whole, trained(parent), tmp_path / "parent")
    trained(resumed := parent.branch(tmp_path / "branch"), 128)
    assert resumed.step == 128 and resumed.name != parent.name
    assert_same_run(whole, trained(rlnb.load(tmp_path / "branch")), tmp_path)


@pytest.mark.integration
def test_on_gymnasium_a_branch_is_the_parent_saved_and_loaded(tmp_path):
    def new():
        return rlnb.Run("gymnasium:CartPole-v1", annealed(), steps=128, watch=BOTH)

    parent = trained(new(), 64)
    loaded, branch = rlnb.load(parent.save(tmp_path / "parent")), parent.branch()
    assert_same_run(trained(loaded), trained(branch), tmp_path / "branch")
    assert_same_run(trained(parent), trained(new()), tmp_path)
    assert branch.metrics.entropy_coef.tolist() == [0.5, 0.375, 0.25, 0.125]


def test_branches_are_told_apart(tmp_path):
    parent = trained(rlnb.Run(GOAL, PPO, steps=128), 64)
    zeros = {"actor_output": {"bias": np.zeros_like(parent.policy.params["actor_output"]["bias"])}}
    reset, longer = parent.branch(tmp_path, params=zeros), parent.branch(steps=256)
    with pytest.raises(rlnb.CheckpointError, match="with other params"):
        parent.branch(tmp_path, params=jax.tree.map(np.ones_like, zeros))
    with pytest.raises(rlnb.CheckpointError, match=r"learner\.gamma"):
        parent.branch(tmp_path, params=zeros, gamma=0.5)
    runs = [trained(x) for x in (parent, reset, longer)]
    assert [x.step for x in runs] == [128, 128, 256]
    assert np.allclose(longer.metrics.lr[:3], [0.01, 0.0075, 0.005])
    with pytest.warns(UserWarning, match="Too few seeds"):
        legend = rlnb.compare(runs).summary()
    assert len(legend) == 3 and legend.init_from[1] == "a branch at step 64 with other weights"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rollout_steps": 4}, "counted in updates of 32"),
        ({"num_envs": 8, "rollout_steps": 4}, r"\[4.*would be .*\[8"),
        ({"optimizer": "rmsprop"}, "optimizer.* would be absent"),
        ({"bonus": rlnb.RND()}, "rnd.* is absent"),
        ({"env": "CartPole"}, "environment would have"),
        ({"initial_log_std": -1}, "sets the first weights"),
        ({"steps": 0}, "at least 1"),
        ({"params": {"log_std": np.zeros(3)}}, r"log_std is float.*\[3\]"),
        ({"params": {"log_std": np.full(1, np.nan)}}, "has a NaN"),
    ],
)
def test_a_change_that_the_state_cannot_carry_is_refused(change, reason):
    with pytest.raises(ValueError, match=reason):
        rlnb.Run("Pendulum", PPO, steps=64).branch(**change)


@pytest.mark.parametrize("learner", [PPO, DQN], ids=["PPO", "DQN"])
def test_watching_changes_no_result(learner, tmp_path):
    plain = trained(rlnb.Run(GOAL, learner, steps=160))
    trained(rlnb.Run(GOAL, learner, steps=160, dir=tmp_path), 64)
    watched = trained(rlnb.Run(GOAL, learner, steps=160, dir=tmp_path, watch=BOTH))
    assert same(plain, watched) and plain.episodes.equals(watched.episodes)
    assert not any("/" in name for name in plain.metrics if "norm" in name or "dormant" in name)
    last = watched.metrics.iloc[-1]
    for name, layer in layers_of(watched.policy.params).items():
        by_hand = np.linalg.norm(np.concatenate([x.ravel() for x in layer.values()]))
        assert np.isclose(last[f"weight_norm/{name}"], by_hand)


def test_gradient_norms_and_dormant_units_by_hand():
    """With one step of plain descent at the rate 1, a layer moves by its gradient."""
    plain = {"activation": "relu", "layer_norm": False, "shared": False, "max_grad_norm": None}
    learner = rlnb.A2C(**SIZES, **plain, optimizer=optax.sgd, lr=1)
    run = rlnb.Run(GOAL, learner, steps=32, watch=BOTH)
    kernel = np.zeros_like(run.policy.params["actor_trunk"]["hidden"]["Dense_0"]["kernel"])
    layer = {"kernel": kernel, "bias": np.array([-1, -1, 0.01, 0.03, 1, 1, 2, 3.96])}
    run = run.branch(params={"actor_trunk": {"hidden": {"Dense_0": layer}}})
    before = run.policy.params
    row = trained(run).metrics.iloc[0]
    for name, moved in layers_of(jax.tree.map(np.subtract, run.policy.params, before)).items():
        by_hand = np.linalg.norm(np.concatenate([x.ravel() for x in moved.values()]))
        assert np.isclose(row[f"grad_norm/{name}"], by_hand, rtol=1e-2, atol=1e-6), name
    assert row["dormant/actor_trunk/hidden/Dense_0"] == 3 / 8  # The mean output is 1.
    assert len(row.filter(like="dormant")) == 2


def test_schedules_never_jump_when_the_budget_changes(tmp_path):
    state = RunState(None, Counters(100, step=100))
    twice = state.with_budget(200).after(step=125).with_budget(525)
    assert state.with_budget(200).counters.progress(np.array([0, 25, 50, 100])).tolist() == [
        *(1, 0.875, 0.75, 1)
    ]
    assert np.allclose(twice.counters.progress(np.array([0, 200, 400])), [0.875, 325 / 525, 1])
    whole = trained(trained(rlnb.Run(GOAL, annealed(1.0), steps=128)).extend(128))
    assert whole.metrics.entropy_coef[4:].tolist() == [0, 0.125, 0.25, 0.125]
    stopped = trained(rlnb.Run(GOAL, annealed(1.0), steps=128, dir=tmp_path / "run"))
    trained(stopped.extend(128), 160)
    assert_same_run(whole, trained(rlnb.load(tmp_path / "run")), tmp_path)


def test_a_branch_cannot_start_its_curriculum_elsewhere():
    stages = rlnb.Stages([lambda key: jnp.int32(0), lambda key: jnp.int32(1)], measure="return")
    run = rlnb.Run(GOAL, PPO, stages, steps=64)
    assert run.branch(threshold=0.5).curriculum.threshold == 0.5
    with pytest.raises(ValueError, match="where the curriculum starts"):
        run.branch(start=1)
