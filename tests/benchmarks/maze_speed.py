"""Training speed and peak memory of `maze-sfl`, with scoring included and evaluation off.

    python tests/benchmarks/maze_speed.py [--seeds 3] [--refreshes 4] [--save]

Each seed runs in a fresh process. The clock starts after one refresh period, which compiles
everything, and then covers whole periods. Run nothing else beside it.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from record import peak_gigabytes, save_result


def measure(seed: int, refreshes: int) -> dict[str, float]:
    began = time.perf_counter()
    import rlnb

    run = rlnb.preset("maze-sfl", seed=seed, eval_every=None, eval_levels=None)
    first_update = run.train(1, progress=False) and time.perf_counter() - began
    period = run.curriculum.refresh_every * run.learner.batch_size
    run.train(period + 1, progress=False)
    step, scored, began = run.step, run.scoring_steps, time.perf_counter()
    run.train(step + refreshes * period, progress=False)
    seconds = time.perf_counter() - began
    return {
        "seed": seed,
        "steps_per_second": round((run.step - step) / seconds),
        "scoring_steps_per_step": round((run.scoring_steps - scored) / (run.step - step), 2),
        "seconds_to_first_update": round(first_update, 1),
        "peak_gigabytes": peak_gigabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--refreshes", type=int, default=4)
    parser.add_argument("--save", action="store_true", help="write data/benchmarks/maze_speed.json")
    given, rows = parser.parse_args(), []
    for seed in range(given.seeds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measure, seed, given.refreshes).result())
        print(rows[-1], flush=True)
    rates = [row["steps_per_second"] for row in rows]
    print(f"{statistics.mean(rates):,.0f} steps/s ({min(rates):,} to {max(rates):,})")
    if given.save:
        save_result("maze_speed", rows)


if __name__ == "__main__":
    main()
