"""Learning from recorded episodes on Pendulum and Hopper: BC, IQL, `data=` and warm starts.

    python tests/benchmarks/offline.py FOLDER [--tasks Hopper] [--seeds 32] [--parts BC] [--save]

For each seed an online learner (SAC on Pendulum, XQC on Hopper) trains with no data until it
reaches the task's target. Its last state is the expert, and its first with a quarter of the gain
from random actions to the target is the novice. Both record about as many steps, with sampled
actions. "Mixed" data is the novice's and the expert's together. The part "data" repeats the online
run with the expert's data, and the warm starts begin from the expert's clone.

Returns are greedy. FOLDER keeps the data sets and each result, so a later call goes on from there,
and a bare --parts only stores what is there. A run that never meets the target has its budget as
"steps".
The whole table takes about 30 CPU minutes. Tuning used seeds below 32, and for IQL Hopper's 33
and 35.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from record import save_result

import rlnb


class Task(NamedTuple):
    env: str
    online: str
    budget: int
    target: int
    period: int
    """Steps between the evaluations that look for the target."""
    episodes: int
    """In each of those evaluations, and in those after a warm start."""
    expert_steps: int
    """The expert trains on to this step, if it has met the target sooner."""
    recorded: int
    """Steps of each recording policy."""
    warm_budgets: dict[str, int]


TASKS = {
    "Pendulum": Task(
        "Pendulum", "SAC", 20_000, -200, 200, 100, 10_000, 10_000, {"PPO": 200_000, "SAC": 10_000}
    ),
    "Hopper": Task(
        "gymnasium:Hopper-v5",
        "XQC",
        100_000,
        3000,
        2000,
        5,
        0,
        50_000,
        {"PPO": 100_000, "SAC": 20_000},
    ),
}


def score(run: rlnb.Run, episodes: int, seed: int = 1) -> float:
    returns = run.evaluate(episodes=episodes, greedy=True, seed=seed).episode_return
    return round(float(returns.mean()), 1)


def final_score(task: Task, run: rlnb.Run) -> float:
    return score(run, max(task.episodes, 16), seed=2)


def recording(task: Task, run: rlnb.Run) -> rlnb.Dataset:
    data = run.record(16)
    while data.steps < task.recorded:
        data += run.record(16, seed=len(data))
    return data[: np.searchsorted(data.summary().episode_length.cumsum(), task.recorded) + 1]


def online(task: Task, seed: int, learner: Any = None, **options: Any):
    """Gives the run and its curve after each evaluation, up to the first that meets the target."""
    learner = learner or getattr(rlnb, task.online)()
    run = rlnb.Run(task.env, learner, steps=task.budget, seed=seed, **options)
    curve = []
    while run.step < run.steps and not (curve and curve[-1][1] >= task.target):
        run.train(task.period * (len(curve) + 1), progress=False)
        curve.append((run.step, score(run, task.episodes)))
        yield run, curve


def no_data(task: Task, seed: int, folder: Path, known: dict) -> dict:
    space = rlnb.make(task.env).action_space
    space.seed(seed)
    random = rlnb.evaluate(task.env, lambda obs: space.sample(), episodes=50).episode_return.mean()
    found = {"random": round(random, 1)}
    for run, curve in online(task, seed):
        if "novice" not in found and curve[-1][1] >= random + (task.target - random) / 4:
            novice, found["novice"] = recording(task, run), final_score(task, run)
    novice.save(folder / "novice")
    found |= {"steps": run.step, "curve": curve}
    run.train(task.expert_steps, progress=False)
    (expert := recording(task, run)).save(folder / "expert")
    means = {"expert_data": expert.returns.mean(), "mixed_data": (novice + expert).returns.mean()}
    found |= {name: round(x, 1) for name, x in means.items()}
    return found | {"expert": final_score(task, run)}


def with_data(task: Task, seed: int, folder: Path, known: dict) -> dict:
    *_, (run, curve) = online(task, seed, data=folder / "expert")
    found, alone = {"steps": run.step, "curve": curve}, known["no data"]["steps"]
    # To show whether it stays there. A run that needed longer is left at its own step.
    return found | {"at_half": final_score(task, run.train(alone // 2, progress=False))}


def control(task: Task, seed: int, folder: Path, known: dict) -> dict:
    """No data, but the defaults that data brings."""
    learner = getattr(rlnb, task.online)().with_head_start(data=True, weights=False)
    *_, (run, curve) = online(task, seed, learner)
    return {"steps": run.step, "curve": curve}


def offline(task: Task, seed: int, learner: Any, data: Any, steps: float) -> rlnb.Run:
    run = rlnb.Run(task.env, learner, data=data, steps=steps, seed=seed, eval_every=None)
    return run.train(progress=False)


def mixed(folder: Path) -> rlnb.Dataset:
    return rlnb.load_dataset(folder / "novice") + rlnb.load_dataset(folder / "expert")


def cloning(task: Task, seed: int, folder: Path, known: dict) -> dict:
    (clone := offline(task, seed, rlnb.BC(), folder / "expert", 2e6)).save(folder / "clone")
    other = offline(task, seed, rlnb.BC(), mixed(folder), 2e6)
    return {"expert": final_score(task, clone), "mixed": final_score(task, other)}


def iql(task: Task, seed: int, folder: Path, known: dict) -> dict:
    return {"mixed": final_score(task, offline(task, seed, rlnb.IQL(), mixed(folder), 4e6))}


def warm_start(name: str):
    def measure(task: Task, seed: int, folder: Path, known: dict) -> dict:
        """Eleven evaluations, and the lowest as a share of the clone's gain over random actions."""
        steps, random = task.warm_budgets[name], known["no data"]["random"]
        learner = getattr(rlnb, name)()
        run = rlnb.Run(task.env, learner, steps=steps, seed=seed, init_from=folder / "clone")
        episodes = max(task.episodes, 8)
        curve = [score(run.train(steps * n // 10, progress=False), episodes) for n in range(11)]
        lowest = (min(curve) - random) / (known["BC"]["expert"] - random)
        return {"lowest_share": round(lowest, 3), "steps": steps, "curve": curve}

    return measure


def poor_start(task: Task, seed: int, folder: Path, known: dict) -> dict:
    """SAC from a clone of the novice."""
    clone = offline(task, seed, rlnb.BC(), folder / "novice", 5e5)
    run = rlnb.Run(task.env, rlnb.SAC(), steps=20_000, seed=seed, init_from=clone)
    return {"clone": final_score(task, clone), "end": final_score(task, run.train(progress=False))}


PARTS = {"no data": no_data, "BC": cloning, "IQL": iql, "data": with_data}
PARTS |= {f"warm {name}": warm_start(name) for name in ("PPO", "SAC")}
PARTS |= {"control": control, "poor start": poor_start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[32, 33, 34])
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for name in given.tasks:
        for seed in given.seeds:
            folder = given.folder / f"{name}-{seed}"
            known = {x.stem: json.loads(x.read_text()) for x in sorted(folder.glob("*.json"))}
            for part in (x for x in given.parts if x not in known):
                began = time.process_time()
                known[part] = PARTS[part](TASKS[name], seed, folder, known)
                known[part]["cpu_seconds"] = round(time.process_time() - began)
                (folder / f"{part}.json").write_text(json.dumps(known[part]))
                print(name, seed, part, known[part], flush=True)
            rows += [{"task": name, "seed": seed} | known] if known else []
    if given.save:
        save_result("offline", rows, ["FOLDER", "--save"])


if __name__ == "__main__":
    main()
