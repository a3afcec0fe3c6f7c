"""`run.diagnose()` names what is wrong with runs that were broken on purpose, and is else quiet."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rlnb
from rlnb.analysis import evidence
from rlnb.analysis.diagnosis import Finding, diagnose, register_diagnosis
from rlnb.core.normalizers import Normalizers

TABLE = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "benchmarks/diagnosis.py")))
CASES = TABLE.cases()
SMALL = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)


def marks(case):
    """The rows of PPO on CartPole share their programs."""
    quick = isinstance(case.learner, rlnb.PPO) and "CartPole" in repr(case.env)
    return pytest.mark.integration if quick else pytest.mark.slow


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(x)) for name, x in CASES.items()])
def test_a_planted_fault_comes_first_and_a_healthy_run_is_left_alone(name):
    found = TABLE.trained(CASES[name], seed=0).diagnose()
    assert next((x.check for x in found), None) == CASES[name].check, found


def untrained(env, curriculum=None, **columns):
    """The evidence of a new agent, with metrics that stay level."""
    run = rlnb.Run(env, SMALL, curriculum, steps=1)
    metrics = pd.DataFrame({"episode_return": [0.5] * 8, "episode_length": 1} | columns)
    return metrics, run.env, run.policy, run.curriculum.levels


@pytest.mark.integration
def test_an_agent_is_measured_against_random_actions():
    """One of two actions wins, so random ones win half of the time."""
    metrics, env, policy, _ = untrained(rlnb.probes.RandomGoal())
    ours, theirs = evidence.Evidence(metrics, env, policy).returns_beside_random
    assert len(theirs) == 512 and abs(theirs.mean() - 0.5) < 0.07
    verdict = f"no better than random actions. In 512 episodes its mean return is {ours.mean():.4g}"
    assert verdict in diagnose(metrics, env, policy)[0]
    perfect = rlnb.Policy.from_function(env.spaces, lambda key, obs: obs[0].astype(int))
    assert diagnose(metrics, env, perfect) == []  # Although its curve shows no rise.


@pytest.mark.integration
def test_a_few_lucky_episodes_in_training_do_not_vouch_for_the_agent():
    for episodes, unproven in (1, True), (100, False):
        found = untrained(rlnb.probes.RandomGoal(), episode_return=[2] * 8, episodes=episodes)
        assert evidence.Evidence(*found).like_random == unproven


@pytest.mark.integration
def test_episodes_are_played_on_the_runs_own_levels():
    coin = rlnb.probes.Coin()
    run = rlnb.Run(coin, SMALL, rlnb.Uniform(rlnb.LevelSet(coin, np.ones(3, "f"))), steps=640)
    (finding,) = run.train(progress=False).diagnose()  # On random coins, chance loses half.
    assert "too easy" in finding


class OneLegalAction(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(9)

    def action_masks(self):
        return np.arange(9) == 4

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


@pytest.mark.integration
def test_random_actions_keep_to_the_masks_of_a_gymnasium_environment():
    found = evidence.Evidence(*untrained(OneLegalAction))
    assert set(found.random_episodes.episode_return) == {4}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maze", "curriculum", "phrase"),
    [
        (">#G", rlnb.Uniform, "exploration never finds it"),
        (">#G", rlnb.SFL, "is too hard"),
        (">G.", rlnb.SFL, "is too easy"),
        (">G.", rlnb.Uniform, "from the start"),
    ],
)
def test_levels_that_teach_nothing(maze, curriculum, phrase, tmp_path):
    (path := tmp_path / "level.txt").write_text(maze)
    options = {"buffer_size": 1} if curriculum is rlnb.SFL else {}
    learner = rlnb.PPO(num_envs=32, rollout_steps=32, hidden=(16,))
    run = rlnb.Run("Maze", learner, curriculum(path, **options), steps=20_000)
    assert phrase in repr(run.train(progress=False).diagnose())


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


def test_causes_are_ranked_by_strength(own_checks):
    register_diagnosis("plain")(lambda x: "plain")
    register_diagnosis("weak")(lambda x: Finding("weak", 0.1))
    register_diagnosis("sure")(lambda x: Finding("sure", 1))
    found = diagnose(FLAT.assign(lr=0.5))
    assert [x.check for x in found] == ["sure", "large_updates", "plain", "weak"]
    with pytest.raises(ValueError, match="strength"):
        Finding("surer", 2)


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


def test_q_is_judged_by_the_returns_and_the_advice_fits_the_learner():
    spaces = rlnb.probes.Coin().spaces
    table = pd.DataFrame({"episode_return": np.linspace(0, 0.1, 40), "episode_length": 100})

    def found(learner, normalizers, q):
        return diagnose(table.assign(q=q), None, rlnb.Policy(learner, None, normalizers, spaces))

    assert found(rlnb.PQN(), Scaled(), 0.08) == []
    assert found(rlnb.PQN(), Scaled(), 8) == [
        "Q has diverged to 8, where the returns explain about 0.1. Lower lr or gamma."
    ]
    for learner in (rlnb.DQN(), rlnb.OWL(rlnb.DQN())):
        assert "target_period" in repr(found(learner, Normalizers(), 80))


@pytest.mark.parametrize(
    ("learner", "cure"),
    [
        (rlnb.PQN(normalize_obs=False), "normalize_obs=True"),
        (rlnb.DQN(normalize_obs=False), "normalize_obs=True"),
        (rlnb.OWL(), "Scale them"),
        (rlnb.DQN(), "Nothing looks wrong"),
    ],
    ids=str,
)
def test_normalizing_is_advised_only_to_a_learner_that_can_and_does_not(learner, cure, monkeypatch):
    monkeypatch.setattr(evidence.Evidence, "steps", SimpleNamespace(obs=np.full((2, 1), 1e4)))
    spaces = rlnb.probes.Coin().spaces
    policy = rlnb.Policy(learner.fitted(spaces), None, Normalizers(), spaces)
    assert cure in repr(diagnose(pd.DataFrame({"episode_return": range(8)}), None, policy))


class Duel(rlnb.Env):
    """Each of two agents wins 1 with action 1, and loses `rivalry` of what the other wins."""

    rivalry: float = rlnb.option(default=1.0, traced=True)
    num_agents = 2
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def sample_level(self, key):
        return np.zeros(2, np.int32)

    def reset(self, key, level):
        return level, level

    def step(self, key, state, actions):
        return state, rlnb.Step(state, 0.5 + actions - self.rivalry * actions[::-1], True)


@pytest.mark.integration
def test_a_game_of_constant_sum_is_not_judged_by_its_mean_return():
    assert [x.check for x in diagnose(*untrained(Duel()))] == ["constant_sum"]
    assert "constant_sum" not in [x.check for x in diagnose(*untrained(Duel(rivalry=0.5)))]
