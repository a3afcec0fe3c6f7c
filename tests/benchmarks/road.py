"""Attention against the MLP, and stages against none, on standard five-car traffic.

    python tests/benchmarks/road.py [--seeds 3] [--work DIR] [--runs N] [--save]

A run's time is the process's CPU time for making and training it. The first seed of a row
compiles, and later ones in the same call do not. With --work, finished runs are kept in DIR and
not repeated, so --runs can split the work over several calls.
"""

import argparse
import json
import os
import tempfile
import time
from itertools import product
from pathlib import Path

from record import save_result

EPISODES = 20_000
CURRICULA = {"stages": {}, "none": {"curriculum": "Uniform"}}
ARMS = [
    ("road-attention", "stages"),
    ("road-mlp", "stages"),
    ("road-mlp", "none"),
    ("road-attention", "none"),
]


def measure(preset: str, curriculum: str, seed: int, folder: Path) -> dict[str, object]:
    began = time.process_time()
    import jax

    import rlnb

    jax.config.update("jax_enable_compilation_cache", False)
    run = rlnb.preset(preset, seed=seed, **CURRICULA[curriculum])
    metrics = run.train(progress=False).metrics
    seconds = time.process_time() - began
    run.save(folder)
    table = run.evaluate(episodes=EPISODES, seed=1000 + seed)
    means = table[["goal", "crash", "timeout", "episode_length", "episode_return"]].mean()
    last = metrics.step[metrics.stage == 3].tolist() if curriculum == "stages" else []
    return {
        "preset": preset,
        "curriculum": curriculum,
        "seed": seed,
        "steps": run.step,
        "parameters": run.policy.count_parameters(),
        "episodes": EPISODES,
        **means.round(5).to_dict(),
        "step_of_last_stage": last[0] if last else None,
        "cpu_seconds": round(seconds),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keep the runs and their results here")
    parser.add_argument("--runs", type=int, default=-1, help="stop after so many new runs")
    parser.add_argument("--save", action="store_true", help="write data/benchmarks/road.json")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for (preset, curriculum), seed in product(ARMS, range(given.seeds)):
            folder = Path(given.work or scratch, f"{preset}-{curriculum}-{seed}")
            result = folder.with_suffix(".json")
            if not result.exists():
                if given.runs == 0:
                    continue
                row = measure(preset, curriculum, seed, folder)
                result.write_text(json.dumps(row))
                print(row, flush=True)
                given.runs -= 1
            rows.append(json.loads(result.read_text()))
    if given.save:
        save_result("road", rows, ["--seeds", str(given.seeds), "--save"])


if __name__ == "__main__":
    main()
