"""World models from pixels: the control suite in a short run, and what the presets reach."""

import json
import shutil

import jax
import numpy as np
import pytest
from helpers import ROOT, python
from PIL import Image

import rlnb
from rlnb.runs.presets import from_preset

CHEETAH = """
import sys, jax, numpy as np, pytest, rlnb

small = dict(x_size=(4, 2), y_size=(4, 2), channels=1, embedding_size=4, reward_hidden=())
small |= dict(rollout_steps=8, learning_starts=8, gradient_steps=3, buffer_size=1000, hidden=())
small |= dict(minibatch_size=2, sequence_length=3, value_hidden=(), policy_learner="sac")
small |= dict(steps=40, model_lr=0.02, eval_every=None, dir=sys.argv[1])
"""


@pytest.mark.integration
def test_cheetah_with_a_video_background_trains_saves_and_resumes(tmp_path):
    first = """
run = rlnb.preset("cheetah-run-denoised", **small).train(24, progress=False)
np.save(sys.argv[2], run.policy.state.replay.steps.obs[0, :13, 0])
"""
    second = """
run, before = rlnb.load(sys.argv[1]), np.load(sys.argv[2])
assert run.step == 24 and len(list(run.dir.glob("saves/000002/blocks/*"))) == 1
replay = run.train(progress=False).policy.state.replay
images = np.asarray(replay.steps.obs[0, :, 0])
assert images.shape == (1000, 64, 64, 3) and images.dtype == np.uint8
assert np.array_equal(images[:13], before) and replay.size.tolist() == [22]
assert np.flatnonzero(replay.steps.episode_start).tolist() == [0, 13]
sky = images[:13, :8].astype(int)
assert not np.ptp(sky, axis=-1).any() and np.diff(sky, axis=0).any((1, 2, 3)).all()
assert run.metrics.observation_loss.iloc[-1] < run.metrics.observation_loss.iloc[0]
assert run.policy.state.optimizer["model"][1][0].count == 15

with pytest.raises(ValueError, match="would see old images"):
    rlnb.Run(run.env, run.learner.replace(action_repeat=1), steps=8)
table = rlnb.probe_latents(run.policy, run.env, episodes=3, max_steps=14)
assert table.shape == (9, 2) and table.index[0] == "position[0]" and table.notna().all(axis=None)

from rlnb.envs.pixels.backgrounds import generated_video

def first_frames(env, video):
    skies = [x.steps.obs[0, :8, :, 0] for x in run.rollout(env=env, episodes=2, max_steps=2)]
    return [np.flatnonzero((video[:, :8] == sky).all((1, 2))).tolist() for sky in skies]

assert np.array_equal(images[0, :8, :, 0], generated_video()[0, :8])
one, other = first_frames(run.env, generated_video(seed=1))
assert one and other and one != other
assert first_frames(run.env.replace(held_out=False), generated_video()) == [[0], [0]]
"""
    arguments = (tmp_path / "run", tmp_path / "images.npy")
    python(CHEETAH + first, *arguments)
    assert "start afresh" in python(CHEETAH + second, *arguments)


@pytest.mark.integration
def test_missing_opengl_gets_a_clear_message():
    code = """
        import pytest, rlnb
        with pytest.raises(ImportError, match="install libosmesa6 and set MUJOCO_GL=osmesa"):
            rlnb.make("dmc:cheetah-run")
    """
    python(code, env={"MUJOCO_GL": "off"})


class Drilled(rlnb.probes.Coin):
    """It is won only in evaluation."""

    tested: bool = False

    def step(self, key, state, action):
        state, step = super().step(key, state, action)
        return state, step.replace(reward=step.reward * 0 + self.tested)

    def for_evaluation(self):
        return self.replace(tested=True)


def test_evaluation_plays_an_environments_held_out_variant_through_wrappers():
    env = rlnb.wrappers.TimeLimit(Drilled(), 1)
    policy = rlnb.Policy.from_function(env.spaces, lambda key, obs: 0)
    assert rlnb.evaluate(env, policy, episodes=2).episode_return.tolist() == [1, 1]


@pytest.mark.integration
def test_periods_count_gradient_steps_and_videos_show_several_episodes(tmp_path):
    small = dict.fromkeys(["hidden", "value_hidden", "reward_hidden", "encoder_hidden"], ())
    small |= {"x_size": (2, 1), "encoder": "mlp", "embedding_size": 2, "horizon": 2}
    small |= {"rollout_steps": 4, "action_repeat": 1, "learning_starts": 8, "buffer_size": 64}
    small |= {"gradient_steps": 2, "minibatch_size": 2, "sequence_length": 2}
    learner = rlnb.DreamerV1(**small, model_every=3, policy_every=5, period_unit="gradient_steps")
    env, where = rlnb.make("FourBands", max_steps=3), {"steps": 28, "dir": tmp_path}
    rlnb.Run(env, learner, **where).train(12, progress=False)
    run = rlnb.Run(env, learner, **where, video_every=28, video_episodes=3).train(progress=False)

    # After the prefill come 6 rounds. The model learns in steps 0, 3, 6, 9; the policy in 0, 5, 10.
    counts = {
        group: [int(x) for x in jax.tree.leaves(state) if x.dtype == np.int32]
        for group, state in run.policy.state.optimizer.items()
    }
    assert counts == {"model": [4], "actor": [3], "critic": [3]}
    assert run.metrics.model_loss.notna().tolist() == [0, 1, 1, 0, 1, 1, 0]
    assert run.metrics.actor_loss.notna().tolist() == [0, 1, 0, 1, 0, 0, 1]
    # The KL adds at least its floor of 3, which a mean that counted idle steps would halve.
    learnt = run.metrics.dropna(subset="model_loss")
    assert (learnt.model_loss >= learnt.observation_loss + learnt.reward_loss + 3 - 1e-3).all()

    with Image.open(tmp_path / "videos/episode/step-28.gif") as gif:
        assert gif.size == (3 * 128 + 2 * 8, 128)
    with Image.open(tmp_path / "videos/imagination/step-28.gif") as gif:
        rows = np.asarray(gif.convert("RGB")).reshape(3, 100, 200, 3)
    assert len(np.unique(rows, axis=0)) == 3


@pytest.mark.slow
def test_updates_tests_videos_and_saves_each_keep_their_period(tmp_path):
    """The fixture stopped at step 40 of 120. Its periods are 20, 30, 40, 50 and 60 steps."""
    run = rlnb.load(shutil.copytree(ROOT / "tests/fixtures/format-2/run", tmp_path / "run"))
    metrics = run.train(progress=False).metrics.set_index("step")
    assert metrics.model_loss.dropna().index.tolist() == [10, 30, 50, 70, 90, 110]
    assert metrics.actor_loss.dropna().index.tolist() == [10, 40, 70, 100]
    assert metrics["eval/random/episode_return"].dropna().index.tolist() == [40, 80, 120]
    for name in ("episode", "reconstructions", "imagination"):
        assert {path.stem for path in run.dir.glob(f"videos/{name}/*.gif")} == {
            f"step-{step}" for step in (50, 100, 120)
        }
    assert run.snapshots == [60, 120]


def assert_bars(name, r2, mean_return):
    assert mean_return >= 18.6 + 0.8 * (47.3 - 18.6)
    assert r2["x"]["p"] >= 0.95
    if name == "fourbands-dreamer":
        assert min(r2["x"]["u"], r2["x"]["n"]) >= 0.7
    else:
        assert max(r2["x"]["u"], r2["x"]["n"], r2["y"]["p"]) <= 0.2
        assert min(r2["y"]["u"], r2["y"]["n"]) >= 0.7
    if name == "fourbands-xyz":
        assert r2["x"]["c"] <= 0.65 and r2["z"]["c"] >= 0.85


PRESETS = ["fourbands-denoised", "fourbands-denoised-sac", "fourbands-dreamer", "fourbands-xyz"]


def test_the_shipped_agent_meets_the_bars_and_bears_out_the_stored_results():
    stored = json.loads((ROOT / "data" / "benchmarks" / "four_bands.json").read_text())["results"]
    returns = {}
    for name in PRESETS:
        rows = [row for row in stored if row["preset"] == name and "options" not in row]
        assert len(rows) >= 3
        returns[name] = [row["return"] for row in rows]
        for row in rows:
            assert_bars(name, row["r2"], row["return"])
            assert name == "fourbands-dreamer" or min(row["reward_correlation"].values()) >= 0.85

    run = rlnb.pretrained(name := "fourbands-denoised")
    played = run.evaluate(episodes=128, greedy=True).episode_return
    assert_bars(name, rlnb.probe_latents(run.policy, run.env, episodes=100), played.mean())
    margin = 3 * played.sem()
    assert min(returns[name]) - margin < played.mean() < max(returns[name]) + margin


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_meets_the_bars(name):
    run = rlnb.preset(name).train(progress=False)
    mean = run.evaluate(episodes=1000, greedy=True).episode_return.mean()
    assert_bars(name, rlnb.probe_latents(run.policy, run.env), mean)


def test_the_swing_up_presets_have_one_budget_and_as_many_weights():
    def facts(method):
        given = from_preset(dict, f"swingup-{method}", {})
        learner, spaces = given.pop("learner"), given["env"].spaces
        weights = jax.eval_shape(lambda: learner.init_params(jax.random.key(0), spaces))
        return given, learner.options(), sum(x.size for x in jax.tree.leaves(weights))

    denoised, dreamer = facts("denoised"), facts("dreamer")
    assert denoised[0] == dreamer[0] and 1 <= dreamer[2] / denoised[2] < 1.02
    differing = {k for k, x in dreamer[1].items() if denoised[1][k] != x}
    assert differing == {"x_size", "kl_weight", "action_weight"}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["denoised", "dreamer"])
def test_a_swing_up_preset_closes_most_of_the_gap_in_the_clean_scene(method):
    run = rlnb.preset(f"swingup-{method}", background=None).train(progress=False)
    assert run.evaluate(episodes=200, greedy=True).episode_return.mean() >= 38 + 0.8 * (93 - 38)
