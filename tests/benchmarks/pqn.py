"""The preset `breakout-pqn`: its greedy return over 1,000 episodes. Seconds include compiling.

python tests/benchmarks/pqn.py [--seeds 1] [--save]
"""

import argparse
import time

from record import save_result

import rlnb


def measure(seed: int) -> dict:
    began, cpu = time.perf_counter(), time.process_time()
    run = rlnb.preset("breakout-pqn", seed=seed).train(progress=False)
    row = {"task": "breakout-pqn", "seed": seed, "steps": run.step}
    row |= {"seconds": round(time.perf_counter() - began)}
    row |= {"cpu_seconds": round(time.process_time() - cpu)}
    returns = run.evaluate(episodes=1000, greedy=True).episode_return
    return row | {"return": round(float(returns.mean()), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given = parser.parse_args()
    print(rows := [measure(seed) for seed in range(given.seeds)])
    if given.save:
        save_result("pqn_breakout", rows)


if __name__ == "__main__":
    main()
