"""What the presets for Craftax and XLand learn.

    python tests/benchmarks/suite_presets.py {craftax,xland} [--seeds 1 2] [--only NAME] [--save]

craftax: the return over 512 episodes on new worlds, as a percentage of the 22 achievements, after
the preset's budget and after a budget of 1M steps.

xland: SFL, PLR and random rulesets, each with the steps that take about the same CPU time once
compiled. "random, longer" has as much as SFL with compiling.
Success is on 2,048 new rulesets, in the first and the last episode of each.

Each run has a new process. Its `cpu_seconds` include compiling, which for XLand is also given
apart, as `compile_seconds`. Stored runs are skipped. Tuning used seed 100.
"""

import argparse
import time
from functools import partial

from record import measured

import rlnb

PLR = rlnb.PLR(buffer_size=1000, temperature=1.0, robust=False, replay_probability=0.5)
RUNS = {
    "craftax": {
        "preset": partial(rlnb.preset, "craftax-classic-ppo"),
        "1M": partial(rlnb.preset, "craftax-classic-ppo", steps=1e6),
    },
    "xland": {
        "random": partial(rlnb.preset, "xland-dr"),
        "random, longer": partial(rlnb.preset, "xland-dr", steps=8.7e6),
        "SFL": partial(rlnb.preset, "xland-sfl"),
        "PLR": partial(rlnb.preset, "xland-dr", curriculum=PLR, steps=5.7e6),
    },
}
SEEDS = {"craftax": [1, 2, 3], "xland": [1, 2, 3, 4, 5]}


def measure(suite, name, seed):
    began, row = time.process_time(), {}
    new_run = partial(RUNS[suite][name], seed=seed, eval_every=None)
    if suite == "xland":
        new_run().train(20_000, progress=False)
        row["compile_seconds"] = round(time.process_time() - began, 1)
    run = new_run().train(progress=False)
    row |= {"steps": run.step, "scoring_steps": run.scoring_steps}
    row["cpu_seconds"] = round(time.process_time() - began, 1)
    levels = run.env.sample_levels({"craftax": 512, "xland": 2048}[suite], seed=2024)
    means = run.evaluate(levels, episodes=1).mean(numeric_only=True)
    if suite == "craftax":
        return row | {"percent": round(100 * float(means.episode_return) / 22, 1)}
    return row | means[["first_success", "success"]].round(4).to_dict()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=RUNS)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()
    command = [given.suite, "--save"] if given.save else None
    for seed in given.seeds or SEEDS[given.suite]:
        for name in given.only or RUNS[given.suite]:
            job = partial(measure, given.suite, name, seed)
            measured(given.suite, {"run": name, "seed": seed}, job, command)
