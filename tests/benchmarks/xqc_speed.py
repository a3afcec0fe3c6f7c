"""The CPU time to a return of 3,000 on Hopper and Walker2d: `XQC()` and SBX's SAC, TQC and CrossQ.

    python tests/benchmarks/xqc_speed.py --peer PYTHON_WITH_SBX [--seeds 1 2 3] [--save]

Every learner has its library's defaults, and runs in a process of its own on one core. Each is
evaluated greedily over 5 episodes every 2,500 steps. CPU seconds include compiling, and leave out
evaluation. A peer is stopped at four times our time on that seed, and then counts as that. The aim
is at most half the time of the quickest peer. It needs Linux. Run nothing else beside it.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

TASKS, PEERS = ("Hopper", "Walker2d"), ("SAC", "TQC", "CrossQ")
GOAL, PERIOD, EPISODES, BUDGET = 3000, 2500, 5, 100_000
Contestant = tuple[Callable[[int], Any], Callable[[], float]]


def ours(task: str, seed: int) -> Contestant:
    import rlnb

    run = rlnb.Run(f"gymnasium:{task}-v5", rlnb.XQC(), steps=BUDGET, seed=seed)
    return (
        lambda step: run.train(step, progress=False),
        lambda: run.evaluate(episodes=EPISODES, greedy=True).episode_return.mean(),
    )


def peer(name: str, task: str, seed: int) -> Contestant:
    import gymnasium
    import sbx
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = getattr(sbx, name)("MlpPolicy", gymnasium.make(f"{task}-v5"), seed=seed)
    test_env = Monitor(gymnasium.make(f"{task}-v5"))
    test_env.reset(seed=seed + 1000)
    return (
        lambda step: model.learn(step - model.num_timesteps, reset_num_timesteps=False),
        lambda: evaluate_policy(model, test_env, EPISODES, deterministic=True)[0],
    )


def race(name: str, task: str, seed: int, limit: float) -> dict[str, Any]:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    train, evaluate = ours(task, seed) if name == "XQC" else peer(name, task, seed)
    seconds, step, found = 0.0, 0, -math.inf
    while found < GOAL and seconds < limit and (name != "XQC" or step < BUDGET):
        began = time.process_time()
        train(step := step + PERIOD)
        seconds += time.process_time() - began
        found = float(evaluate())
    row = {"learner": name, "task": task, "seed": seed, "steps": step, "return": round(found)}
    return row | {"cpu_seconds": round(min(seconds, limit)), "reached": found >= GOAL}


def in_process(python: str, *arguments: Any) -> dict[str, Any]:
    output = subprocess.check_output([python, __file__, "--race", json.dumps(arguments)], text=True)
    print(last := output.splitlines()[-1], flush=True)
    return json.loads(last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--peer", help="a Python interpreter that has sbx-rl and MuJoCo")
    which.add_argument("--race", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    if given.race:
        print(json.dumps(race(*given.race)))
        return
    from record import save_result

    for task in given.tasks:
        for seed in given.seeds:
            rows.append(in_process(sys.executable, "XQC", task, seed, math.inf))
            limit = 4 * rows[-1]["cpu_seconds"]
            rows += [in_process(given.peer, name, task, seed, limit) for name in PEERS]
            if given.save:
                save_result("xqc_speed", rows)
        own = {
            x: [r for r in rows if (r["task"], r["learner"]) == (task, x)] for x in ("XQC", *PEERS)
        }
        means = {x: statistics.mean(row["cpu_seconds"] for row in own[x]) for x in own}
        share, missed = (
            means.pop("XQC") / min(means.values()),
            sum(not x["reached"] for x in own["XQC"]),
        )
        print(f"{task}: {share:.2f} of the quickest peer's time. XQC missed on {missed} seeds.")


if __name__ == "__main__":
    main()
