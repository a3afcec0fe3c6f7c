"""Time and peak memory of `cartpole-ppo` with many seeds: as a sweep, and one after another.

    python tests/benchmarks/sweep_speed.py [--steps 100000] [--rounds 3] [--many 64] [--save]

Each row is from a fresh process, which first trains one update of each run. That compiles
everything, and is `warm_up_seconds`. It then makes and trains runs with new seeds, `--rounds` times
for 8 runs and once for `--many`, which gives `seconds`. Run nothing else beside it.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from record import peak_gigabytes, save_result


def measure(way: str, count: int, rounds: int, steps: int) -> dict[str, object]:
    import rlnb

    base = rlnb.preset("cartpole-ppo")

    def train(first: int, until: int | None = None) -> tuple[float, float]:
        parts, seeds, quiet = (
            (base.env, base.learner),
            range(first, first + count),
            {"progress": False},
        )
        began = time.perf_counter()
        if way == "sweep":
            runs = rlnb.sweep(*parts, steps=steps, seeds=seeds, until=until, **quiet).runs
        else:
            runs = [rlnb.Run(*parts, steps=steps, seed=x).train(until, **quiet) for x in seeds]
        seconds = time.perf_counter() - began
        assert all(run.step >= (until or steps) for run in runs)
        return round(seconds, 2), round(float(rlnb.compare(runs).summary().iqm[0]), 1)

    warm_up = train(0, until=1)[0]
    seconds, returns = zip(*(train(count * n) for n in range(rounds)), strict=True)
    return {
        "way": way,
        "runs": count,
        "steps": steps,
        "warm_up_seconds": warm_up,
        "seconds": seconds,
        "peak_gigabytes": peak_gigabytes(),
        "iqm_of_returns": returns,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--many", type=int, default=64, help="0 leaves the large sweep out")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    cases = [("one after another", 8, given.rounds), ("sweep", 8, given.rounds)]
    for case in cases + [("sweep", given.many, 1)] * bool(given.many):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measure, *case, given.steps).result())
        print(rows[-1], flush=True)
    if given.save:
        save_result("sweep_speed", rows)


if __name__ == "__main__":
    main()
