"""Level curricula by the SFL paper's protocol: whole presets, and short runs at equal time.

    python tests/benchmarks/curricula.py PART [--seeds 2 3 4] [--only NAME ...] [--save]

`maze_headline` and `navigation_long` train presets, each in a new process with nothing compiled,
and time them from before the imports. With `--timed` they store the wall time too: run nothing else
beside them. `--runs DIR` keeps the runs, and `agents.py --runs DIR` ships from them.
`navigation_long` also scores in the jaxmarl package.

In `maze_table` and `navigation_table`, each curriculum has the steps that take about the same CPU
time, and `cpu_seconds` leave out compiling.

Runs whose results are stored are skipped, so delete the file to measure afresh.
Tuning used seed 100, and for `maze-sfl` seed 0 too.
"""

import argparse
import time
from functools import partial
from pathlib import Path

from record import measured

PRESETS = {
    "maze_headline": ["maze-sfl", "maze-dr", "maze-checked"],
    "navigation_long": ["navigation-sfl", "navigation-dr"],
}
NAMES = ["SFL, preset", "SFL()", "PLR", "ACCEL", "random", "random, checked"]
STEPS = {
    "maze": [3.2e6, 3.2e6, 3.5e6, 3.6e6, 4.3e6, 4.1e6],
    "navigation": [2.6e6, 2.6e6, 2.6e6, 2.5e6, 3.4e6, 3.2e6],
}
PERCENTS = {"maze": (1, 10, 100), "navigation": (5, 10, 100)}


def success(task, env, policy, levels, seed):
    """On the worst levels, played again, and on all."""
    import rlnb

    found = rlnb.worst_case(env, policy, levels, percents=PERCENTS[task], seed=seed).success
    names = [f"worst_{x}" for x in PERCENTS[task][:2]]
    return dict(zip([*names, "all"], found.round(4).tolist(), strict=True))


def sizes(run, began):
    seconds = round(time.process_time() - began, 1)
    return {"steps": run.step, "scoring_steps": run.scoring_steps, "cpu_seconds": seconds}


def whole_preset(task, name, seed, folder, timed):
    began = time.perf_counter()
    from agents import SETTINGS

    import rlnb

    where = folder and folder / f"{name}-{seed}"
    run = rlnb.preset(name, seed=seed, dir=where, **SETTINGS.get(name, {}) if where else {})
    if run.step:
        raise SystemExit(f"{where} holds a run already, which could not be timed.")
    row = sizes(run.train(progress=False), 0)
    row["seconds"] = round(time.perf_counter() - began, 1) if timed else None
    row |= success(task, run.env, run.policy, 10_000, seed)
    if task == "maze":
        named = run.evaluate("test-mazes", episodes=100, seed=seed).groupby("level", sort=False)
        return row | {"test_mazes": named.success.mean().round(2).to_dict()}
    from jaxnav import TheirNavigation

    theirs = TheirNavigation(**run.env.replace(solvable=True).options())
    return row | {"jaxmarl": success(task, theirs, run.policy, 2000, seed)}


def short_run(task, name, seed):
    import rlnb

    changes = {"steps": STEPS[task][NAMES.index(name)], "eval_every": None, "eval_levels": None}
    changes |= {"lagged_rollouts": False, "lagged_refresh": False}
    if name in ("PLR", "ACCEL"):
        # They restart every episode at each update, so a rollout must hold a whole one.
        changes |= {"num_envs": 32, "rollout_steps": 256 if task == "maze" else 128}
        # With JaxUED's settings, PLR had half the success on the robot's worst 10%.
        tuned = {"buffer_size": 1000, "robust": False, "temperature": 1.0}
        if task == "navigation":
            tuned["replay_probability"] = 0.5
        elif name == "ACCEL":
            tuned |= {"generator": {"walls": 0}, "edits": 80}
        changes["curriculum"] = getattr(rlnb, name)(**tuned)
    if name == "SFL()":
        changes["curriculum"] = rlnb.SFL()
    changes["env.solvable"] = name == "random, checked"
    preset = f"{task}-{'sfl' if 'SFL' in name else 'dr'}"
    warm, run = (rlnb.preset(preset, seed=seed, **changes) for _ in range(2))
    warm.train(2 * warm.learner.batch_size, progress=False)
    began = time.process_time()
    row = sizes(run.train(progress=False), began)
    tests = run.env.sample_levels(1000, seed=2024, solvable=True)
    return row | success(task, run.env, run.policy, tests, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*PRESETS, *(f"{x}_table" for x in STEPS)])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2, 7))
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given = parser.parse_args()
    task, command = given.part.partition("_")[0], [given.part, "--save"] if given.save else None
    measure = short_run
    if given.part in PRESETS:
        measure = partial(whole_preset, folder=given.runs, timed=given.timed)
    for seed in given.seeds:
        for name in given.only or PRESETS.get(given.part, NAMES):
            case = {"name": name, "seed": seed}
            measured(given.part, case, partial(measure, task, name, seed), command)


if __name__ == "__main__":
    main()
