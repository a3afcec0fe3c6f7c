"""Steps per second of three runs and a sweep, in turns with a checkout of the release.

    git worktree add ../release f576771
    python tests/benchmarks/release_speed.py ../release [--turns 8] [--only NAME ...]

Each version has a process that compiles once and then trains the same stretches, while the other
waits. It checks a change to the engine, and stores nothing. Run nothing else beside it.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

# A run, and the updates in a turn.
TASKS = {
    "cartpole": ("rlnb.Run('CartPole', rlnb.PPO(), steps=1e9)", "200"),
    "sac-gymnasium": ("rlnb.Run('gymnasium:Pendulum-v1', rlnb.SAC(), steps=1e9)", "400"),
    "sweep": ("rlnb.sweep('CartPole', rlnb.PPO(), steps=1e9, seeds=8, until=0)", "50"),
    "maze-dr": ("rlnb.preset('maze-dr', eval_every=None, eval_levels=None)", "32"),
}
WORKER = """
import os, sys, time, rlnb
assert rlnb.__file__.startswith(os.getcwd())
study = {}
run = getattr(study, "runs", [study])[0]
steps = {} * run.learner.batch_size
for _ in sys.stdin:
    began = time.perf_counter()
    study.train(run.step + steps, progress=False)
    print(steps / (time.perf_counter() - began), flush=True)
"""


def measure(task: str, checkouts: dict[str, Path], turns: int) -> dict:
    command = [sys.executable, "-c", WORKER.format(*TASKS[task])]
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": plain}
    rates = {name: [] for name in checkouts}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(subprocess.Popen(command, cwd=path, **pipes))
            for name, path in checkouts.items()
        }
        for turn in range(turns + 2):
            for name in list(workers)[:: (-1) ** turn]:
                print(file=workers[name].stdin, flush=True)
                rates[name].append(round(float(workers[name].stdout.readline())))
    rates = {name: x[2:] for name, x in rates.items()}  # The first two compile.
    ratios = np.divide(rates["now"], rates["release"])
    error = ratios.std(ddof=1) / np.sqrt(turns)
    return {"task": task, "ratio": ratios.mean().round(3), "standard_error": error.round(3)} | rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of f576771")
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS, metavar="NAME")
    given = parser.parse_args()
    checkouts = {"now": Path(__file__).parents[2], "release": given.release}
    for task in given.only:
        print(measure(task, checkouts, given.turns), flush=True)


if __name__ == "__main__":
    main()
