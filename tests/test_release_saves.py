"""What each release saved still opens, acts and trains as it did there.

Each zip in fixtures/release holds the folder that a script of release/saves.py made, and what the
release recorded of it. release/make_fixtures.py made them.
"""

import hashlib
import json
import re
import shutil
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import TINY
from jax.flatten_util import ravel_pytree
from release import saves

import rlnb
from rlnb.runs.inspection import buffer_history_of
from rlnb.storage.directory import Folder
from rlnb.utils.arrays import to_named

FORMATS = saves.FIXTURES.parent

# Another instruction set moves results by up to 3e-6, and by 3e-5 with EWC.
ROUNDING = dict.fromkeys(saves.SCRIPTS, 1e-4) | {"owl_ewc_visit_bonus": 5e-4}
# Each script compiles for 10 to 30 seconds, so the quick tier has one.
QUICK = "sac_gymnasium"

each_script = pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.integration] * (x != QUICK)) for x in saves.SCRIPTS],
)


def unpack(release, name, folder):
    """Puts the released run in `folder / "run"`, and returns the records by their names."""
    shutil.unpack_archive(saves.FIXTURES / release / f"{name}.zip", folder)
    records = {}
    for path in folder.glob("*.npz"):
        with np.load(path) as arrays:
            records[path.stem] = dict(arrays)
    return records


def assert_holds(found, released, tolerance):
    """Every released array is there. New metrics and settings may be there too."""
    found = saves.named(found)
    # The digests of the user's code are of another kind now.
    released = {k: x for k, x in released.items() if not re.fullmatch(r"'\w+ [0-9a-f]{6}'", str(x))}
    for path in [k for k, x in released.items() if k.endswith("_reward") and str(x) == "None"]:
        shared, rnn = (
            str(released[path.replace("normalize_reward", x)]) for x in ("shared", "rnn")
        )
        released[path] = np.array(str(rnn == "None" if shared == "None" else shared == "False"))
    assert sorted(released.keys() - found.keys()) == []
    assert sorted(x for x in found.keys() - released.keys() if "/params/" in x) == []
    for path, array in released.items():
        assert found[path].shape == array.shape, path
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[path], array, tolerance, tolerance, err_msg=path)
        else:
            np.testing.assert_array_equal(found[path], array, err_msg=path)


def assert_unclipped(run, released):
    """The rollout after the save is the release's, and its rewards now fit the scale whole."""
    returns, alike = run.episodes.episode_return, saves.SAVED_AT + run.learner.batch_size
    assert len(returns) == saves.BUDGET  # An episode is one step.
    expected = released["0/episodes/episode_return"]
    np.testing.assert_allclose(returns[:alike], expected[:alike], 1e-4)
    last = returns.tail(run.learner.batch_size).to_numpy(np.float32)
    scales = run.policy.normalizers
    np.testing.assert_allclose(scales.scale_reward(last) * scales.reward_unit, last, 1e-5)


def contents(runs):
    return [saves.contents(run) for run in runs]


@each_script
def test_a_released_save_opens_acts_and_trains_on(name, tmp_path, subtests):
    """One test for each script, so that one process compiles its update, once."""
    for release in (x for x, names in saves.SAVED_BY.items() if name in names):
        released, folder = unpack(release, name, tmp_path / release), tmp_path / release / "run"

        with subtests.test("it opens whole", release=release):
            assert_holds(contents(saves.open_saved(name, folder)), released["saved"], 0)

        with subtests.test("it acts as it did", release=release):
            obs = released["obs"].get("obs", released["obs"])
            found = [saves.behaviour(run, obs) for run in saves.open_saved(name, folder)]
            assert_holds(found, released["behaviour"], ROUNDING[name])

        with subtests.test("its script resumes it, and trains on as it did", release=release):
            assert_holds(contents(saves.SCRIPTS[name](dir=folder, until=0)), released["saved"], 0)
            finished = contents(runs := saves.SCRIPTS[name](dir=folder, until=None))
            for column in ("q", "td_error") if name == "pqn_recurrent" else ():
                last = released["finished"].pop(f"0/metrics/{column}")[-1]  # It was normalised.
                expected = last * float(runs[0].policy.normalizers.reward_unit)
                assert finished[0]["metrics"][column][-1] == pytest.approx(expected, rel=0.01)
            if name == "own_code":  # The release clipped its rewards, so updates now differ.
                assert_unclipped(runs[0], released["finished"])
            else:
                assert_holds(finished, released["finished"], ROUNDING[name])
            assert_holds(contents(saves.open_saved(name, folder)), saves.named(finished), 0)


def test_a_released_save_of_other_code_is_refused(tmp_path, monkeypatch):
    unpack("f576771", "own_code", tmp_path)
    monkeypatch.setattr(saves, "BEST_PRICE", 12.0)
    if sys.version_info[:2] != (3, 11):
        pytest.skip("Digests are compared within one version of Python.")
    with pytest.raises(rlnb.CheckpointError, match="env: its code has changed"):
        saves.own_code(dir=tmp_path / "run", until=0)


@pytest.mark.integration
def test_a_released_search_opens_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setitem(rlnb.PPO.__init__.__kwdefaults__, "gamma", 0.5)  # As a release may.
    shutil.unpack_archive(saves.FIXTURES / "f576771" / "search.zip", tmp_path)
    before = pd.read_csv(tmp_path / "trials.csv", index_col=0)
    opened = saves.search(tmp_path / "search", trials=2).trials
    pd.testing.assert_frame_equal(
        opened[["lr", "score"]], before[["lr", "score"]], check_names=False
    )
    result = saves.search(tmp_path / "search", trials=3)
    assert sorted(result.trials.lr) == [0.001, 0.003, 0.01]
    added = rlnb.load(tmp_path / "search" / "trials" / "trial=2,seed=0")
    assert added.learner.gamma == result.best.gamma == 0.99


def test_a_released_snapshot_opens(tmp_path):
    released = unpack("6076727", "recurrent_muon_sfl", tmp_path)["saved"]
    snapshot = rlnb.load(tmp_path / "run", step=256)
    assert snapshot.step == 256 and snapshot.steps == saves.BUDGET
    so_far = released["0/metrics/loss"][released["0/metrics/step"] <= 256]
    np.testing.assert_array_equal(snapshot.metrics["loss"], so_far)


@pytest.mark.parametrize("name", saves.SCRIPTS)
def test_a_fixture_has_work_to_do_on_both_sides_of_its_save(name, tmp_path):
    released = unpack("f576771", name, tmp_path)
    saved, finished = released["saved"], released["finished"]
    assert (saved["0/step"], finished["0/step"]) == (saves.SAVED_AT, saves.BUDGET)
    moves = [np.abs(finished[x] - saved[x]).max() for x in saved if "/params/" in x]
    assert np.median(moves) > 20 * ROUNDING[name]
    for column in {"0/metrics/stage", "0/metrics/replayed", "0/metrics/task"} & finished.keys():
        assert saved[column].any() and finished[column][len(saved[column]) :].any(), column


def test_format_1_opens_whole_and_trains_on(tmp_path):
    expected = json.loads((FORMATS / "format-1" / "expected.json").read_text())
    folder = shutil.copytree(FORMATS / "format-1" / "run", tmp_path / "run")
    run = rlnb.load(folder)
    assert (run.step, run.steps, run.snapshots) == (704, 1280, [512])
    assert run.learner == rlnb.preset(TINY, lr=1e-3, layer_norm=False).learner
    obs = {name: np.array(x) for name, x in expected["obs"].items()}
    assert np.allclose(run.policy.value(obs), expected["values"], atol=1e-4)
    assert np.allclose(run.metrics.episode_return, expected["returns"])
    assert len(run.episodes) == expected["episodes"]
    held = run.buffer_levels[sorted(run.buffer_levels.names)]
    assert run.env.format_levels(held) == expected["buffer"]
    levels = rlnb.load_levels(FORMATS / "format-1" / "buffer.safetensors", env=run.env)
    assert run.env.format_levels(levels) == expected["buffer"]
    assert rlnb.load(folder, step=512).step == 512 and run.train(progress=False).step == 1280


def test_the_moments_of_format_1_are_joined_in_the_order_of_the_weights():
    folder = FORMATS / "format-1" / "run"
    old = {k: x for k, x in Folder(folder).read().arrays.items() if "/mu/" in k}
    state = rlnb.load(folder).policy.state
    joined, unravel = state.optimizer["all"][1][0].mu, ravel_pytree(state.params)[1]
    split = to_named(unravel(joined), "world/learner/optimizer/all/1/0/mu")
    assert old.keys() == split.keys() and all(np.array_equal(old[k], split[k]) for k in old)


def test_format_3_opens_with_its_mutants_and_trains_on(tmp_path):
    expected = json.loads((FORMATS / "format-3" / "expected.json").read_text())
    run = rlnb.load(shutil.copytree(FORMATS / "format-3" / "run", tmp_path / "run"))
    assert (run.step, run.curriculum.mutants) == (704, 4)
    assert run.env.format_levels(run.buffer_levels) == expected["buffer"]
    norms = [np.linalg.norm(x) for x in jax.tree.leaves(run.policy.state)]
    assert np.allclose(norms, expected["norms"]) and run.train(progress=False).step == 1280


def test_format_2_opens_with_its_replay_in_blocks():
    expected = json.loads((FORMATS / "format-2" / "expected.json").read_text())
    run = rlnb.load(FORMATS / "format-2" / "run")
    replay = run.policy.state.replay
    assert run.step == 40 and replay.size.tolist() == [44] and replay.steps.obs.nbytes > 2**23
    assert hashlib.sha256(np.asarray(replay.steps.obs)).hexdigest() == expected["images"]
    assert np.allclose(run.policy.value(replay.steps.obs[0, :4, 0]), expected["values"], rtol=1e-3)


def test_format_4_opens_with_its_final_observations_and_trains_on(tmp_path):
    expected = json.loads((FORMATS / "format-4" / "expected.json").read_text())
    run = rlnb.load(shutil.copytree(FORMATS / "format-4" / "run", tmp_path / "run"))
    steps = jax.jit(lambda x: x.read(0, *np.mgrid[:12, :4]))(run.policy.state.replay)
    assert run.step == 128 and steps.ended.any() and np.array_equal(steps.obs, expected["obs"])
    assert np.array_equal(steps.next_obs, expected["next_obs"])
    assert np.allclose(run.policy.value(steps.obs[0]), expected["values"], atol=1e-4)
    assert run.train(progress=False).step == 192


def test_format_1_of_a_sweep_opens_and_trains_on(tmp_path):
    study = rlnb.load_sweep(shutil.copytree(FORMATS / "sweep-format-1", tmp_path / "sweep"))
    assert [(run.learner.lr, run.seed) for run in study.runs] == [(0.001, 3), (0.01, 3)]
    assert np.allclose([run.metrics.loss.iloc[-1] for run in study.runs], [0.505558, 0.477979])
    assert study.step == 128 and study.train(progress=False).step == 256


def test_format_5_opens_with_its_name_and_its_script_resumes_it(tmp_path):
    """It was made by `preset(TINY, dir=...).train(704)`, with "0" as rlnb's version.

    Under today's version it would be refused after any edit of the code that it uses.
    """
    expected = json.loads((FORMATS / "format-5" / "expected.json").read_text())
    folder = shutil.copytree(FORMATS / "format-5" / "run", tmp_path / "run")
    for run in (rlnb.load(folder), rlnb.preset(TINY, dir=folder)):
        assert (run.step, run.name) == (704, expected["name"])
        assert run.env.format_levels(run.buffer_levels) == expected["buffer"]
        norms = [np.linalg.norm(x) for x in jax.tree.leaves(run.policy.params)]
        assert np.allclose(norms, expected["norms"])
        assert run.metrics.loss.tolist() == expected["loss"]
    assert list(buffer_history_of(run._trainer)) == expected["history"]
    assert run.train(progress=False).step == 1280
