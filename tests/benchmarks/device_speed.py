"""Steps per second of `maze-sfl` on one device, and on two that the CPU simulates.

    python tests/benchmarks/device_speed.py [--updates 40] [--rounds 3] [--save]

Each count has a fresh process. After a few updates, which compile everything, it times `--rounds`
stretches of updates with no scoring among them, and then one refresh. Run nothing else beside it.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from record import peak_gigabytes, save_result


def measure(devices: int, updates: int, rounds: int) -> dict[str, object]:
    import jax

    jax.config.update("jax_num_cpu_devices", devices)
    import rlnb

    options = {"eval_every": None, "eval_levels": None, "refresh_every": 4 + rounds * updates}
    run = rlnb.preset("maze-sfl", devices=devices, **options)

    def seconds_for(count: int) -> float:
        began = time.perf_counter()
        run.train(run.step + count * run.learner.batch_size, progress=False)
        return time.perf_counter() - began

    seconds_for(4)
    scored = run.scoring_steps
    rates = [updates * run.learner.batch_size / seconds_for(updates) for _ in range(rounds)]
    assert run.scoring_steps == scored
    refresh = seconds_for(1)
    assert run.scoring_steps > scored
    return {
        "devices": devices,
        "steps_per_second": [round(x) for x in rates],
        "scoring_steps_per_second": round((run.scoring_steps - scored) / refresh),
        "peak_gigabytes": peak_gigabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for devices in (1, 2):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(measure, devices, given.updates, given.rounds).result())
        print(rows[-1], flush=True)
    if given.save:
        save_result("device_speed", rows)


if __name__ == "__main__":
    main()
