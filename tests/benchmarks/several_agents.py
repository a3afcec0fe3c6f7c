"""Several agents: four robots, simple_spread and SMAX.

    python tests/benchmarks/several_agents.py TASK [--seeds 3] [--share 1] [--runs DIR] [--save]

`robots` trains both presets, and tests them by the SFL paper's protocol. `spread` times JaxMARL's
IPPO settings and rlnb's PPO, with the time limit as a termination and as a truncation. `smax` gives
the win rates of IPPO and MAPPO on 2s3z. `--share` scales every budget. CPU seconds include
compiling. `--runs` keeps the runs, and resumes those that it finds.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import pandas as pd
from record import save_result

import rlnb

SPREAD = "jaxmarl:MPE_simple_spread_v3"
PUBLISHED = rlnb.PPO(
    num_envs=16,
    rollout_steps=128,
    epochs=4,
    minibatches=4,
    lr=2.5e-4,
    layer_norm=False,
    normalize_obs=False,
    normalize_reward=False,
)


class Terminating(rlnb.wrappers.Wrapper):
    """Takes the time limit for the task's end, as JaxMARL's baselines do."""

    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        return state, step.replace(terminated=step.terminated | step.truncated)


def robots():
    def results(run):
        tests = run.env.sample_levels(10_000, seed=2024, solvable=True)
        found = run.worst_case(tests, percents=(10, 100)).success
        return {"worst_10": found[0], "all": found[1]}

    for name in "robots-sfl", "robots-dr":
        yield name, partial(rlnb.preset, name, eval_every=None), rlnb.preset(name).steps, results


def spread():
    def results(run):
        return {"return": run.evaluate(episodes=2000).episode_return.mean()}

    env = rlnb.make(SPREAD)
    yield "published", partial(rlnb.Run, Terminating(env), PUBLISHED), 1e7, results
    yield "published, truncated", partial(rlnb.Run, env, PUBLISHED), 1e7, results
    yield "PPO(), terminated", partial(rlnb.Run, Terminating(env), rlnb.PPO()), 2e6, results
    yield "PPO()", partial(rlnb.Run, env, rlnb.PPO()), 2e6, results
    yield "PPO(gamma=0.9)", partial(rlnb.Run, env, rlnb.PPO(gamma=0.9)), 2e6, results


def smax():
    def results(run):
        return {"wins": run.evaluate(episodes=1000).success.mean()}

    for name, central in {"IPPO": False, "MAPPO": True}.items():
        learner = rlnb.PPO(rnn="gru", epochs=4, central_critic=central)
        yield name, partial(rlnb.Run, "jaxmarl:SMAX_2s3z", learner), 1e7, results


if __name__ == "__main__":
    tasks = {x.__name__: x for x in (robots, spread, smax)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    for name, make, steps, results in tasks[given.task]():
        for seed in range(given.seeds):
            folder = given.runs and given.runs / f"{name}-{seed}"
            run = make(steps=round(steps * given.share), seed=seed, dir=folder)
            began, resumed = time.process_time(), run.step > 0
            run.train(progress=False)
            seconds = None if resumed else round(time.process_time() - began, 1)
            found = {key: round(float(x), 4) for key, x in results(run).items()}
            rows.append(
                {"run": name, "seed": seed, "steps": run.step, "cpu_seconds": seconds} | found
            )
            print(rows[-1], flush=True)
    print(pd.DataFrame(rows).drop(columns="seed").groupby("run", sort=False).agg(["mean", "std"]))
    if given.save:
        save_result(f"several_agents_{given.task}", rows)
