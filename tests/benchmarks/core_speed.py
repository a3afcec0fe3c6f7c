"""`maze-sfl` on one core and on two, with and without its lags: two periods of its curriculum.

    python tests/benchmarks/core_speed.py [--turns 3] [--save]

Each turn is a new process that starts from the shipped agent's weights, so scoring sees a trained
policy. The first period is not timed, which leaves out compiling. Each timed period holds all the
scoring for one refresh. `weights` is a digest of the result. It needs Linux. Run nothing else
beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

from record import save_result

CASES = {
    "one core, no lags": (1, 0),
    "two cores, no lags": (2, 0),
    "one core": (1, 1),
    "two cores": (2, 1),
}
WORKER = """
import json, os, sys, zlib
cores, lagged, seed = map(int, sys.argv[1:])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
import jax, rlnb

options = dict.fromkeys(["lagged_rollouts", "lagged_refresh"], bool(lagged))
options |= {"init_from": rlnb.pretrained("maze-sfl"), "critic_warmup": 0}
run = rlnb.preset("maze-sfl", seed=seed, eval_every=None, log_every=1, **options)
period = run.curriculum.refresh_every
at = run.train((3 * period + 1) * run.learner.batch_size, progress=False).metrics.seconds
weights = zlib.crc32(b"".join(x.tobytes() for x in jax.tree.leaves(run.policy.params)))
print(json.dumps({"seconds": round(at[3 * period] - at[period], 2), "weights": f"{weights:08x}"}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"RLNB_NO_CACHE": "0", "XDG_CACHE_HOME": cache}
        for seed in range(given.turns):
            for case in reversed(CASES) if seed % 2 else CASES:
                command = [sys.executable, "-c", WORKER, *map(str, (*CASES[case], seed))]
                said = subprocess.check_output(command, env=env, text=True).splitlines()[-1]
                rows.append({"seed": seed, "case": case} | json.loads(said))
                print(rows[-1], flush=True)
    if given.save:
        save_result("core_speed", rows)


if __name__ == "__main__":
    main()
