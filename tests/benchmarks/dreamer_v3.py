"""`DreamerV3()` on CartPole, on MinAtar Breakout beside DQN and PQN, and on the control suite.

    python tests/benchmarks/dreamer_v3.py [--tasks CartPole] [--seeds 10] [--save]

The aims, over three seeds: 475 on CartPole within 20k steps; more than DQN and PQN on Breakout at
200k; and from state, more than the published DreamerV3 at 100k, in 30 CPU minutes a run. As in the
paper, the control suite's actions are held for two steps, and both count. No other option is given.

Returns are those of the sampling policy, or for Q-learners the greedy one: over a few episodes ten
times in a run, and over more at its end. CPU seconds include compiling and leave out evaluation.
Stored runs are skipped. Seeds below 10 are for tuning.
"""

import argparse
import os
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from record import measured

import rlnb

# Means over five seeds in scores/dmc_proprio-dreamerv3.json.gz of github.com/danijar/dreamerv3.
PUBLISHED = {"cartpole-swingup": 528, "walker-walk": 475, "cheetah-run": 283}
BUDGETS = {"CartPole": 20_000, "Breakout": 200_000} | dict.fromkeys(PUBLISHED, 100_000)


class FromState(gymnasium.Env):
    """A task of the control suite, with its sensors as one vector."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("MUJOCO_GL", "off")
        from dm_control import suite

        self.task = suite.load(*name.split("-"), environment_kwargs={"flat_observation": True})
        shape = self.task.observation_spec()["observations"].shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, self.task.action_spec().shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.task.task.random.seed(self.np_random.integers(2**32))
        return np.float32(self.task.reset().observation["observations"]), {}

    def step(self, action: Any) -> Any:
        step = self.task.step(action)
        return np.float32(step.observation["observations"]), step.reward, False, step.last(), {}


def new_run(task: str, method: str, seed: int, **options: Any) -> rlnb.Run:
    env: Any = "gymnax:Breakout-MinAtar" if task == "Breakout" else task
    if task in PUBLISHED:
        env, options = partial(FromState, task), {"action_repeat": 2} | options
    return rlnb.Run(env, getattr(rlnb, method)(**options), steps=BUDGETS[task], seed=seed)


def measure(task: str, method: str, seed: int) -> dict[str, Any]:
    began, curve, period = time.process_time(), [], BUDGETS[task] // 10
    run, (few, many) = new_run(task, method, seed), (2, 10) if task in PUBLISHED else (10, 100)
    for step in range(period, BUDGETS[task] + 1, period):
        run.train(step, progress=False)
        paused, episodes = time.process_time(), many if step == BUDGETS[task] else few
        played = run.evaluate(episodes=episodes, greedy=run.learner.has_q_values)
        found = round(float(played.episode_return.mean()), 1)
        curve.append({"steps": step, "cpu_seconds": round(paused - began), "return": found})
        print(task, method, seed, curve[-1], flush=True)
        began += time.process_time() - paused
    return {**curve[-1], "curve": curve}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for seed in given.seeds:
        for task in given.tasks:
            for method in ["DreamerV3"] + ["DQN", "PQN"] * (task == "Breakout"):
                case = {"task": task, "method": method, "seed": seed}
                job = partial(measure, **case)
                rows.append(measured("dreamer_v3", case, job, ["--save"] if given.save else None))
    groups = pd.DataFrame(rows).groupby(["task", "method"])
    print(groups[["return", "cpu_seconds"]].agg(["mean", "min", "max"]), f"\n{PUBLISHED=}")


if __name__ == "__main__":
    main()
