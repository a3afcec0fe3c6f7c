"""Curricula on the lidar robot: SFL against the paper's result, and five curricula at equal time.

    python tests/benchmarks/navigation.py long [--seeds 3] [--runs DIR] [--save]
    python tests/benchmarks/navigation.py table [--seeds 5] [--only SFL random] [--save]

Runs whose results are stored are skipped, so the same command goes on where it stopped. With
`--again` they are made anew. `--runs` keeps the long runs, and resumes those that it finds, such as
the one that `agents.py --runs DIR` made for seed 0.

Success is by the paper's protocol, on levels whose goal is drawn from the start's region. In the
table, each curriculum has the steps that take about the same CPU time, and `cpu_seconds` leave out
compiling. A long run's include it.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from agents import SETTINGS
from record import RESULTS, save_result
from scipy.stats import ttest_ind

import rlnb
from rlnb.compiling.redefinition import current_code

NO_EVALUATION = {"eval_every": None}
# PLR restarts every episode at each update, so a rollout must hold the 125 steps of a whole one.
WHOLE_EPISODES = {"num_envs": 32, "rollout_steps": 128}
# Tuned on seed 100. With JaxUED's settings, PLR had half the success on the worst 10%.
TUNED = {"buffer_size": 1000, "robust": False, "replay_probability": 0.5, "temperature": 1.0}
# Few of 512 levels are learnable. The negative bonus fills the other places in the buffer with
# levels that are always solved, and not with those that never are. Tuned on seeds 100 and 101.
SHORT_SFL = {"num_levels": 512, "mutants": 0, "refresh_every": 113, "failure_bonus": -0.01}
TABLE = {
    "SFL": ("navigation-sfl", {"steps": 2.6e6, **SHORT_SFL}),
    "random": ("navigation-dr", {"steps": 3.2e6}),
    "random solvable": ("navigation-dr", {"steps": 3e6, "env.solvable": True}),
    "PLR": (
        "navigation-dr",
        {"steps": 2.6e6, "curriculum": rlnb.PLR(**TUNED), **WHOLE_EPISODES},
    ),
    "ACCEL": (
        "navigation-dr",
        {"steps": 2.5e6, "curriculum": rlnb.ACCEL(**TUNED), **WHOLE_EPISODES},
    ),
}


def success(run, levels):
    """On the worst 5% and 10% of the levels, played again, and on all."""
    tests = run.env.sample_levels(levels, seed=2024, solvable=True)
    found = run.worst_case(tests, percents=(5, 10, 100)).success.round(4)
    return dict(zip(("worst_5", "worst_10", "all"), found, strict=True))


def timed(run, levels):
    began, resumed = time.process_time(), run.step > 0
    run.train(progress=False)
    seconds = None if resumed else round(time.process_time() - began, 1)
    steps = {"steps": run.step, "scoring_steps": run.scoring_steps}
    return {"seed": run.seed, **steps, "cpu_seconds": seconds, **success(run, levels)}


def long_run(seed, folder):
    where = folder / ("navigation-sfl" + f"-{seed}" * bool(seed))
    run = rlnb.preset("navigation-sfl", seed=seed, dir=where, **SETTINGS["navigation-sfl"])
    return {"curriculum": "SFL", **timed(run, 10_000)}


def table_run(name, seed):
    preset, changes = TABLE[name]
    warm, run = (rlnb.preset(preset, seed=seed, **NO_EVALUATION, **changes) for _ in range(2))
    warm.train(2 * warm.learner.batch_size, progress=False)
    return {"curriculum": name, **timed(run, 1000)}


def leads(runs):
    """SFL's lead over each other curriculum, with Welch's 95% interval."""
    scores = pd.DataFrame(runs).set_index("curriculum")
    enough = [name for name, count in scores.index.value_counts(sort=False).items() if count > 1]
    rows = []
    for name in (x for x in enough if x != "SFL" and "SFL" in enough):
        for column in ("worst_10", "all"):
            ours, theirs = scores[column]["SFL"], scores[column][name]
            low, high = ttest_ind(ours, theirs, equal_var=False).confidence_interval()
            lead = {"lead": ours.mean() - theirs.mean(), "low": low, "high": high}
            rows.append({"over": name, "on": column} | {k: round(x, 4) for k, x in lead.items()})
    return rows


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["long", "table"])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--only", nargs="+", choices=TABLE, default=list(TABLE))
    parser.add_argument("--runs", type=Path, default=scratch)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()
    is_long, stored = given.part == "long", RESULTS / f"navigation_{given.part}.json"
    runs = json.loads(stored.read_text("utf-8"))["results"]["runs"] if stored.exists() else []
    done = {(row["curriculum"], row["seed"]): row for row in runs}
    for seed in range(given.seeds or (3 if is_long else 5)):
        for name in ["SFL"] if is_long else given.only:
            if (name, seed) in done and not given.again:
                continue
            done[name, seed] = long_run(seed, given.runs) if is_long else table_run(name, seed)
            print(done[name, seed], flush=True)
            runs = list(done.values())
            if given.save:
                results = {"runs": runs} | ({} if is_long else {"leads": leads(runs)})
                save_result(stored.stem, results, [given.part, "--save"])
    print(pd.DataFrame(runs).drop(columns="seed").groupby("curriculum", sort=False).mean())
    if not is_long:
        print(pd.DataFrame(leads(runs)))


if __name__ == "__main__":
    with current_code(), tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
