"""What each learner reaches with no options: in the task's own units, and in others.

    python tests/benchmarks/defaults.py [LEARNER ...] [--seeds 100 101] [--save]
    python tests/benchmarks/defaults.py --held-out [--save]

A result is the mean greedy return of the final weights over 100 episodes (20 on a Gymnasium
simulator), in the task's own units. --held-out takes tasks on which no default was chosen.
LunarLander needs the package box2d.
"""

import argparse
import json
from functools import partial

import gymnasium as gym
import numpy as np
from record import RESULTS, save_result
from units import InUnits

import rlnb

# The return that counts as solved: Gymnasium's own, or for Pendulum the customary one.
THRESHOLDS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "Pendulum-v1": -200,
    "MountainCarContinuous-v0": 90,
    "LunarLander-v3": 200,
}
BUILT_IN = {"CartPole-v1": "CartPole", "Acrobot-v1": "Acrobot", "Pendulum-v1": "Pendulum"}
BUDGETS = {
    "PPO": dict(zip(THRESHOLDS, [1e5, 1e5, 1e5, 1e5, 4e5], strict=True)),
    "DQN": {"CartPole-v1": 1e5, "Acrobot-v1": 1e5},
    "PQN": {"CartPole-v1": 3e5, "Acrobot-v1": 3e5},
    "SAC": {"Pendulum-v1": 1e4},
    "A2C": dict.fromkeys(BUILT_IN, 4e5),
    "VPG": dict.fromkeys(BUILT_IN, 4e5),
}
# Observations are multiplied by the first number and shifted by the second, and rewards are
# multiplied by the third.
UNITS = {
    "own": (1.0, 0.0, 1.0),
    "small rewards": (1000.0, 1000.0, 0.001),
    "large rewards": (1000.0, 1000.0, 1000.0),
}
HELD_OUT = [
    *((x, "gymnax:Reacher-misc", 2e5) for x in ("PPO", "A2C", "VPG")),
    ("PPO", "Road", 5e5),
    ("DQN", "gymnax:MountainCar-v0", 1e5),
    ("PQN", "gymnax:MountainCar-v0", 1e6),
    ("SAC", "gymnax:Reacher-misc", 1e4),
]


def simulator(task, scale, shift, reward_scale):
    env = gym.make(task)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    env = gym.wrappers.TransformObservation(env, lambda obs: obs * scale + shift, space)
    return gym.wrappers.TransformReward(env, lambda reward: reward * reward_scale)


def in_units(task, scale, shift, reward_scale):
    if task not in BUILT_IN:
        return partial(simulator, task, scale, shift, reward_scale)
    return InUnits(rlnb.make(BUILT_IN[task]), scale=scale, shift=shift, reward_scale=reward_scale)


def final_return(env, learner, steps, seed):
    run = rlnb.Run(env, learner, steps=steps, seed=seed).train(progress=False)
    episodes = 20 if isinstance(env, partial) else 100
    return float(run.evaluate(episodes=episodes, greedy=True, seed=seed).episode_return.mean())


def on_the_suite(name, seeds):
    for task, steps in BUDGETS[name].items():
        for units, numbers in UNITS.items():
            for seed in seeds:
                found = final_return(in_units(task, *numbers), getattr(rlnb, name)(), steps, seed)
                found = round(found / numbers[-1], 1)
                row = {"learner": name, "task": task, "steps": steps, "units": units, "seed": seed}
                yield row | {"return": found, "solved": found >= THRESHOLDS[task]}


def held_out(name, seeds):
    for task, steps in (case for learner, *case in HELD_OUT if learner == name):
        for seed in seeds:
            found = round(final_return(task, getattr(rlnb, name)(), steps, seed), 2)
            yield {"learner": name, "task": task, "steps": steps, "seed": seed, "return": found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=list(BUDGETS))
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=range(100, 105),
        help="DQN's are stored for 200 to 204",
    )
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--save", action="store_true", help="replaces these learners' results")
    given = parser.parse_args()
    file, measure = (
        ("defaults_held_out", held_out) if given.held_out else ("defaults", on_the_suite)
    )
    for name in given.learners:
        rows = [print(row, flush=True) or row for row in measure(name, given.seeds)]
        if given.save:
            path = RESULTS / f"{file}.json"
            old = json.loads(path.read_text())["results"] if path.exists() else []
            arguments = ["--held-out"] * given.held_out + ["--save"]
            save_result(file, [x for x in old if x["learner"] != name] + rows, arguments)


if __name__ == "__main__":
    main()
