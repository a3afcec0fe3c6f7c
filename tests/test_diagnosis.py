"""`run.diagnose()` names what is wrong with runs that were broken on purpose, and is else quiet."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import rlnb
from rlnb.analysis import evidence
from rlnb.analysis.diagnosis import diagnose, register_diagnosis
from rlnb.core.normalizers import Normalizers


def advice(env, curriculum=None, steps=60_000, **options):
    learner = rlnb.PPO(**{"rollout_steps": 32, "hidden": (16,), "value_lr": 3e-3} | options)
    return repr(rlnb.Run(env, learner, curriculum, steps=steps).train(progress=False).diagnose())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"lr": 3e-3}, "Nothing looks wrong"),
        ({"lr": 0.0}, "have not improved"),
        ({"lr": 1.0}, "too far"),
        ({"lr": 1.0}, "entropy has collapsed"),
        ({"value_lr": 0.0}, "critic explains none"),
    ],
)
def test_a_learner_that_is_broken(options, phrase):
    assert phrase in advice(rlnb.make("CartPole", max_steps=100), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maze", "curriculum", "phrase"),
    [
        (">#G", rlnb.Uniform, "No episode has succeeded"),
        (">#G", rlnb.SFL, "is too hard"),
        (">G.", rlnb.SFL, "is too easy"),
        (">G.", rlnb.Uniform, "from the start"),
    ],
)
def test_levels_that_teach_nothing(maze, curriculum, phrase, tmp_path):
    (path := tmp_path / "level.txt").write_text(maze)
    options = {"buffer_size": 1} if curriculum is rlnb.SFL else {}
    assert phrase in advice("Maze", curriculum(path, **options), steps=20_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["cartpole-ppo", "cartpole-a2c", "cartpole-dqn", "acrobot-ppo", "pendulum-sac"]
)
def test_a_healthy_preset(name):
    assert rlnb.preset(name).train(progress=False).diagnose() == []


FLAT = pd.DataFrame({"episode_return": [1.0] * 8, "explained_variance": 0, "mine": range(8)})


@pytest.fixture
def own_checks(monkeypatch):
    monkeypatch.setattr(evidence, "_CHECKS", dict(evidence._CHECKS))


def test_a_check_of_ones_own_is_added_and_replaced(own_checks):
    (usual,) = diagnose(FLAT)
    register_diagnosis("mine")(lambda x: f"{x.late('mine')}" if x.late("mine") > 0 else None)
    assert diagnose(FLAT) == ["6.5"] and diagnose(FLAT.drop(columns="mine")) == [usual]
    register_diagnosis("mine", kind="symptom")(lambda x: "first")
    register_diagnosis("mine")(lambda x: "second")
    assert diagnose(FLAT) == [usual, "second"]
    assert ["too far" in x for x in diagnose(FLAT.assign(kl=1))] == [True]


def test_a_check_that_is_registered_wrongly_gets_an_error(own_checks):
    with pytest.raises(TypeError, match="needs a name"):
        register_diagnosis(lambda x: None)
    with pytest.raises(ValueError, match="kind must be"):
        register_diagnosis("mine", kind="causes")
    register_diagnosis("mine")(lambda x: True)
    with pytest.raises(TypeError, match="'mine' must return a sentence"):
        diagnose(FLAT)


class Scaled(Normalizers):
    """The learner sees a raw reward of 0.001 as 1."""

    reward_unit = 1e-3


def test_q_is_judged_in_raw_units_and_the_advice_fits_the_learner():
    spaces = rlnb.probes.Coin().spaces
    table = pd.DataFrame({"episode_return": np.linspace(0, 0.1, 40), "episode_length": 100})

    def found(learner, normalizers, q):
        return diagnose(table.assign(q=q), None, rlnb.Policy(learner, None, normalizers, spaces))

    assert found(rlnb.PQN(), Scaled(), 80) == []
    assert found(rlnb.PQN(), Scaled(), 8e4) == [
        "Q has diverged to 80, where the returns explain about 0.1. Lower lr or gamma."
    ]
    for learner in (rlnb.DQN(), rlnb.OWL(rlnb.DQN())):
        assert "target_period" in repr(found(learner, Normalizers(), 80))


@pytest.mark.parametrize(
    ("learner", "cure"),
    [("PQN", "normalize_obs=True"), ("DQN", "normalize_obs=True"), ("OWL", "Scale it")],
)
def test_normalizing_is_advised_only_to_a_learner_that_can(learner, cure, monkeypatch):
    steps = SimpleNamespace(obs=np.full((2, 1), 1e4))
    monkeypatch.setattr(evidence.Evidence, "steps", steps)
    policy = rlnb.Policy(getattr(rlnb, learner)(), None, Normalizers(), rlnb.probes.Coin().spaces)
    (finding,) = diagnose(pd.DataFrame({"episode_return": range(8)}), None, policy)
    assert cure in finding
