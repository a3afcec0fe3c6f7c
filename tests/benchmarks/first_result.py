"""The wait for a first result, cold and in a second process.

    python tests/benchmarks/first_result.py [--turns 2] [--only NAME ...] [--save]

Each wait is in a new process with default settings, from when the library is loaded to the
result. `imports` is the time before that, which for `explore` includes opening the agent. `cold`
starts with an empty cache folder, and `second` with what `cold` left there.
A turn takes about a minute. Run nothing else beside it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from record import save_result

# What comes before the clock starts, and what is timed.
WAITS = {
    "cartpole": ("", "rlnb.Run('CartPole', rlnb.PPO(), steps=1e6).train(1, progress=False)"),
    "maze-sfl": ("", "rlnb.preset('maze-sfl').train(1, progress=False)"),
    "explore": ("run = rlnb.pretrained('maze-sfl')", "run.explore()"),
}
WORKER = """
import os, time
first = time.perf_counter()
import rlnb
assert rlnb.__file__.startswith(os.getcwd())
rlnb.Run, rlnb.preset  # Names load at their first use.
{}
began = time.perf_counter(), time.process_time()
{}
print(time.perf_counter() - began[0], time.process_time() - began[1], began[0] - first)
"""
PLAIN = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_", "RLNB_"))}


def seconds(wait: str, cache: str, fonts: str) -> list[float]:
    """On the clock, of the CPU, and on the clock before those."""
    command = [sys.executable, "-c", WORKER.format(*WAITS[wait])]
    env = PLAIN | {"XDG_CACHE_HOME": cache, "MPLCONFIGDIR": fonts}
    said = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=env, text=True)
    return [round(float(x), 2) for x in said.splitlines()[-1].split()]


def measure(wait: str, turns: int, fonts: str) -> dict:
    times = {"cold": [], "second": []}
    for _ in range(turns):
        with tempfile.TemporaryDirectory() as cache:
            for found in times.values():
                found.append(seconds(wait, cache, fonts))
    clock, cpu, imports = (
        {k: [x[n] for x in found] for k, found in times.items()} for n in range(3)
    )
    return {"wait": wait, "seconds": clock, "cpu_seconds": cpu, "imports": imports}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=WAITS, default=WAITS, metavar="NAME")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as fonts:  # Matplotlib lists them once, which is not timed.
        listing = [sys.executable, "-c", "import matplotlib.font_manager"]
        subprocess.run(listing, env=PLAIN | {"MPLCONFIGDIR": fonts}, check=True)
        for wait in given.only:
            rows.append(measure(wait, given.turns, fonts))
            print(rows[-1], flush=True)
    if given.save:
        save_result("first_result", rows)


if __name__ == "__main__":
    main()
