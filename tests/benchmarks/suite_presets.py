"""What the presets for Craftax and XLand learn.

    python tests/benchmarks/suite_presets.py craftax [--seeds 3] [--steps 1e6 7e6] [--save]
    python tests/benchmarks/suite_presets.py xland [--seeds 5] [--seconds 540] [--save]

craftax: the return over 512 episodes on new worlds, as a percentage of the 22 achievements, after a
run of each budget. `cpu_seconds` include compiling.

xland: SFL, PLR and random rulesets at equal time. A short run first measures each one's speed, and
so the steps that it can take in `--seconds` of CPU time. Success is on 2,048 new rulesets, in the
first and the last episode of each. Leads over random rulesets come with Welch's 95% interval.
"""

import argparse
import time

import pandas as pd
from record import save_result
from scipy.stats import ttest_ind

import rlnb

# The settings of maze-plr. They have not been tuned on XLand.
PLR = rlnb.PLR(buffer_size=1000, temperature=1.0, robust=False)
CURRICULA = {
    "random": ("xland-dr", {}),
    "SFL": ("xland-sfl", {}),
    "PLR": ("xland-dr", {"curriculum": PLR}),
}


def timed(run, until=None):
    began = time.process_time()
    run.train(until, progress=False)
    return round(time.process_time() - began, 1)


def craftax(given):
    for steps in given.steps:
        for seed in range(given.seeds or 3):
            run = rlnb.preset("craftax-classic-ppo", steps=steps, seed=seed)
            row = {"seed": seed, "budget": int(steps), "cpu_seconds": timed(run)}
            table = run.evaluate(run.env.sample_levels(512, seed=2024), episodes=1)
            yield row | {"percent": round(100 * float(table.episode_return.mean()) / 22, 1)}


def steps_per_second(name, options):
    """Over 100 updates, which for SFL hold one refresh, after the programs are compiled."""
    run = rlnb.preset(name, eval_every=None, seed=100, **options)
    batch = run.learner.batch_size
    timed(run, 2 * batch)
    return 100 * batch / timed(run, 102 * batch)


def xland(given):
    for curriculum, (name, options) in CURRICULA.items():
        steps = int(given.seconds * steps_per_second(name, options))
        for seed in range(given.seeds or 5):
            run = rlnb.preset(name, steps=steps, eval_every=None, seed=seed, **options)
            row = {
                "curriculum": curriculum,
                "seed": seed,
                "steps": steps,
                "cpu_seconds": timed(run),
            }
            table = run.evaluate(run.env.sample_levels(2048, seed=2024), episodes=1)
            yield row | {x: round(float(table[x].mean()), 4) for x in ("first_success", "success")}


def print_leads(rows):
    success = dict(iter(pd.DataFrame(rows).groupby("curriculum").success))
    for name in ("SFL", "PLR"):
        low, high = ttest_ind(
            success[name], success["random"], equal_var=False
        ).confidence_interval()
        print(f"{name} leads random rulesets by {(low + high) / 2:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["craftax", "xland"])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--steps", type=float, nargs="+", default=[1e6, 7e6])
    parser.add_argument("--seconds", type=float, default=540)
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    for row in {"craftax": craftax, "xland": xland}[given.suite](given):
        print(row, flush=True)
        rows.append(row)
        if given.save:
            save_result(given.suite, rows)
    if given.suite == "xland" and given.seeds != 1:
        print_leads(rows)
