"""The preset `pong-ppo` for a fixed time.

    python tests/benchmarks/pong.py [--minutes 45] [--save]

It stores the mean score of the training games in each 50,000 steps, and the scores of 8 games that
the final agent plays by sampling. The time includes compiling.
"""

import argparse
import time

from record import save_result

import rlnb
from rlnb.utils.devices import count_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--save", action="store_true")
    given = parser.parse_args()

    def time_is_up(run, row):
        return row["seconds"] >= 60 * given.minutes

    run = rlnb.preset("pong-ppo", callbacks=time_is_up).train(progress=False)
    games = run.episodes
    curve = games.episode_return.groupby((games.step // 50_000 + 1) * 50_000).mean().round(2)
    results = {
        "steps": run.step,
        "cores": count_cores(),
        "minutes": round(run.metrics.seconds.iloc[-1] / 60, 1),
        "cpu_minutes": round(time.process_time() / 60, 1),
        "curve": curve.to_dict(),
        "scores": run.evaluate(episodes=8).episode_return.tolist(),
    }
    print(results)
    if given.save:
        save_result("pong", results)


if __name__ == "__main__":
    main()
