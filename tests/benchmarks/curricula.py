"""Uniform, SFL, PLR and ACCEL on the maze, with one learner and equal steps to learn from.

    python tests/benchmarks/curricula.py [--updates 256] [--seeds 10] [--only PLR ACCEL] [--save]

Robust PLR and ACCEL learn from replays alone, so they collect for longer. Their budget, which sets
the schedule of the rate, is the expected length, and they stop at the exact count of replays.
With `--only`, the stored results of the other curricula are kept.
"""

import argparse
import json
import time

from record import RESULTS, save_result

import rlnb
from rlnb.compiling.redefinition import current_code

NETWORK = {"hidden": (64,), "activation": "relu", "rnn": "gru", "rnn_size": 64, "mix_hidden": (64,)}
LEARNER = rlnb.PPO(num_envs=32, rollout_steps=256, epochs=1, minibatches=4, lr=2e-3, **NETWORK)
CURRICULA = {
    "Uniform": rlnb.Uniform(),
    "SFL": rlnb.SFL(refresh_every=50),
    "PLR": rlnb.PLR(buffer_size=4000),
    "ACCEL": rlnb.ACCEL(buffer_size=4000),
}


def expected_updates(curriculum, learner, learnt):
    if not isinstance(curriculum, rlnb.PLR):
        return learnt
    filling = curriculum.min_fill * curriculum.buffer_size / learner.num_envs
    each = 1 / curriculum.replay_probability + isinstance(curriculum, rlnb.ACCEL)
    return round(filling + each * learnt)


def train(curriculum, seed, updates):
    env, batch, left = rlnb.make("Maze", solvable=True), LEARNER.batch_size, updates
    steps = batch * expected_updates(curriculum, LEARNER, updates)
    run = rlnb.Run(env, LEARNER, curriculum, steps=steps, seed=seed, log_every=batch)
    while left:
        if (until := run.step + left * batch) > run.steps:
            run.extend(until - run.steps)
        left = updates - run.train(until, progress=False).metrics.loss.count()
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=256)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CURRICULA, default=list(CURRICULA))
    given = parser.parse_args()
    results = json.loads((RESULTS / "curricula.json").read_text(encoding="utf-8"))["results"]
    results["runs"] = [row for row in results["runs"] if row["curriculum"] not in given.only]
    for seed in range(given.seeds):
        for name in given.only:
            began = time.process_time()
            run = train(CURRICULA[name], seed, given.updates)
            seconds = round(time.process_time() - began)
            random = run.evaluate(episodes=2000, seed=100).success.mean()
            named = run.evaluate("test-mazes", episodes=20).success.mean()
            row = {
                "curriculum": name,
                "seed": seed,
                "training_steps": given.updates * run.learner.batch_size,
                "total_steps": run.step + run.scoring_steps,
                "cpu_seconds": seconds,
                "random": round(random, 3),
                "test_mazes": round(named, 3),
            }
            results["runs"].append(row)
            print(row, flush=True)
            if (name, seed) == ("SFL", 0):
                scores = rlnb.level_scores(run.env, run.policy, 512, steps=2000)
                results["scores"] = scores.drop(columns="level").astype(float).round(3).to_csv()
            if given.save:
                save_result("curricula", results)


if __name__ == "__main__":
    with current_code():
        main()
