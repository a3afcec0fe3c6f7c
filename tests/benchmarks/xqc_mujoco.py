"""`XQC()` with no options on five MuJoCo tasks, and its time to a return of 3,000 beside SBX.

    python tests/benchmarks/xqc_mujoco.py [--tasks Hopper] [--seeds 1 2] [--peer PYTHON] [--save]

Each run has 100k steps and one core, and ends with 20 greedy episodes. CPU seconds include
compiling and leave out evaluation. "Ant" is observed as in the papers, and "Ant-contacts" with v5's
contact forces. The aim is a mean of 0.9 of the published returns, with no seed below a third.

On Hopper and Walker2d, 5 greedy episodes every 2,500 steps find when the return first reaches
3,000. With --peer, a Python that has sbx-rl and MuJoCo, SBX's SAC, TQC and CrossQ then try the same
with their defaults. A peer is stopped at --patience times our time on that seed, and counts as
that. The aim is at most half the time of the quickest.

Stored runs are skipped. Tuning used other seeds. It needs Linux.
"""

import argparse
import json
import math
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# The best mean among the result files of FlashSAC, XQC, SimbaV2 and CrossQ, on the v4 tasks.
PUBLISHED = {"Hopper": 2927, "Walker2d": 4488, "HalfCheetah": 9815, "Ant": 3942, "Humanoid": 6138}
TASKS, RACES, PEERS = (*PUBLISHED, "Ant-contacts"), ("Hopper", "Walker2d"), ("SAC", "TQC", "CrossQ")
BUDGET, GOAL, PERIOD, EPISODES = 100_000, 3000, 2500, 5


def race(
    train: Callable[[int], Any], evaluate: Callable[[], float], limit: float, most_steps: float
) -> dict[str, Any]:
    """Trains until the goal, `limit` CPU seconds or `most_steps`."""
    seconds, step, best = 0.0, 0, -math.inf
    while best < GOAL and seconds < limit and step < most_steps:
        began = time.process_time()
        train(step := step + PERIOD)
        seconds += time.process_time() - began
        best = max(best, evaluate())
    found = {"race_steps": step, "race_seconds": round(min(seconds, limit), 1)}
    return found | {"race_return": round(best), "reached": bool(best >= GOAL and seconds <= limit)}


def ours(task: str, seed: int) -> dict[str, Any]:
    import rlnb

    def greedy_return(episodes: int) -> float:
        nonlocal began
        paused = time.process_time()
        played = run.evaluate(episodes=episodes, greedy=True)
        began += time.process_time() - paused
        return float(played.episode_return.mean())

    arguments = {"include_cfrc_ext_in_observation": False} if task == "Ant" else {}
    env = rlnb.make(f"gymnasium:{task.removesuffix('-contacts')}-v5", **arguments)
    began, run, row = time.process_time(), rlnb.Run(env, rlnb.XQC(), steps=BUDGET, seed=seed), {}
    if task in RACES:
        train = partial(run.train, progress=False)
        row = race(train, partial(greedy_return, EPISODES), math.inf, BUDGET)
    metrics = run.train(progress=False).metrics
    row |= {"cpu_seconds": round(time.process_time() - began), "return": round(greedy_return(20))}
    tenths = metrics.episode_return.groupby((metrics.step - 1) * 10 // run.step).mean()
    return row | {"training_returns": [round(x) for x in tenths]}


def peer(name: str, task: str, seed: int, limit: float) -> dict[str, Any]:
    import gymnasium
    import sbx
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = getattr(sbx, name)("MlpPolicy", gymnasium.make(f"{task}-v5"), seed=seed)
    test_env = Monitor(gymnasium.make(f"{task}-v5"))
    test_env.reset(seed=seed + 1000)
    row = race(
        lambda step: model.learn(step - model.num_timesteps, reset_num_timesteps=False),
        lambda: evaluate_policy(model, test_env, EPISODES, deterministic=True)[0],
        limit,
        math.inf,
    )
    return row | {"sbx": sbx.__version__}


def in_python(python: str, *arguments: Any) -> dict[str, Any]:
    output = subprocess.check_output([python, __file__, "--race", json.dumps(arguments)], text=True)
    return json.loads(output.splitlines()[-1])


def report(found: list[dict[str, Any]]) -> None:
    import pandas as pd  # The peer's Python may lack it.

    rows = pd.DataFrame(found)
    returns = rows.query("learner == 'XQC'").groupby("task")["return"].agg(["mean", "min", "max"])
    print(returns, f"\n{(returns['mean'] / pd.Series(PUBLISHED)).mean():.2f} of the published")
    if (rows.learner != "XQC").any():
        times = rows.pivot_table("race_seconds", "task", "learner")
        print("Of the quickest peer's time:", times.pop("XQC") / times.min(axis=1), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23, 24, 25])
    parser.add_argument("--peer")
    parser.add_argument("--patience", type=float, default=4)
    parser.add_argument("--race", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if given.race:
        print(json.dumps(peer(*given.race)))
        return
    from record import measured

    store = partial(measured, "xqc_mujoco", command=["--save"] if given.save else None)
    for seed in given.seeds:
        for task in given.tasks:
            case = {"task": task, "seed": seed}
            rows.append(own := store(case | {"learner": "XQC"}, partial(ours, task, seed)))
            for name in PEERS if given.peer and task in RACES else ():
                job = given.peer, name, task, seed, given.patience * own["race_seconds"]
                rows.append(store(case | {"learner": name}, partial(in_python, *job)))
    report(rows)


if __name__ == "__main__":
    main()
