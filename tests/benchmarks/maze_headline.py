"""The SFL paper's worst-case protocol for `maze-sfl`, `maze-dr`, and changes to the recipe.

    python tests/benchmarks/maze_headline.py [--seeds 3] [--save]
    python tests/benchmarks/maze_headline.py --departures | --lagged [--save]

Each run has a new process with nothing compiled, and is timed from before its imports. The
presets run in turn: run nothing else beside them. The departures are shorter, and take a core each.
So do the runs of --lagged, which are the whole of `maze-sfl` with `lagged_refresh`.
The recipe was tuned with seed 100, for training and for the levels, which is not used here.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from record import matmul_rate, peak_gigabytes, save_result

SHORT = {"steps": 12e6, "eval_every": None, "eval_levels": None}
# Each puts one setting of the paper back. The costly ones get fewer steps, for about the same time.
DEPARTURES = {
    "Adam (at 2e-3) for Muon": {"optimizer": "adam", "lr": 2e-3},
    "λ = 0.95": {"gae_lambda": 0.95},
    "no entropy bonus": {"entropy_coef": 0},
    "clips of 0.04": {"clip_ratio": 0.04, "clip_value": 0.04},
    "4 epochs": {"epochs": 4, "steps": 5e6},
    "256 environments of 256 steps": {"num_envs": 256, "rollout_steps": 256, "refresh_every": 19},
    "CNN and LSTM of 256": {"encoder": "cnn", "rnn": "lstm", "rnn_size": 256, "steps": 1.2e6}
    | {"hidden": [], "mix_hidden": [], "head_hidden": [32], "refresh_every": 150},
    "unsolvable levels too": {"solvable": False, "skip_unsolvable": False, "failure_bonus": 0.05},
    "no screening": {"screen_steps": None, "steps": 8e6},
    "a new buffer each time, by learnability alone": {"keep_buffer": False, "failure_bonus": 0},
    "no mutants": {"mutants": 0},
}


def flops(run):
    """The multiplications and additions in the network's matrix products, in all of a run."""
    import jax

    weights = sum(x.size for x in jax.tree.leaves(run.policy.params) if x.ndim == 2)
    passes = run.step * (1 + 3 * run.learner.epochs) + run.scoring_steps + run.eval_steps
    return 2 * weights * passes


def measure(name, preset, seed, options):
    began = time.perf_counter()
    import rlnb

    run = rlnb.preset(preset, seed=seed, **options).train(progress=False)
    seconds, memory = time.perf_counter() - began, peak_gigabytes()
    worst = run.worst_case(seed=seed).success.round(4)
    named = run.evaluate("test-mazes", episodes=100, seed=seed).groupby("level", sort=False)
    row = {"name": name, "seed": seed, "seconds": round(seconds), "steps": run.step}
    row |= dict(zip(["worst_1", "worst_10", "all"], worst, strict=True))
    row |= {"scoring_steps": run.scoring_steps, "peak_gigabytes": memory}
    row |= {} if options else {"flops": flops(run)}
    row |= {"test_mazes": named.success.mean().round(2).to_dict()}
    print(row, flush=True)
    return row


def on_one_core(cores, *job):
    core = cores.get()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    try:
        return measure(*job)
    finally:
        cores.put(core)


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def headline(seeds):
    jobs = [(name, name, seed, {}) for seed in range(seeds) for name in ("maze-sfl", "maze-dr")]
    with processes(1) as pool:
        runs = list(pool.map(measure, *zip(*jobs, strict=True)))
    return {"runs": runs, "matmul_flops": matmul_rate()}


def departures(seeds):
    jobs = [("none", "maze-sfl", seed, SHORT) for seed in range(seeds)]
    jobs += [(name, "maze-sfl", 0, SHORT | changes) for name, changes in DEPARTURES.items()]
    return on_a_core_each(jobs)


def lagged(seeds):
    options = {"lagged_refresh": True}
    return on_a_core_each([("maze-sfl, lagged", "maze-sfl", x, options) for x in range(seeds)])


def on_a_core_each(jobs):
    with multiprocessing.Manager() as manager, processes(2) as pool:
        cores = manager.Queue()
        for core in range(2):
            cores.put(core)
        return [x.result() for x in [pool.submit(on_one_core, cores, *job) for job in jobs]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--departures", action="store_true")
    parser.add_argument("--lagged", action="store_true")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given = parser.parse_args()
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    benchmark = departures if given.departures else lagged if given.lagged else headline
    results = benchmark(given.seeds)
    if given.save:
        save_result(f"maze_{benchmark.__name__}", results)
