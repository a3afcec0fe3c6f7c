"""The maze and navigation presets, the demo and the README's example."""

import re

import pytest
from helpers import ROOT, python, start_command

import rlnb
from rlnb.runs.presets import from_preset


@pytest.mark.integration
def test_maze_presets_differ_in_the_curriculum_alone_and_work_at_any_budget():
    sfl, dr = (rlnb.preset(name, steps=1, eval_random_levels=0) for name in ("maze-sfl", "maze-dr"))
    assert (sfl.env, sfl.learner) == (dr.env, dr.learner) and dr.curriculum == rlnb.Uniform()
    for run in (sfl, dr):
        run.train(progress=False)
        assert run.step == run.learner.batch_size and run.metrics["eval/success"].count() == 1
    assert sfl.scoring_steps > 0 == dr.scoring_steps


@pytest.mark.parametrize("task", ["maze", "navigation", "robots"])
def test_presets_differ_in_the_curriculum_alone_and_never_check_levels(task):
    sfl, dr = (rlnb.preset(f"{task}-{name}") for name in ("sfl", "dr"))
    assert (sfl.env, sfl.learner) == (dr.env, dr.learner) and dr.curriculum == rlnb.Uniform()
    assert not sfl.env.solvable and not sfl.curriculum.skip_unsolvable


@pytest.mark.parametrize(("steps", "share"), [(2e6, 1 / 3), (2e7, 1)])
def test_a_buffer_that_is_hardly_renewed_does_not_get_all_the_training(steps, share):
    """Eight time limits are 63 updates here, and the shorter run has 61."""
    learner = rlnb.PPO(num_envs=1024, rollout_steps=32)
    sfl = rlnb.SFL().fitted(rlnb.make("Maze"), learner, steps)[0]
    assert (sfl.race, sfl.refresh_every, sfl.share) == (True, 63, share)


def test_evaluation_on_solvable_levels_follows_the_environment():
    for change in {"size": 21}, {"env": rlnb.make("Maze", size=21)}:
        parts = from_preset(dict, "maze-dr", change)
        assert parts["eval_env"] == rlnb.make("Maze", size=21, solvable=True) != parts["env"]
    assert "eval_env" not in from_preset(dict, "maze-dr", {"env": "CartPole"})


@pytest.mark.slow
def test_a_scaled_down_paper_preset_learns():
    network = {"num_envs": 32, "rollout_steps": 32, "rnn_size": 16, "lr": 4e-3}
    scoring = {"num_levels": 128, "buffer_size": 32, "score_steps": 128, "refresh_every": 20}
    maze = {"size": 5, "walls": 4, "max_steps": 16, "eval_levels": None, "eval_every": None}
    run = rlnb.preset("maze-sfl-paper", steps=100 * 1024, **network, **scoring, **maze)
    before = run.evaluate(episodes=500).success.mean()
    after = run.train(progress=False).evaluate(episodes=500).success.mean()
    assert before < 0.25 and after > 0.5
    assert (run.metrics.buffer_share == 0.5).all()
    assert run.scoring_steps == (5 * (128 + 32) + 4 * 32) * 128


@pytest.mark.integration
def test_the_readme_example_prints_what_its_comment_says(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    promised = float(code.rpartition("#")[2])
    assert float(python(code, cwd=tmp_path)) == pytest.approx(promised, rel=0.05)


@pytest.mark.slow
def test_the_demo_solves_95_percent_of_fresh_levels(tmp_path):
    with start_command("demo", "--dir", tmp_path) as process:
        output = process.stdout.read()
    assert float(re.search(r"It solves ([\d.]+)%", output)[1]) >= 95
    assert "Learnable levels" in (tmp_path / "report.html").read_text("utf-8")
