"""Each curriculum's score of 512 fresh mazes, beside a briefly trained agent's success on them.

python tests/benchmarks/level_scores.py [--save]
"""

import argparse

from record import save_result

import rlnb

NETWORK = {"hidden": (64,), "activation": "relu", "rnn": "gru", "rnn_size": 64, "mix_hidden": (64,)}
LEARNER = rlnb.PPO(num_envs=32, rollout_steps=256, epochs=1, minibatches=4, lr=2e-3, **NETWORK)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true")
    given, env = parser.parse_args(), rlnb.make("Maze", solvable=True)
    sfl = rlnb.SFL(refresh_every=50, race=False, skip_unsolvable=True)
    run = rlnb.Run(env, LEARNER, sfl, steps=256 * LEARNER.batch_size)
    scores = rlnb.level_scores(env, run.train(progress=False).policy, 512, steps=2000)
    print(scores := scores.drop(columns="level").astype(float).round(3))
    if given.save:
        save_result("level_scores", scores.to_csv())
