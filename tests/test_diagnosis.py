"""`run.diagnose()` names what is wrong with runs that were broken on purpose, and is else quiet."""

import pytest

import rlnb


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
