"""Several agents: four robots, simple_spread and SMAX.

    python tests/benchmarks/several_agents.py TASK [--seeds 1 2 3] [--only NAME ...] [--save]

`robots` trains both presets, and tests them by the SFL paper's protocol. `spread` times JaxMARL's
IPPO settings and `spread-ppo`. `limits` has short runs there, with the time limit as a termination
and as a truncation. `smax` gives the win rates of IPPO and MAPPO on 2s3z.

Each run has a new process, and its CPU seconds include importing and compiling. Runs whose results
are stored are skipped. `--runs DIR` keeps the runs for `agents.py`. Tuning used other seeds.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from agents import SETTINGS
from record import measured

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


def spread(learner, steps, terminates, **options):
    env = rlnb.make(SPREAD)
    return rlnb.Run(Terminating(env) if terminates else env, learner, steps=steps, **options)


def smax(central_critic, **options):
    quick = {"epochs": 2, "optimizer": "muon", "lr": 6e-3, "activation": "relu"}
    learner = rlnb.PPO(**quick, central_critic=central_critic)
    return rlnb.Run("jaxmarl:SMAX_2s3z", learner, steps=1e6, **options)


def without_layer_norm(terminates, seed, dir, **changes):
    """A short run of PPO with no layer norm, and with raw observations."""
    old = {"epochs": 4, "lr": 1e-3, "normalize_obs": False, "layer_norm": False, "num_envs": 12}
    return spread(rlnb.PPO(**old | changes), 333_000, terminates, seed=seed, dir=dir)


def mean_return(run):
    return {"return": run.evaluate(episodes=5000).episode_return.mean()}


def late_states(run):
    """Also the critic's value of an episode's last state, less that of its first."""
    obs = np.concatenate([x.steps.obs[[0, -1]] for x in run.rollout(episodes=100)], 1)
    first, last = (run.policy.value(x).mean() for x in obs)
    return mean_return(run) | {"value_rise": last - first}


def worst_cases(run):
    tests = run.env.sample_levels(10_000, seed=2024, solvable=True)
    found = run.worst_case(tests, percents=(10, 100)).success
    return {"worst_10": found[0], "all": found[1]}


RUNS = {
    "robots": {
        name: partial(rlnb.preset, name, **SETTINGS["robots-sfl"])
        for name in ("robots-sfl", "robots-dr")
    },
    "spread": {
        "JaxMARL's IPPO": partial(spread, PUBLISHED, 1e7, True),
        "spread-ppo": partial(rlnb.preset, "spread-ppo"),
    },
    "limits": {
        "termination": partial(without_layer_norm, True),
        "truncation": partial(without_layer_norm, False),
        "truncation, layer_norm=True": partial(without_layer_norm, False, layer_norm=True),
        "truncation, gamma=0.9": partial(without_layer_norm, False, gamma=0.9),
    },
    "smax": {"IPPO": partial(smax, False), "MAPPO": partial(smax, True)},
}
RESULTS = {
    "robots": worst_cases,
    "spread": mean_return,
    "limits": late_states,
    "smax": lambda run: {"wins": run.evaluate(episodes=1000).success.mean()},
}


def measure(task, name, seed, folder):
    run = RUNS[task][name](seed=seed, dir=folder and folder / f"{name}-{seed}")
    if run.step:
        raise SystemExit(f"{run.dir} holds a run already, which could not be timed.")
    run.train(progress=False)
    row = {"steps": run.step, "scoring_steps": run.scoring_steps}
    row["cpu_seconds"] = round(time.process_time(), 1)
    return row | {key: round(float(x), 4) for key, x in RESULTS[task](run).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=RUNS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()
    command = [given.task, "--save"] if given.save else None
    for seed in given.seeds:
        for name in given.only or RUNS[given.task]:
            job = partial(measure, given.task, name, seed, given.runs)
            measured(f"several_agents_{given.task}", {"run": name, "seed": seed}, job, command)
