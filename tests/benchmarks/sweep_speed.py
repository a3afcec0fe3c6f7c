"""Time and peak memory of `cartpole-ppo` with many seeds: as a sweep, and one after another.

    python tests/benchmarks/sweep_speed.py [--steps 300000] [--rounds 3] [--many 64] [--save]

Each row is from a fresh process, which first trains one update of each run. That compiles
everything, and is `warm_up_seconds`. It then makes and trains the runs anew, which is `seconds`.
The two ways take turns for 8 runs, and `--many` runs once. Run nothing else beside it.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from record import peak_gigabytes, save_result


def measure(way: str, seeds: range, steps: int) -> dict[str, float | str]:
    import rlnb

    base = rlnb.preset("cartpole-ppo")

    def train(until: int | None) -> tuple[list[rlnb.Run], float]:
        began, parts, quiet = time.perf_counter(), (base.env, base.learner), {"progress": False}
        if way == "sweep":
            runs = rlnb.sweep(*parts, steps=steps, seeds=seeds, until=until, **quiet).runs
        else:
            runs = [rlnb.Run(*parts, steps=steps, seed=x).train(until, **quiet) for x in seeds]
        return runs, round(time.perf_counter() - began, 2)

    warm_up = train(1)[1]
    runs, seconds = train(None)
    assert all(run.step >= steps for run in runs)
    return {
        "way": way,
        "runs": len(runs),
        "first_seed": seeds[0],
        "steps": steps,
        "warm_up_seconds": warm_up,
        "seconds": seconds,
        "peak_gigabytes": peak_gigabytes(),
        "return": round(rlnb.compare(runs).summary().iqm[0], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--many", type=int, default=64, help="0 leaves the large sweep out")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    eights = [range(8 * n, 8 * n + 8) for n in range(given.rounds)]
    cases = [(way, seeds) for seeds in eights for way in ("one after another", "sweep")]
    for case in cases + [("sweep", range(given.many))] * bool(given.many):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measure, *case, given.steps).result())
        print(rows[-1], flush=True)
    if given.save:
        save_result("sweep_speed", rows)


if __name__ == "__main__":
    main()
