"""Kills, full disks, damaged files and old formats."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, assert_same_run, python

import rlnb
from rlnb.storage.checkpoint import Checkpoint
from rlnb.storage.directory import Folder

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def run(tmp_path):
    """A run with saves at steps 128 and 256."""
    run = rlnb.preset(TINY, dir=tmp_path / "run")
    return run.train(128, progress=False).train(256, progress=False)


@pytest.mark.integration
def test_a_kill_at_every_point_of_a_save_leaves_a_run_that_opens(run, tmp_path):
    later = rlnb.preset(TINY).train(384, progress=False).save(tmp_path / "later")
    python(
        """
        import itertools, os, shutil, signal, sys
        from rlnb.storage.checkpoint import versions
        from rlnb.storage.directory import Folder

        checkpoint, _ = Folder(sys.argv[2]).read(), versions()
        for point in itertools.count():
            path = shutil.copytree(sys.argv[1], f"{sys.argv[1]}-{point}")
            if (child := os.fork()) == 0:
                calls, folder = itertools.count(), Folder(path)
                touching = {"open", "write", "fsync", "mkdir", "rename", "unlink", "rmdir"}

                def watch(frame, event, function):
                    in_memory = "StringIO" in getattr(function, "__qualname__", "")
                    if event == "c_return" and function.__name__ in touching and not in_memory:
                        if next(calls) == point:
                            os.kill(os.getpid(), signal.SIGKILL)

                with folder.locked():
                    sys.setprofile(watch)
                    folder.write(checkpoint)
                    os._exit(0)
            if (status := os.waitpid(child, 0)[1]) == 0:
                break
            assert status == signal.SIGKILL
        """,
        run.dir,
        later,
    )
    killed = sorted(tmp_path.glob("run-*"), key=lambda path: int(path.name[4:]))
    folders = [Folder(path) for path in killed]
    steps = [folder.read().about["clock"]["step"] for folder in folders]
    assert len(steps) > 15 and steps == sorted(steps) and set(steps) == {256, 384}
    last_before = rlnb.load(killed[steps.index(384) - 1])
    assert_same_run(last_before.train(progress=False), run.train(progress=False), tmp_path)


@pytest.mark.integration
def test_a_full_disk_keeps_the_last_save_and_the_run_in_memory(run):
    output = python(
        """
        import resource, sys, warnings, pytest, rlnb

        run = rlnb.preset(sys.argv[1], dir=sys.argv[2], save_every=0)
        free = resource.getrlimit(resource.RLIMIT_FSIZE)
        rlnb.preset(sys.argv[1]).train(448, progress=False)  # Compiles while there is room.
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, free[1]))  # Writes now fail part-way.
        with pytest.warns(UserWarning, match="Could not save"):
            with pytest.raises(rlnb.CheckpointError, match="Earlier saves are untouched"):
                run.train(512, progress=False)
        print(run.step, rlnb.load(sys.argv[2]).step, len(list(run.dir.glob("saves/*"))))
        resource.setrlimit(resource.RLIMIT_FSIZE, free)
        print(rlnb.load(run.save()).step)
        """,
        TINY,
        run.dir,
    )
    assert output.splitlines()[-2:] == ["512 256 2", "512"]


@pytest.mark.parametrize("name", ["run.json", "state.safetensors", "metrics.csv", "SHA256SUMS"])
def test_a_damaged_save_falls_back_with_a_warning(name, run, tmp_path):
    older, newest = sorted(run.dir.glob("saves/*"))
    (newest / name).write_bytes((newest / name).read_bytes()[:-9])
    with pytest.warns(UserWarning, match="is damaged"):
        opened = rlnb.load(run.dir)
    assert opened.step == 128
    assert_same_run(opened.train(256, progress=False), run, tmp_path)
    assert older.exists()


def test_a_folder_with_no_whole_save_is_never_started_afresh(run):
    for path in run.dir.glob("saves/*/state.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(rlnb.CheckpointError, match="No save"):
        rlnb.preset(TINY, dir=run.dir)


def test_a_copy_takes_its_snapshots_and_levels_along(tmp_path):
    (tmp_path / "mine.txt").write_text("name: a, 'b'\n>.G\n")
    options = {"eval_levels": tmp_path / "mine.txt", "eval_random_levels": 0, "eval_every": 640}
    run = rlnb.preset(TINY, dir=tmp_path / "run", snapshot_every=640, **options)
    run.train(640, progress=False).save(tmp_path / "copy")
    shutil.rmtree(run.dir)
    (tmp_path / "mine.txt").unlink()
    copy = rlnb.load(tmp_path / "copy").train(progress=False)
    assert copy.snapshots == [640, 1280] and rlnb.load(copy.dir, step=640).step == 640
    assert copy.metrics["eval/level/a, 'b'/success"].count() == 2


def test_a_large_array_is_written_only_where_it_changed(tmp_path):
    folder, rng = Folder(tmp_path / "run"), np.random.default_rng(0)
    images = np.zeros((2000, 64, 64, 3), np.uint8)
    images[:1500] = rng.integers(256, size=images[:1500].shape, dtype=np.uint8)

    def checkpoint():
        return Checkpoint({}, {"images": images, "w": np.ones(3)}, pd.DataFrame({"step": [1]}))

    def files():
        return {path.stat().st_ino: path for path in folder.path.rglob("*.safetensors")}

    folder.write(checkpoint())
    before, images[1500:1510] = files(), 7
    folder.write(checkpoint())
    folder.write_snapshot(5, checkpoint())
    new = [path for inode, path in files().items() if inode not in before]
    assert sum(path.stat().st_size for path in new) < 2.2e6 < images.nbytes / 10

    shutil.copytree(folder.saves()[2], tmp_path / "alone" / "saves" / "000001")
    assert np.array_equal(Folder(tmp_path / "alone").read().arrays["images"], images)
    max(new, key=lambda path: path.stat().st_size).write_bytes(b"")
    with pytest.warns(UserWarning, match="blocks/.* does not match"):
        assert not folder.read().arrays["images"][1500:].any()
    folder.write(checkpoint())
    assert list(folder.saves()) == [3, 2, 1]
    assert np.array_equal(folder.read().arrays["images"], images)
