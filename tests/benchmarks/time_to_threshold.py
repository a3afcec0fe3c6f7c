"""Seconds from the start of a process until PPO solves a task, in turns with other libraries.

    python tests/benchmarks/time_to_threshold.py SB3_PYTHON REJAX_PYTHON [--seeds 300] [--save]

The first interpreter has stable-baselines3, sbx-rl and box2d. Each library has its defaults, and
Stable-Baselines3 also its tuned settings. Nothing is cached, but in the turns called "cached",
which find the programs that a process with another seed compiled. A peer is stopped at a multiple
of our time on that task and seed, or at the end of its tuned budget, so the seconds of a turn that
has not "reached" the threshold are a lower bound. Our run has the budget of defaults.py, over which
its rate falls, and is extended if it falls short. On the first three tasks rlnb steps its own
compiled environments, as Rejax does, and the others step Gymnasium's. Run nothing else beside it.
--resume skips the turns that are stored.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from defaults import BUDGETS, BUILT_IN, THRESHOLDS
from record import RESULTS, save_result

# The multiple of our time at which a peer is stopped. The slowest only have to be shown slower.
PATIENCE = {"sb3": 2.5, "sbx": 2.5, "rejax": 6, "rejax, cached": 2.2, "sb3, tuned": 16}
CACHE = tempfile.TemporaryDirectory()


def turn(python, library, task, seed, limit):
    given = {"env": BUILT_IN.get(task, f"gymnasium:{task}"), "steps": BUDGETS["PPO"][task]}
    given |= {"threshold": THRESHOLDS[task], "seed": seed, "limit": limit, "began": time.time()}
    name = library.removesuffix(", cached")
    command = [python, Path(__file__).with_name("contender.py"), name, task, json.dumps(given)]
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    plain["RLNB_NO_CACHE"] = "1"
    if name != library:  # As rlnb sets it by default.
        plain["JAX_COMPILATION_CACHE_DIR"] = CACHE.name
        plain["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    done = subprocess.run(command, env=plain, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    row = {"library": library, "task": task, "seed": seed}
    print(row := row | json.loads(done.stdout.splitlines()[-1]), flush=True)
    return row


def version(python, package):
    code = f"import importlib.metadata as x; print(x.version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sb3")
    parser.add_argument("rejax")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(300, 305))
    parser.add_argument("--tasks", nargs="+", default=list(THRESHOLDS))
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--save", action="store_true")
    given, path = parser.parse_args(), RESULTS / "time_to_threshold.json"
    stored = json.loads(path.read_text())["results"]["turns"] if given.resume else []
    rows = {(x["library"], x["task"], x["seed"]): x for x in stored}
    pythons = {"rlnb": sys.executable, "rejax": given.rejax}
    packages = {"stable-baselines3": "sb3", "torch": "sb3", "sbx-rl": "sb3", "rejax": "rejax"}
    versions = {name: version(getattr(given, x), name) for name, x in packages.items()}
    turns = [
        (pythons.get(library.partition(",")[0], given.sb3), library, task)
        for task in given.tasks
        for library in ("rlnb", "rlnb, cached", *PATIENCE)
        if not ("rejax" in library and task == "LunarLander-v3")  # It takes JAX environments.
    ]
    for python, library, task in turns:  # These fill the cache, and read each library from disk.
        if "cached" in library or (task == given.tasks[0] and library in ("sb3", "sbx")):
            turn(python, library, task, 0, 0)
    for seed in given.seeds:
        for python, library, task in turns:
            peer = library in PATIENCE
            limit = PATIENCE[library] * rows["rlnb", task, seed]["seconds"] if peer else 600
            if (library, task, seed) not in rows:
                rows[library, task, seed] = turn(python, library, task, seed, limit)
        if given.save:
            results = {"peers": versions, "turns": list(rows.values())}
            save_result("time_to_threshold", results, ["SB3_PYTHON", "REJAX_PYTHON", "--save"])
    table = pd.DataFrame(rows.values())
    seconds = table.pivot(index=["task", "seed"], columns="library", values="seconds")
    for ours in "rlnb", "rlnb, cached":
        print(np.exp(np.log(seconds.div(seconds[ours], axis=0)).mean()).round(2))


if __name__ == "__main__":
    main()
