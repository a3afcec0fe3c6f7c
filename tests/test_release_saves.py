"""What each release saved still opens, acts and trains as it did there.

Each zip in fixtures/release holds the folder that a script of release/saves.py made, and what the
release recorded of it. release/make_fixtures.py made them.
"""

import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from release import saves

import rlnb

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
    assert sorted(released.keys() - found.keys()) == []
    assert sorted(x for x in found.keys() - released.keys() if "/params/" in x) == []
    for path, array in released.items():
        assert found[path].shape == array.shape, path
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[path], array, tolerance, tolerance, err_msg=path)
        else:
            np.testing.assert_array_equal(found[path], array, err_msg=path)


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
            finished = contents(saves.SCRIPTS[name](dir=folder, until=None))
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
