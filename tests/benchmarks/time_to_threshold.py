"""Seconds from the start of a process until PPO solves a task, in turns with other libraries.

    python tests/benchmarks/time_to_threshold.py SB3_PYTHON REJAX_PYTHON [--seeds 100] [--save]

The first interpreter has stable-baselines3, sbx-rl and box2d. Each library has its defaults, and
Stable-Baselines3 also its tuned settings. Nothing is cached. A peer is stopped at a multiple of
our time on that task and seed, and the seconds of any turn that has not "reached" the threshold
are a lower bound. On the first three tasks rlnb steps its own compiled environments, as Rejax
does, and the others step Gymnasium's. Run nothing else beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from defaults import BUDGETS, BUILT_IN, THRESHOLDS
from record import save_result

# The multiple of our time at which a peer is stopped. The slower two only have to be shown slower.
PATIENCE = {"sb3": 2.5, "sbx": 2.5, "rejax": 6, "sb3, tuned": 16}


def turn(python, library, task, seed, limit):
    given = {"env": BUILT_IN.get(task, f"gymnasium:{task}"), "steps": BUDGETS["PPO"][task]}
    given |= {"threshold": THRESHOLDS[task], "seed": seed, "limit": limit, "began": time.time()}
    command = [python, Path(__file__).with_name("contender.py"), library, task, json.dumps(given)]
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    plain["RLNB_NO_CACHE"] = "1"
    done = subprocess.run(command, env=plain, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    row = {"library": library, "task": task, "seed": seed} | json.loads(
        done.stdout.splitlines()[-1]
    )
    print(row, flush=True)
    return row


def version(python, package):
    code = f"import importlib.metadata as x; print(x.version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sb3")
    parser.add_argument("rejax")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--tasks", nargs="+", default=list(THRESHOLDS))
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    peers = {"sb3": given.sb3, "sb3, tuned": given.sb3, "sbx": given.sb3, "rejax": given.rejax}
    packages = {"stable-baselines3": given.sb3, "sbx-rl": given.sb3, "rejax": given.rejax}
    versions = {name: version(python, name) for name, python in packages.items()}
    for seed in given.seeds:
        for task in given.tasks:
            rows.append(ours := turn(sys.executable, "rlnb", task, seed, 600))
            for library, python in peers.items():
                if (library, task) != ("rejax", "LunarLander-v3"):  # It takes JAX environments.
                    limit = PATIENCE[library] * ours["seconds"]
                    rows.append(turn(python, library, task, seed, limit))
        if given.save:
            arguments = ["SB3_PYTHON", "REJAX_PYTHON", "--save"]
            save_result("time_to_threshold", {"peers": versions, "turns": rows}, arguments)
    seconds = pd.DataFrame(rows).pivot(index=["task", "seed"], columns="library", values="seconds")
    print(np.exp(np.log(seconds.div(seconds.rlnb, axis=0)).mean()).round(2))


if __name__ == "__main__":
    main()
