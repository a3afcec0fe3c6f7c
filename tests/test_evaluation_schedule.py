"""What a run evaluates and films as it trains."""

import numpy as np
import pytest
from helpers import assert_same_run

import rlnb

LEARNER = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(4,), epochs=1, minibatches=1)
SMALL = rlnb.make("Maze", size=3, walls=0, max_steps=6)


class Recorder(rlnb.Tracker):
    def __init__(self):
        self.steps, self.videos = [], {}

    def scalars(self, run, step, values):
        self.steps.append(step)

    def video(self, run, step, name, video):
        self.videos[name] = video.frames


def test_the_first_evaluation_is_of_the_untrained_agent_and_happens_once(tmp_path):
    settings = {"steps": 128, "eval_levels": SMALL.sample_levels(3), "eval_every": 128}
    plain, seen = rlnb.Run(SMALL, LEARNER, **settings), []
    untrained = plain.evaluate(settings["eval_levels"], episodes=4).episode_length.mean()
    settings |= {"eval_at_start": True}
    whole = rlnb.Run(SMALL, LEARNER, **settings, callbacks=lambda _, row: seen.append(row["step"]))
    metrics = whole.train(progress=False).metrics
    assert seen == metrics.step.tolist() == [0, 64, 128]
    assert metrics["eval/episode_length"][0] == untrained and np.isnan(metrics.loss[0])
    assert metrics.loss[1:].tolist() == plain.train(progress=False).metrics.loss.tolist()

    tracker, where = Recorder(), {"dir": tmp_path / "run"}
    stopping = {"callbacks": lambda _, row: True, "trackers": tracker}
    assert rlnb.Run(SMALL, LEARNER, **settings, **where, **stopping).train(progress=False).step == 0
    resumed = rlnb.load(**where, trackers=tracker).train(progress=False)
    assert tracker.steps == [0, 64, 128]
    assert_same_run(whole, resumed, tmp_path)
    assert repr(resumed.diagnose()) == repr(plain.diagnose())


@pytest.mark.filterwarnings("ignore:Too few seeds")
def test_a_sweep_scores_its_runs_alike_with_a_row_at_step_0():
    sweeps = [
        rlnb.sweep(SMALL, LEARNER, steps=128, seeds=2, eval_every=128, eval_at_start=x)
        for x in (False, True)
    ]
    plain, early = (rlnb.compare({"a": x.train(progress=False)}).summary() for x in sweeps)
    assert plain.drop(columns="seconds").equals(early.drop(columns="seconds"))
    assert [x.metrics.step[0] for x in sweeps[1].runs] == [0, 0]


def test_the_training_distribution_is_evaluated_beside_another_environment():
    def last_row(**settings):
        run = rlnb.Run(SMALL, LEARNER, steps=64, eval_every=64, **settings)
        return run.train(progress=False).metrics.iloc[-1]

    both = last_row(eval_env=SMALL.replace(max_steps=1), eval_train_levels=25)
    assert both["eval/random/episode_length"] == 1
    assert both["eval/train/episode_length"] == last_row()["eval/random/episode_length"] > 1
    with pytest.raises(ValueError, match="eval_at_start needs eval_levels"):
        rlnb.Run(SMALL, LEARNER, steps=64, eval_at_start=True, eval_random_levels=0)


@pytest.mark.integration
def test_every_named_level_and_the_most_learnable_ones_are_filmed():
    named, tracker = SMALL.sample_levels(17), Recorder()
    sfl = rlnb.SFL(num_levels=8, buffer_size=6, score_steps=30)
    settings = {"eval_levels": named, "video_every": 64, "trackers": tracker}
    run = rlnb.Run(SMALL, LEARNER, sfl, steps=64, **settings).train(progress=False)
    wanted = {"eval_levels": named[:16], "eval_levels_2": named[16:]}
    for name, levels in (wanted | {"top_levels": run.buffer_levels[:4]}).items():
        assert np.array_equal(tracker.videos[name], run.video(levels).frames)
