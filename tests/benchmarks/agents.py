"""Trains the agents that ship in data/agents, and stores what they reach.

python tests/benchmarks/agents.py [NAME ...] [--runs DIR]
"""

import argparse
import shlex
import tempfile
from pathlib import Path

from record import RESULTS, save_result, stored_rows

import rlnb
from rlnb.cli import main
from rlnb.runs.pretrained import pack_agent

SETTINGS = {
    "maze-sfl": {"snapshot_every": 8_000_000, "log_every": 200_000},
    "maze-generalist": {"log_every": 100_000},
    "navigation-sfl": {"snapshot_every": 4_000_000, "log_every": 50_000},
    "robots-sfl": {"log_every": 200_000},
    "swapped-owl": {"snapshot_every": 144_000, "log_every": 6000},
    "road-attention": {"log_every": 20_000},
    "fourbands-denoised": {},
}


def ship(name, runs):
    changes = "".join(f" --set {option}={x}" for option, x in SETTINGS[name].items())
    seed = 2 if name.endswith("-sfl") else 0  # A run of its benchmark.
    command, folder = f"rlnb train {name} --seed {seed}{changes}", runs / f"{name}-{seed}"
    if status := main([*shlex.split(command)[1:], "--dir", str(folder)]):
        raise SystemExit(status)
    path = pack_agent(folder, RESULTS.parent / "agents" / f"{name}.zip", command)
    agent = rlnb.pretrained(name)
    tasks = getattr(agent.curriculum, "levels", None)
    table = agent.evaluate(tasks, episodes=1000 // len(tasks or [0]))
    means = table[["episode_return", "success"]].mean().dropna().round(3).to_dict()
    size = round(path.stat().st_size / 1e6, 2)
    return {"agent": name, "command": command, "steps": agent.step, **means, "megabytes": size}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SETTINGS))
    parser.add_argument("--runs", type=Path, help="keep the whole runs here, and resume them")
    given = parser.parse_args()
    results = {row["agent"]: row for row in stored_rows("agents")}
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names:
            results[name] = ship(name, given.runs or Path(scratch))
            print(results[name])
            save_result("agents", list(results.values()), list(results))
