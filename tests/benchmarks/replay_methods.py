"""What a memory and priorities gain over the same learner without, and what priorities cost.

    python tests/benchmarks/replay_methods.py [--cases recall cliffwalk] [--seeds 1 2 3] [--save]

`recall` is DQN's greedy success on `Recall(length=8)`, and `pendulum` SAC's greedy return on
Pendulum without its velocity, each over 100 episodes. `cliffwalk` is the step at which DQN's greedy
policy solves `Cliffwalk` and values its start above 0.5, from random actions alone, or the budget.
`capacity` is the CPU time of a prioritised step. With --save, the cases run replace their rows.
"""

import argparse
import json
import time
from collections.abc import Iterator
from typing import Any

from gymnasium import spaces as gym
from record import RESULTS, save_result

import rlnb

Rows = Iterator[dict[str, Any]]


class NoVelocity(rlnb.wrappers.Wrapper):
    observation_space = gym.Box(-1, 1, (2,))
    observation_names = ("cos", "sin")

    def reset(self, key, level):
        state, obs = self.env.reset(key, level)
        return state, obs[:2]

    def step(self, key, state, action):
        state, step = self.env.step(key, state, action)
        return state, step.replace(obs=step.obs[:2])


def returns(env: rlnb.Env, learners: list[rlnb.Learner], steps: int, seeds: list[int]) -> Rows:
    for learner in learners:
        for seed in seeds:
            began = time.process_time()
            run = rlnb.Run(env, learner, steps=steps, seed=seed).train(progress=False)
            seconds = round(time.process_time() - began, 1)
            found = round(float(run.evaluate(greedy=True).episode_return.mean()), 2)
            row = {"learner": repr(learner), "seed": seed, "steps": steps}
            yield row | {"return": found, "cpu_seconds": seconds}


def recall(seeds: list[int]) -> Rows:
    return returns(
        rlnb.probes.Recall(length=8),
        [rlnb.DQN(rnn=x, final_lr_fraction=1) for x in ("gru", None)],
        10_000,
        seeds,
    )


def pendulum(seeds: list[int]) -> Rows:
    env = NoVelocity(rlnb.make("Pendulum"))
    return returns(env, [rlnb.SAC(rnn="gru"), rlnb.SAC()], 16_000, seeds)


def knows_the_way(run: rlnb.Run) -> bool:
    valued = run.policy.value([0])[0] > 0.5  # Before any success, it may be right by chance.
    return valued and run.evaluate(episodes=1, greedy=True).success.all()


def cliffwalk(seeds: list[int]) -> Rows:
    env, budget = rlnb.probes.Cliffwalk(length=15), 300_000
    for prioritized in (True, False):
        learner = rlnb.DQN(
            prioritized=prioritized, final_epsilon=1.0, n_step=1, final_lr_fraction=1
        )
        for seed in seeds:
            run = rlnb.Run(env, learner, steps=budget, seed=seed)
            while run.step < budget and not knows_the_way(run):
                run.train(min(run.step + 1024, budget), progress=False)
            first = int(min(run.metrics.step[run.metrics.success > 0], default=run.step))
            row = {"learner": repr(learner), "seed": seed, "steps": run.step}
            yield row | {"steps_after_first_success": run.step - first}


def capacity(seeds: list[int]) -> Rows:
    for env in ("CartPole", "gymnasium:CartPole-v1"):
        for size in (10**4, 10**6, 10**7):
            run = rlnb.Run(env, rlnb.DQN(prioritized=True, buffer_size=size), steps=1e6)
            first, began = run.train(4096, progress=False).step, time.process_time()
            steps = run.train(first + 8192, progress=False).step - first
            cost = round((time.process_time() - began) / steps * 1e6)
            yield {"env": env, "buffer_size": size, "microseconds": cost}


CASES = {case.__name__: case for case in (recall, pendulum, cliffwalk, capacity)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, path = parser.parse_args(), RESULTS / "replay_methods.json"
    results = json.loads(path.read_text())["results"] if path.exists() else {}
    for name in given.cases:
        results[name] = []
        for row in CASES[name](given.seeds):
            results[name].append(row)
            print(name, row, flush=True)
        if given.save:
            save_result("replay_methods", results, ["--save"])


if __name__ == "__main__":
    main()
