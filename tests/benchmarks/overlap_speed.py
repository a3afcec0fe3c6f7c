"""`maze-dr` with frequent evaluations and snapshots, beside its updates and in turn with them.

    python tests/benchmarks/overlap_speed.py [--turns 4] [--save]

Each turn makes 60 updates from the shipped agent's weights, and evaluates and takes a snapshot
after every 10. Ten more come first, to compile. Run nothing else beside it.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext
from unittest import mock

from record import save_result

import rlnb

UPDATE = 64 * 128


def seconds(seed: int, *, overlapped: bool) -> float:
    options = {"eval_every": 10 * UPDATE, "snapshot_every": 10 * UPDATE, "seed": seed}
    in_turn = mock.patch("rlnb.training.loop.lanes", return_value=1)
    with tempfile.TemporaryDirectory() as folder, nullcontext() if overlapped else in_turn:
        run = rlnb.preset("maze-dr", init_from=rlnb.pretrained("maze-sfl"), dir=folder, **options)
        run.train(10 * UPDATE, progress=False)
        began = time.perf_counter()
        run.train(70 * UPDATE, progress=False)
        return round(time.perf_counter() - began, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for seed in range(given.turns):
        order = ("in_turn", "overlapped")[:: -1 if seed % 2 else 1]
        rows.append({"seed": seed} | {x: seconds(seed, overlapped=x != "in_turn") for x in order})
        print(rows[-1], flush=True)
    if given.save:
        save_result("overlap_speed", rows)


if __name__ == "__main__":
    main()
