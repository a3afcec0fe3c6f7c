"""Final returns of the on-policy MuJoCo presets.

    python tests/benchmarks/returns.py [PRESET ...] [--seeds 0 1 2] [--save]

A result is the mean return of the final weights, acting greedily, over 20 episodes.
With --save, results replace those of the same preset and seed in data/benchmarks/returns.json.
"""

import argparse
import json
import time

import filelock
from record import RESULTS, save_result

import rlnb

TASKS = ["hopper", "halfcheetah", "walker2d", "swimmer"]
SEEDS = (
    {f"{task}-{method}": [0] for task in TASKS for method in ("ppo", "a2c", "vpg")}
    | dict.fromkeys(["halfcheetah-ppo", "walker2d-ppo", "halfcheetah-a2c"], range(3))
    | dict.fromkeys(["hopper-ppo", "walker2d-a2c"], range(200, 205))
    | {"swimmer-vpg": range(100, 105)}
)


def measure(name: str, seed: int) -> dict[str, object]:
    began = time.process_time()
    run = rlnb.preset(name, seed=seed).train(progress=False)
    seconds = time.process_time() - began
    table = run.evaluate(episodes=20, greedy=True, seed=seed)
    return {
        "preset": name,
        "seed": seed,
        "steps": run.step,
        "greedy_return": round(float(table.episode_return.mean()), 1),
        "training_return": round(float(run.episodes.episode_return.tail(100).mean()), 1),
        "cpu_seconds": round(seconds),
    }


def store(row: dict[str, object]) -> None:
    path = RESULTS / "returns.json"
    with filelock.FileLock(RESULTS.parents[1] / ".pytest_cache" / "returns.lock"):
        rows = json.loads(path.read_text())["results"] if path.exists() else []
        merged = {(x["preset"], x["seed"]): x for x in [*rows, row]}
        save_result("returns", [merged[key] for key in sorted(merged)], arguments=["--save"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(SEEDS))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()
    for name in given.presets:
        for seed in given.seeds or SEEDS[name]:
            print(row := measure(name, seed), flush=True)
            if given.save:
                store(row)


if __name__ == "__main__":
    main()
