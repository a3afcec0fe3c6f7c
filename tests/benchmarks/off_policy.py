"""DQN on CartPole and SAC on Pendulum: what they reach, or their speed beside Stable-Baselines3.

    python tests/benchmarks/off_policy.py [--seeds 3] [--save]
    python tests/benchmarks/off_policy.py --peer PYTHON_WITH_SB3 [--save]

Both libraries get the preset's environments, network, minibatch and gradient steps, and are timed
once they are past compiling and warming up. The peer is credited with the better of one thread and
all. Its DQN is neither double nor dueling, so it does less in a step. Run nothing else beside it.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from record import save_result

import rlnb

# The steps over which the peer is timed. We are timed over five times as many.
PRESETS = {"cartpole-dqn": 8000, "pendulum-sac": 640}


def learning(name: str, seed: int) -> dict:
    began = time.process_time()
    run = rlnb.preset(name, seed=seed).train(progress=False)
    seconds = round(time.process_time() - began, 1)
    mean = round(run.evaluate(greedy=True).episode_return.mean(), 1)
    return {"preset": name, "seed": seed, "steps": run.step, "return": mean, "cpu_seconds": seconds}


def speed(name: str, peer: str) -> dict:
    run = rlnb.preset(name, steps=1e6)
    run.train(2 * run.learner.learning_starts, progress=False)
    rates = []
    for _ in range(3):
        before, began = run.step, time.perf_counter()
        run.train(before + 5 * PRESETS[name], progress=False)
        rates.append(round((run.step - before) / (time.perf_counter() - began)))
    parts = type(run.env).__name__, type(run.learner).__name__, json.dumps(run.learner.options())
    command = [peer, Path(__file__).with_name("sb3_peer.py"), *parts, str(PRESETS[name])]
    tries = [json.loads(subprocess.check_output([*command, str(n)])) for n in {1, os.cpu_count()}]
    best = max(tries, key=lambda result: result["steps_per_second"])
    theirs = round(best.pop("steps_per_second"))
    ratio = round(sorted(rates)[1] / theirs, 1)
    return {"preset": name, "steps_per_second": rates, "peer": theirs, "ratio": ratio} | best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", help="a Python interpreter that has Stable-Baselines3")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for name in PRESETS:
        for seed in range(1 if given.peer else given.seeds):
            rows.append(speed(name, given.peer) if given.peer else learning(name, seed))
            print(rows[-1], flush=True)
    if given.save:
        save_result("off_policy_speed" if given.peer else "off_policy", rows)


if __name__ == "__main__":
    main()
