"""Zero-shot transfer from 13x13 levels to perfect mazes of side 21, 51 and 101.

    python tests/benchmarks/large_mazes.py [PRESET ...] [--seeds 3] [--runs DIR] [--save]

Success is that of the stochastic policy, with one episode on each of 200 mazes (100 at side 101)
and the time limit 2 side². `random` is on 2,000 solvable levels of the paper's generator, with its
limit of 250. Seconds include compiling. Stored results of other presets are kept. `--runs` keeps
the runs, and `agents.py --runs DIR` ships that of seed 0.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from agents import SETTINGS
from record import RESULTS, save_result

import rlnb

PRESETS = ("maze-generalist", "maze-accel", "maze-plr")
MAZES = {21: 200, 51: 200, 101: 100}


def measure(name, seed, folder):
    began, cpu = time.perf_counter(), time.process_time()
    where = folder / (name + f"-{seed}" * bool(seed))
    run = rlnb.preset(name, seed=seed, dir=where, **SETTINGS.get(name, {})).train(progress=False)
    row = {"preset": name, "seed": seed, "steps": run.step}
    row |= {"seconds": round(time.perf_counter() - began)}
    row |= {"cpu_seconds": round(time.process_time() - cpu)}
    random = run.evaluate(env=rlnb.make("Maze", solvable=True), episodes=2000, seed=2024)
    row["random"] = round(random.success.mean(), 4)
    for side, count in MAZES.items():
        mazes = rlnb.perfect_mazes(count, side, seed=2024)
        row[f"side {side}"] = run.evaluate(mazes, env=mazes.env, episodes=1).success.mean()
    return row


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=scratch)
    parser.add_argument("--save", action="store_true")
    given, path = parser.parse_args(), RESULTS / "large_mazes.json"
    stored = json.loads(path.read_text("utf-8"))["results"] if path.exists() else []
    rows = [row for row in stored if row["preset"] not in given.presets]
    for name in given.presets:
        for seed in range(given.seeds):
            rows.append(measure(name, seed, given.runs))
            print(rows[-1], flush=True)
            if given.save:
                save_result("large_mazes", rows, ["--save"])
    print(pd.DataFrame(rows).drop(columns="seed").groupby("preset").mean())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
