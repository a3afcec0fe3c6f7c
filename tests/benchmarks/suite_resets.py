"""The share of training time that goes to drawing levels and resetting, in each suite.

    python tests/benchmarks/suite_resets.py [--save] [NAME ...]

It times the updates of `Run(name, PPO())` in CPU seconds, after enough of them for episodes to end
at their usual rate. The share is what is saved by the same updates with no resets at all, for which
no level is drawn either.
"""

import argparse
import math
import time
from unittest.mock import patch

import jax
from record import save_result

import rlnb
from rlnb.experience import collector
from rlnb.training.components import Components, create_train_state
from rlnb.training.update import one_update

NAMES = (
    "craftax:Classic",
    "xland:R1-9x9",
    "playground:CartpoleBalance",
    "jumanji:Snake-v1",
    "pgx:minatar-breakout",
)
ROUNDS, SECONDS = 5, 0.4


def measure(name):
    env, key = rlnb.make(name), jax.random.key(0)
    parts = Components(env, rlnb.PPO().fitted(env.spaces), rlnb.Uniform())
    state = create_train_state(parts, key)

    def program():
        update = jax.jit(lambda state, key: one_update(parts, state, key, 0.5)[0])
        return update.lower(state, key).compile()

    with patch.object(collector, "begin_where", lambda env, policy, key, actors, *_: actors):
        programs = {"none": program()}
    programs["default"] = program()

    def train(kind, state, key, updates):
        began = time.process_time()
        for one in jax.random.split(key, updates):
            state = jax.block_until_ready(programs[kind](state, one))
        return state, (time.process_time() - began) / updates

    train("none", state, key, 1)  # A program's first call is slow.
    state, each = train("default", state, key, math.ceil(256 / parts.learner.rollout_steps))
    rounds = []
    for one in jax.random.split(key, ROUNDS):
        _, without = train("none", state, one, math.ceil(SECONDS / each))
        state, whole = train("default", state, one, math.ceil(SECONDS / each))
        speed, percent = parts.learner.batch_size / whole, 100 * (1 - without / whole)
        rounds.append(
            {"suite": name, "steps_per_second": round(speed), "percent": round(percent, 1)}
        )
    return rounds[1:]  # The first also compiles the split of its keys.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--save", action="store_true")
    given, results = parser.parse_args(), []
    for name in given.names:
        results += (rounds := measure(name))
        print(name, [x["percent"] for x in rounds], flush=True)
        if given.save:
            save_result("suite_resets", results)
