"""The share of training time that goes to drawing levels and resetting, in each suite.

    python tests/benchmarks/suite_resets.py [--save] [NAME ...]

It times the updates of `Run(name, PPO())` in CPU seconds, after enough of them for episodes to end
at their usual rate. The share is what is saved by the same updates with no resets at all, for which
no level is drawn either. For comparison, "every_step" draws and resets every row at every step.
"""

import argparse
import contextlib
import math
import time
from unittest.mock import patch

import jax
import numpy as np
from record import save_result

import rlnb
from rlnb.experience import collector, queue
from rlnb.training.update import Components, create_train_state, one_update

NAMES = (
    "craftax:Classic",
    "xland:R1-9x9",
    "playground:CartpoleBalance",
    "jumanji:Snake-v1",
    "pgx:minatar-breakout",
)
PATCHES = {
    "default": [],
    "none": [(collector, "begin_where", lambda env, policy, key, actors, *_: actors)],
    "every_step": [(collector, "COSTLY", math.inf), (queue, "COSTLY", math.inf)],
}
ROUNDS, SECONDS = 5, 0.4


def measure(name):
    env, key = rlnb.make(name), jax.random.key(0)
    parts = Components(env, rlnb.PPO().fitted(env.spaces), rlnb.Uniform())
    state, programs = create_train_state(parts, key), {}
    for kind, changes in PATCHES.items():
        with contextlib.ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            update = jax.jit(lambda state, key: one_update(parts, state, key, 0.5)[0])
            programs[kind] = update.lower(state, key).compile()

    def train(kind, state, key, updates):
        began = time.process_time()
        for one in jax.random.split(key, updates):
            state = jax.block_until_ready(programs[kind](state, one))
        return state, (time.process_time() - began) / updates

    state, each = train("default", state, key, math.ceil(1000 / parts.learner.rollout_steps))
    seconds = {kind: [] for kind in programs}
    for kind in programs:  # A program's first call is slow.
        train(kind, state, key, 1)
    for one in jax.random.split(key, ROUNDS):
        for kind in reversed(programs):
            updates = 1 if kind == "every_step" else math.ceil(SECONDS / each)
            after, spent = train(kind, state, one, updates)
            seconds[kind].append(spent)
        state = after
    none, rate = np.array(seconds.pop("none")), parts.learner.batch_size
    shares = {f"share_{kind}": (1 - none / x).round(3).tolist() for kind, x in seconds.items()}
    return shares | {f"speed_{kind}": round(rate / np.median(x)) for kind, x in seconds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--save", action="store_true")
    given, results = parser.parse_args(), {}
    for name in given.names:
        results[name] = measure(name)
        print(name, results[name], flush=True)
    if given.save:
        save_result("suite_resets", results)
