"""`XQC()` with no options on five MuJoCo tasks, beside the best published means at 100k steps.

    python tests/benchmarks/xqc_mujoco.py [--tasks Hopper] [--seeds 1 2] [--until 40000] [--save]

Every run has a budget of 100k steps, and --until stops it sooner. Returns are greedy: over 3
episodes every 10k steps, and over 20 at the end. CPU seconds include compiling and leave out
evaluation. With --save each run is stored as it comes, and a later call skips those that are stored
and went as far. "Ant" is observed as in the papers, and "Ant-contacts" with v5's contact forces.

The aim is a mean of 0.9 of the published returns, in at most 20 CPU minutes a run, with no seed
below a third. The whole table takes about four CPU hours.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

from record import RESULTS, save_result

import rlnb

# The best mean among the result files of FlashSAC, XQC, SimbaV2 and CrossQ, on the v4 tasks.
PUBLISHED = {"Hopper": 2927, "Walker2d": 4488, "HalfCheetah": 9815, "Ant": 3942, "Humanoid": 6138}
TASKS, BUDGET, PERIOD = (*PUBLISHED, "Ant-contacts"), 100_000, 10_000


def new_run(task: str, seed: int) -> rlnb.Run:
    arguments = {"include_cfrc_ext_in_observation": False} if task == "Ant" else {}
    env = rlnb.make(f"gymnasium:{task.removesuffix('-contacts')}-v5", **arguments)
    return rlnb.Run(env, rlnb.XQC(), steps=BUDGET, seed=seed)


def greedy_return(run: rlnb.Run, episodes: int) -> int:
    return round(float(run.evaluate(episodes=episodes, greedy=True).episode_return.mean()))


def measure(task: str, seed: int, until: int, keep: Path | None) -> dict[str, Any]:
    began, curve = time.process_time(), []
    run = new_run(task, seed)
    for step in (*range(PERIOD, until, PERIOD), until):
        run.train(step, progress=False)
        paused = time.process_time()
        found = greedy_return(run, 20 if step == until else 3)
        curve.append({"steps": step, "cpu_seconds": round(paused - began), "return": found})
        print(task, seed, curve[-1], flush=True)
        began += time.process_time() - paused
    if keep:
        run.save(keep / f"{task}-{seed}")
    return {"task": task, "seed": seed, **curve[-1], "curve": curve}


def report(rows: list[dict[str, Any]]) -> None:
    shares = []
    for task in TASKS:
        if own := [row for row in rows if row["task"] == task and row["steps"] == BUDGET]:
            returns, longest = [x["return"] for x in own], max(x["cpu_seconds"] for x in own)
            mean = statistics.mean(returns)
            shares += [mean / PUBLISHED[task]] if task in PUBLISHED else []
            print(
                f"{task}: {mean:,.0f} ({min(returns):,} to {max(returns):,}) over {len(own)} "
                f"seeds, in at most {longest / 60:.1f} CPU minutes"
            )
    if shares:
        print(f"{statistics.mean(shares):.2f} of the published means, over {len(shares)} tasks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--until", type=int, default=BUDGET, help="the step at which runs stop")
    parser.add_argument("--keep", type=Path, help="a folder in which to save the runs")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, path = parser.parse_args(), RESULTS / "xqc_mujoco.json"
    stored = json.loads(path.read_text())["results"] if given.save and path.exists() else []
    rows = {(row["task"], row["seed"]): row for row in stored}
    for task in given.tasks:
        for seed in given.seeds:
            if rows.get((task, seed), {"steps": 0})["steps"] < given.until:
                rows[task, seed] = measure(task, seed, given.until, given.keep)
                if given.save:
                    save_result("xqc_mujoco", list(rows.values()), ["--save"])
    report(list(rows.values()))


if __name__ == "__main__":
    main()
