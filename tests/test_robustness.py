"""What goes wrong around a run (disks, streams, signals, locks) loses no work and is told truly."""

import dataclasses
import errno
import faulthandler
import fcntl
import io
import os
import signal
import subprocess
import sys
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from helpers import tiny

import rlnb
from rlnb import cli
from rlnb.storage.checkpoint import Checkpoint
from rlnb.storage.directory import Folder
from rlnb.training.metrics import Rows
from rlnb.utils import interrupts

FATAL = [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


def at_step(step, action):
    """A callback that calls `action` at the first row from `step` on."""
    waiting = [action]

    def callback(run, row):
        if waiting and run.step >= step:
            waiting.pop()()

    return callback


def tiny_sweep(**options):
    run = tiny("goal")
    options = {"steps": 1280, "seeds": 2, "together": 1, "log_every": 200} | options
    return rlnb.sweep(run.env, run.learner, progress=False, **options)


@pytest.mark.parametrize("part", ["snapshots", "videos"])
def test_a_read_only_folder_at_a_snapshot_or_a_picture_is_a_warning(part, tmp_path, monkeypatch):
    def mkdir(path, *arguments, real=Path.mkdir, **options):
        if part in path.parts:
            raise OSError(errno.EROFS, "Read-only file system")
        real(path, *arguments, **options)

    def picture(run, row):
        return {"picture": np.zeros((2, 2, 3), np.uint8)}

    monkeypatch.setattr(Path, "mkdir", mkdir)
    run = tiny("goal", dir=tmp_path, snapshot_every=640, callbacks=picture)
    with pytest.warns(UserWarning, match="training goes on.*Read-only"):
        run.train(progress=False)
    assert rlnb.load(tmp_path).step == 1280
    assert run.snapshots == ([] if part == "snapshots" else [640, 1280])


class BrokenPipe(io.StringIO):
    def write(self, text):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


class LostTerminal(io.StringIO):
    def isatty(self):
        return True

    def write(self, text):
        return BrokenPipe().write(text) if self.tell() else super().write(text)


def closed():
    (file := io.StringIO()).close()
    return file


@pytest.mark.parametrize("stream", [lambda: None, closed, BrokenPipe, LostTerminal])
def test_training_goes_on_without_stdout_and_stderr(stream, tmp_path, monkeypatch):
    warned = []

    def show(message, *_):  # Python's own writes to stderr, and catches only an OSError.
        warned.append(str(message))
        with suppress(OSError, AttributeError):
            sys.stderr.write(str(message))

    with warnings.catch_warnings(action="always"), monkeypatch.context() as patch:
        warnings.showwarning = show
        patch.setattr(sys, "stdout", stream())
        patch.setattr(sys, "stderr", stream())
        tiny("goal", dir=tmp_path, callbacks=lambda run, row: run.step > 600).train()
        status = cli.main(["resume", str(tmp_path), "--no-cache"])
    assert status == 0 and rlnb.load(tmp_path).step == 1280
    assert sum("Progress cannot be shown" in text for text in warned) == 2


@pytest.fixture
def signals():
    """Gives each signal its default action, whatever pytest was started with."""
    before = {number: signal.signal(number, signal.SIG_DFL) for number in FATAL}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def send(number):
    assert signal.getsignal(number) != signal.SIG_DFL, "The process would end here, unsaved."
    signal.raise_signal(number)


@pytest.mark.parametrize("number", FATAL)
def test_a_signal_to_the_command_saves_first(number, signals, tmp_path, monkeypatch):
    run = tiny("goal", dir=tmp_path, callbacks=at_step(448, lambda: send(number)))
    monkeypatch.setattr(rlnb, "load", lambda *_, **__: run)
    assert cli.main(["resume", str(tmp_path), "--no-cache"]) == 128 + number
    assert Folder(tmp_path).read().about["clock"]["step"] == 448
    assert signal.getsignal(number) == signal.SIG_DFL


@pytest.mark.integration
@pytest.mark.parametrize(
    ("number", "call"),
    [
        (signal.SIGUSR1, "tiny('goal', **options).train()"),
        (signal.SIGHUP, "tiny('goal', **options).train()"),
        (signal.SIGTERM, "tiny_sweep(**options)"),
    ],
)
def test_a_signal_to_a_script_saves_first_and_then_ends_it(number, call, signals, tmp_path):
    code = f"""
from test_robustness import *
options = dict(dir=sys.argv[1], callbacks=at_step(448, lambda: os.kill(os.getpid(), {number})))
with suppress(BaseException):
    {call}
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parent)
    assert done.returncode == -number
    assert max(rlnb.load(saves.parent).step for saves in tmp_path.rglob("saves")) == 448


@pytest.mark.parametrize("caught", [False, True])
def test_a_signal_stops_a_run_even_if_a_callback_catches_it(caught, signals, tmp_path):
    def signalled():
        with suppress(*[KeyboardInterrupt] * caught):
            send(signal.SIGTERM)

    run, saved = tiny("goal", dir=tmp_path, callbacks=at_step(448, signalled)), []
    ending = interrupts.stopping_on_signals(then=lambda _: saved.append(rlnb.load(tmp_path).step))
    with pytest.raises(KeyboardInterrupt), ending:
        run.train(progress=False)
    assert saved == [448]


def test_a_second_signal_does_not_cut_the_saving_short(signals):
    order = []
    with suppress(KeyboardInterrupt), interrupts.stopping_on_signals(then=order.append):
        try:
            send(signal.SIGUSR1)
        finally:
            send(signal.SIGTERM)
            order.append("saved")
    assert order == ["saved", signal.SIGUSR1]


def test_ignored_signals_and_the_users_handlers_are_left_alone(signals, tmp_path, monkeypatch):
    heard, handled = [], [signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1]
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    callbacks = [at_step(x, lambda: list(map(signal.raise_signal, handled))) for x in (200, 1000)]
    run = tiny("goal", dir=tmp_path, callbacks=callbacks)
    monkeypatch.setattr(rlnb, "load", lambda *_, **__: run)
    with (tmp_path / "stacks").open("w") as stacks:
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
        try:
            run.train(640, progress=False)
            assert cli.main(["resume", str(tmp_path), "--no-cache"]) == 0
        finally:
            faulthandler.unregister(signal.SIGUSR1)
    assert run.step == 1280 and heard == [signal.SIGTERM] * 2
    assert (tmp_path / "stacks").read_text().count("most recent call first") == 2


@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_killed_jobs_lock_without_flock_says_what_to_delete(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", MagicMock(side_effect=OSError(errno.ENOSYS, "no flock")))
    with Folder(tmp_path).locked():
        left = (tmp_path / "lock").read_text()
    (tmp_path / "lock").write_text(left.replace(os.uname().nodename, "another-node"))
    with pytest.raises(rlnb.CheckpointError, match="delete") as refused, Folder(tmp_path).locked():
        pass
    Path(str(refused.value).partition("delete ")[2].removesuffix(".")).unlink()
    with Folder(tmp_path).locked():
        assert (tmp_path / "lock").read_text() == left


def test_snapshots_are_not_listed_again_for_each_one(tmp_path, monkeypatch):
    listed = []

    def iterdir(path, real=Path.iterdir):
        listed.extend(found := list(real(path)))
        return iter(found)

    run = tiny("goal", dir=tmp_path / "run", snapshot_every=64, save_every=0)
    monkeypatch.setattr(Path, "iterdir", iterdir)
    run.train(progress=False).save(tmp_path / "copy")
    assert sum(path.parent.name == "snapshots" for path in listed) <= 3 * 20
    assert list(Folder(tmp_path / "copy").snapshots()) == list(range(1280, 0, -64))


def test_a_snapshot_shares_its_blocks_with_the_one_before(tmp_path):
    large = Checkpoint({}, {"x": np.ones(2**21 + 1, np.float32)}, pd.DataFrame({"step": [0]}))
    Folder(tmp_path).write_snapshot(1, large)
    reopened = Folder(tmp_path)
    for step in (2, 3):
        reopened.write_snapshot(step, large)
    assert {path.stat().st_nlink for path in tmp_path.rglob("blocks/*")} == {3}


def test_a_row_with_a_callback_does_not_copy_the_rows_before_it():
    def bytes_per_row(earlier):
        peaks = []

        def measure(run, row):
            now, peak = tracemalloc.get_traced_memory()
            peaks.append(peak - now)
            tracemalloc.reset_peak()
            return {"mine": 1.0}

        run = tiny("goal", callbacks=measure).train(256, progress=False)
        state = run._trainer.run_state
        history = dataclasses.replace(state.history, rows=Rows([*state.history.rows] * earlier))
        run._trainer.run_state = state.after(None, history)
        tracemalloc.start()
        try:
            run.train(progress=False)
        finally:
            tracemalloc.stop()
        return np.median(peaks[2:])

    assert bytes_per_row(120_000) - bytes_per_row(1) < 120_000  # One copy takes 8 bytes a row.


@pytest.fixture
def loggers(monkeypatch):
    """Puts a mock in place of W&B, and gives the runs that it starts."""
    made = []

    def init(**options):
        made.append(MagicMock())
        return made[-1]

    monkeypatch.setitem(sys.modules, "wandb", MagicMock(init=init))
    return made


def endings(loggers):
    return [
        (x.finish.call_args.kwargs.get("exit_code", 0), x.mark_preempting.called) for x in loggers
    ]


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (RuntimeError(), (1, False)),
        (KeyboardInterrupt(), (255, False)),
        (KeyboardInterrupt(signal.SIGTERM), (143, True)),
    ],
)
def test_wandb_is_told_that_a_run_failed_or_was_pre_empted(error, ending, loggers):
    finished = []

    class Mine(rlnb.WandB):
        def finish(self, run):
            finished.append(run.step)
            super().finish(run)

    run = tiny("goal", trackers=Mine(), callbacks=at_step(448, MagicMock(side_effect=error)))
    with pytest.raises(type(error)):
        run.train(progress=False)
    run.train(progress=False)
    assert endings(loggers) == [ending, (0, False)] and finished == [448, 1280]


def test_wandb_is_told_of_every_member_of_a_sweep_that_was_pre_empted(loggers):
    stop = at_step(448, MagicMock(side_effect=KeyboardInterrupt(signal.SIGTERM)))
    with pytest.raises(KeyboardInterrupt):
        tiny_sweep(trackers="wandb", callbacks=stop)
    assert set(endings(loggers)) == {(143, True)}


def test_wandb_is_told_which_member_of_a_sweep_met_a_nan(loggers):
    with pytest.warns(UserWarning, match="1 of 2 runs failed"):
        tiny_sweep(trackers="wandb", seeds=1, grid={"lr": [1e-3, 1e38]})
    assert endings(loggers) == [(0, False), (1, False)]
