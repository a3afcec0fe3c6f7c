"""OWL and its baselines on every shipped sequence of tasks.

    python tests/benchmarks/continual.py [--seeds 3] [--sets crossing ...] [--save] [--resume]

Results are means over the tasks, of 100 episodes each: success in
grid worlds, and the return for the pendulum. Seconds are the process's CPU time for making and
training a run, with periodic evaluation off. A method's first run includes any compiling.

    python tests/benchmarks/continual.py --causes [--sets mixed] [--visits 3] [--dir DIR] [--save]

Says where a preset in a grid world loses its success, after each visit to all tasks. The three
causes add up to 1 minus the success with the task hidden. Seconds are on the clock, with compiling
and periodic evaluation. With a dir, runs are kept and resumed. With --resume, the stored rows of
other sets are kept.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from record import RESULTS, save_result

import rlnb
from rlnb.compiling.redefinition import current_code
from rlnb.learners.continual.bandit import PUBLISHED, Bandit
from rlnb.learners.continual.owl import OWL, with_bandit
from rlnb.learners.continual.regularizers import EWC, Functional
from rlnb.runs.presets import from_preset

GRIDS = ("crossing", "swapped", "mixed")
SETS = (*GRIDS, "pendulum")
OTHER_DRAWS = {
    "random head": {"head_epsilon": 1},
    "held head": {"head_epsilon": 0.3, "redraw_period": 12},  # Chosen on seeds 100 and 101.
    "held random head": {"head_epsilon": 1, "redraw_period": 12},
}


def methods(owl: OWL, name: str) -> dict:
    replay = owl.base.replace(buffer_size=owl.heads * owl.base.buffer_size)
    return {
        "functional": owl if name == "pendulum" else owl.replace(penalty=Functional()),
        "EWC": owl.replace(penalty=EWC()),
        "no penalty": owl.replace(penalty=None),
        "full rehearsal": owl.replace(penalty=None, rehearsal=0.25),
        "one head": replay,
    }


def measure(name: str, method: str, learner: rlnb.Learner, seed: int) -> dict:
    began, quiet = time.process_time(), {"eval_every": None, "eval_levels": None}
    quiet["steps"] = from_preset(dict, f"{name}-owl", {})["curriculum"].budget()  # One visit.
    run = rlnb.preset(f"{name}-owl", learner=learner, seed=seed, **quiet).train(progress=False)
    row = {"method": method, "seed": seed, "cpu_seconds": round(time.process_time() - began, 1)}
    levels, column = run.curriculum.levels, "episode_return" if name == "pendulum" else "success"

    def score(policy: rlnb.Policy, head=None) -> float:
        return round(rlnb.evaluate(run.env, policy, levels, seed=seed, head=head)[column].mean(), 3)

    row["hidden"] = score(run.policy)
    if learner.has_heads:
        row["true head"] = score(run.policy, range(len(levels)))
    if method == "functional":
        others = {"published rule": PUBLISHED, "random head": Bandit(select="random")}
        others["largest Q"] = Bandit(select="largest")
        row |= {rule: score(with_bandit(run.policy, x)) for rule, x in others.items()}
    return row


def causes(run: rlnb.Run, bandits: dict[str, Bandit]) -> pd.DataFrame:
    """For each task of a run that was evaluated with the true heads, its success and its losses.

    `exploring` is the success of the last tenth of the task's last training, with random actions.
    It is 0 if the goal was never found. `learnt` is the true head's greedy success right after
    that, and `final` at the end. Each of `bandits` has a column of success with the task hidden,
    and `wrong head` is negative where changing heads does better than the true head.
    """
    levels, rows = run.curriculum.levels, run.metrics
    ends = rows.groupby("task").step.transform("max")
    last = rows[rows.step > ends - run.curriculum.steps_per_task / 10]
    table = rlnb.forgetting(rows)
    table.insert(0, "exploring", last.groupby("task").success.mean().to_numpy())
    for name, bandit in ({"hidden": run.learner.bandit} | bandits).items():
        episodes = rlnb.evaluate(run.env, with_bandit(run.policy, bandit), levels, seed=run.seed)
        table[name] = episodes.groupby("level").success.mean()
    losses = {"never learnt": 1 - table.learnt, "forgotten": table.pop("forgetting")}
    return table.assign(**losses, **{"wrong head": table.final - table.hidden})


def measure_causes(name: str, seed: int, visits: int, folder: Path) -> list[dict]:
    preset = rlnb.preset(f"{name}-owl")
    tasks, folder = preset.curriculum, folder / f"{name}-{seed}"
    options = {"eval_heads": tuple(range(tasks.count)), "snapshot_every": tasks.budget()}
    run = rlnb.preset(f"{name}-owl", seed=seed, dir=folder, steps=tasks.budget(visits), **options)
    seconds = run.train(progress=False).metrics.set_index("step").seconds
    bandits, rows = {k: preset.learner.bandit.replace(**x) for k, x in OTHER_DRAWS.items()}, []
    for visit in range(1, visits + 1):
        table = causes(rlnb.load(folder, step=tasks.budget(visit)), bandits).round(3).reset_index()
        about = {"set": name, "seed": seed, "visits": visit}
        about["seconds"] = round(seconds.loc[: tasks.budget(visit)].iloc[-1])
        rows += [about | x for x in table.to_dict("records")]
    return rows


def report_causes(given: argparse.Namespace) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, seed in itertools.product(given.sets or GRIDS, range(given.seeds)):
            rows += measure_causes(name, seed, given.visits, Path(given.dir or scratch))
    table = pd.DataFrame(rows).set_index(["set", "visits", "task", "seed"])
    for by in (["set", "visits", "task"], ["set", "visits", "seed"], ["set", "visits"]):
        print(table.groupby(by, sort=False).mean().round(2).to_string(), end="\n\n")
    if given.save:
        sizes = ["--seeds", str(given.seeds), "--visits", str(given.visits)]
        stored = RESULTS / "continual_causes.json"
        old = json.loads(stored.read_text())["results"] if given.resume and stored.exists() else []
        kept = [row for row in old if row["set"] not in (given.sets or GRIDS)]
        save_result("continual_causes", kept + rows, ["--causes", *sizes, "--save"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", choices=SETS, help="by default, all that apply")
    parser.add_argument("--methods", nargs="+", help="by default, all")
    parser.add_argument("--save", action="store_true", help="write data/benchmarks/continual.json")
    parser.add_argument("--resume", action="store_true", help="keep and skip the runs stored there")
    parser.add_argument("--causes", action="store_true", help="tell the causes of failure apart")
    parser.add_argument("--visits", type=int, default=3, help="to each task, with --causes")
    parser.add_argument("--dir", help="where --causes keeps its runs")
    given, stored = parser.parse_args(), RESULTS / "continual.json"
    if given.causes:
        if "pendulum" in (given.sets or ()):
            parser.error("--causes measures success, which the pendulum does not report.")
        return report_causes(given)
    rows = json.loads(stored.read_text())["results"] if given.resume and stored.exists() else []
    done = {(row["set"], row["method"], row["seed"]) for row in rows}
    for name in given.sets or SETS:
        learners = methods(rlnb.preset(f"{name}-owl").learner, name)
        for method, seed in itertools.product(given.methods or learners, range(given.seeds)):
            if method in learners and (name, method, seed) not in done:
                rows.append({"set": name} | measure(name, method, learners[method], seed))
                print(rows[-1], flush=True)
                if given.save:
                    save_result("continual", rows)


if __name__ == "__main__":
    with current_code():
        main()
