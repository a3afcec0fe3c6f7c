"""PPO with and without RND on MountainCarContinuous, at two settings of PPO.

    python tests/benchmarks/rnd.py [--seeds 5] [--save]

Agents train on gymnax's compiled version, and are evaluated on Gymnasium's, over 16 episodes with
sampled actions. `flag` is the share of those that reach the flag. The settings were chosen on seeds
from 100 up.
"""

import argparse

from record import save_result

import rlnb

STEPS = 146 * 2048  # The most whole updates within 300,000 steps.
TIME_LIMIT = 999
BONUS = rlnb.RND(coef=10)
SETTINGS = {"epochs": 4, "lr": 1e-3, "layer_norm": False}
LEARNERS = [rlnb.PPO(initial_log_std=-1, **SETTINGS), rlnb.PPO(**SETTINGS)]


def measure(learner: rlnb.PPO, bonus: rlnb.RND | None, seed: int) -> dict:
    run = rlnb.Run("gymnax:MountainCarContinuous-v0", learner, steps=STEPS, seed=seed, bonus=bonus)
    trained = run.train(progress=False).episodes
    arrivals = trained.step[trained.episode_length < TIME_LIMIT]
    table = run.evaluate(env="gymnasium:MountainCarContinuous-v0", episodes=16)
    return {
        "learner": repr(learner),
        "bonus": bonus and repr(bonus),
        "seed": seed,
        "steps": run.step,
        "first_flag_step": int(arrivals.min()) if len(arrivals) else None,
        "flag": float((table.episode_length < TIME_LIMIT).mean()),
        "return": round(float(table.episode_return.mean()), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for learner in LEARNERS:
        for bonus in (BONUS, None):
            for seed in range(given.seeds):
                rows.append(measure(learner, bonus, seed))
                print(rows[-1], flush=True)
    if given.save:
        save_result("rnd", rows)


if __name__ == "__main__":
    main()
