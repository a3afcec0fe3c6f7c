"""Milliseconds of CPU time for each public call, the first time and when it is repeated.

    python tests/benchmarks/calls.py [--only NAME ...] [--save]    (about 2 minutes)

The first time includes compiling, with no cache on disk. The repeated time is a median. Calls are
small and large, on a built-in environment and on a class of the user's own. It uses only public
names, so it also runs on f576771: start it with that checkout's Python.
"""

import argparse
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from record import save_result

import rlnb


class Call(NamedTuple):
    """What to time. If it does `units` of work, such as steps, the times are for one."""

    name: str
    action: Callable[[], Any]
    units: int = 1


class Walk(rlnb.Env):
    """A user's environment: walk along a line to 0, in up to 50 steps."""

    observation_space = gymnasium.spaces.Box(-6, 6, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def sample_level(self, key):
        return jax.random.choice(key, jnp.array([-8, -4, 4, 8]))

    def reset(self, key, level):
        return level, level[None] / 10

    def step(self, key, state, action):
        gap = state - (2 * action - 1)
        won = gap == 0
        return gap, rlnb.Step(gap[None] / 10, reward=1.0 * won, terminated=won, success=won)

    def render(self, state):
        image = np.full((16, 240, 3), 255, np.uint8)
        image[:, 118 + 2 * int(state) : 122 + 2 * int(state)] = 0
        return image


def small_ppo(**options: Any) -> rlnb.PPO:
    return rlnb.PPO(**{"num_envs": 8, "rollout_steps": 16, "epochs": 1, "minibatches": 1} | options)


def updates(run: rlnb.Run, count: int = 1) -> Callable[[], Any]:
    return lambda: run.train(run.step + count * run.learner.batch_size, progress=False)


def calls_of_a_run(env: Any, folder: Path) -> Iterator[Call]:
    def make() -> rlnb.Run:
        return rlnb.Run(env, small_ppo(), steps=1e8, log_every=1)

    yield Call("Run", make)
    run, nearby = make(), itertools.count(101)
    yield Call("train, 1 update", updates(run))
    yield Call("train, 100 updates", updates(run, 100))
    yield Call("evaluate, 100 episodes", run.evaluate)
    yield Call("evaluate, a nearby number", lambda: run.evaluate(episodes=next(nearby)))
    yield Call("evaluate, 10,000 episodes", lambda: run.evaluate(episodes=10_000))
    yield Call("rollout, 1 episode", run.rollout)
    yield Call("rollout, 40 episodes", lambda: run.rollout(episodes=40))
    yield Call("worst_case, 1,000 levels", lambda: run.worst_case(1000))
    policy, obs = run.policy, run.rollout()[0].steps.obs[:1]
    batch = np.repeat(obs, 1024, 0)
    yield Call("policy", lambda: run.policy)
    yield Call("policy.act, 1 observation", lambda: policy.act(obs))
    yield Call("policy.act, 1,024 observations", lambda: policy.act(batch))
    yield Call("policy.value, 1 observation", lambda: policy.value(obs))
    yield Call("policy.value, 1,024 observations", lambda: policy.value(batch))
    yield Call("save", lambda: run.save(folder / "run"))
    parts = {} if isinstance(env, str) else {"env": env}
    yield Call("load", lambda: rlnb.load(folder / "run", **parts))
    yield Call("metrics", lambda: run.metrics)
    yield Call("episodes", lambda: run.episodes)
    yield Call("summary", run.summary)
    yield Call("diagnose", run.diagnose)
    yield Call("plot, as a PNG", lambda: run.plot().savefig(io.BytesIO()))
    yield Call("video, 1 episode", run.video)
    yield Call("player, 4 episodes", lambda: run.player().html())
    yield from player_frames("player, a frame of 40 episodes", run, 40)
    yield Call("explore", run.explore)
    yield Call("report", lambda: run.report(folder / "report.html"))
    if find_spec("onnxruntime"):
        yield Call("policy.export", lambda: policy.export(folder / "agent.onnx"))


def player_frames(name: str, run: rlnb.Run, episodes: int) -> Iterator[Call]:
    frames = sum(len(x) + 1 for x in run.rollout(episodes=episodes, max_steps=500))
    yield Call(name, lambda: run.player(episodes=episodes).html(), frames)


def built_in(folder: Path) -> Iterator[Call]:
    return calls_of_a_run("CartPole", folder)


def own(folder: Path) -> Iterator[Call]:
    return calls_of_a_run(rlnb.wrappers.TimeLimit(Walk(), 50), folder)


def shipped(folder: Path) -> Iterator[Call]:
    yield Call("pretrained", lambda: rlnb.pretrained("maze-sfl"))
    maze = rlnb.pretrained("maze-sfl")
    yield Call("worst_case, 100 mazes", lambda: maze.worst_case(100))
    yield from player_frames("player, a frame of the maze", maze, 16)


def long_history(folder: Path) -> Iterator[Call]:
    learner = small_ppo(num_envs=2, rollout_steps=2, hidden=(8,))
    run = rlnb.Run("CartPole", learner, steps=1e8, log_every=1, dir=folder / "run")
    for rows in (2000, 20_000):
        run.train(rows * learner.batch_size, progress=False)
        yield Call(f"train, 1 update and its save, {rows:,} rows", updates(run))
        yield Call(f"save to another folder, {rows:,} rows", lambda: run.save(folder / "copy"))
        yield Call(f"load, {rows:,} rows", lambda: rlnb.load(run.dir))
        yield Call(f"metrics, {rows:,} rows", lambda: run.metrics)
        yield Call(f"diagnose, {rows:,} rows", run.diagnose)
        yield Call(f"plot, as a PNG, {rows:,} rows", lambda: run.plot().savefig(io.BytesIO()))


def on_gymnasium(folder: Path) -> Iterator[Call]:
    learner = rlnb.DQN(num_envs=1, rollout_steps=1, hidden=(8,), learning_starts=100)
    run = rlnb.Run("gymnasium:CartPole-v1", learner, steps=1e6)
    yield Call("train, a step with rollout_steps=1", updates(run, 500), 500)
    yield Call("evaluate, 10 episodes", lambda: run.evaluate(episodes=10))
    yield Call("rollout, 1 episode", run.rollout)


def a_sweep(folder: Path) -> Iterator[Call]:
    def train() -> Any:
        grid = {"lr": [1e-3, 3e-3]}
        return rlnb.sweep("CartPole", small_ppo(), steps=12_800, seeds=5, grid=grid, progress=False)

    yield Call("sweep, 10 runs of 100 updates", train)
    sweep = train()
    yield Call("summary", sweep.summary)
    yield Call("plot, as a PNG", lambda: sweep.plot().savefig(io.BytesIO()))


CASES = {x.__name__: x for x in (built_in, own, shipped, long_history, on_gymnasium, a_sweep)}


def milliseconds(call: Call) -> float:
    began = time.process_time()
    jax.block_until_ready(call.action())
    return 1000 * (time.process_time() - began) / call.units


def measure(call: Call) -> dict[str, float]:
    """Repeats a call for 0.3 seconds, up to 200 times, and three times if a second allows."""
    first, again = milliseconds(call), [milliseconds(call)]
    while sum(again) * call.units < (300 if len(again) > 2 else 1000) and len(again) < 200:
        again.append(milliseconds(call))
    return {"first": float(f"{first:.3g}"), "repeated": float(f"{statistics.median(again):.3g}")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    print(f"{'':60}{'first':>9}{'repeated':>9}")
    for case in given.only:
        with tempfile.TemporaryDirectory() as folder:
            for call in CASES[case](Path(folder)):
                rows.append({"case": case, "call": call.name} | measure(call))
                print("{case:14}{call:46}{first:9g}{repeated:9g}".format(**rows[-1]), flush=True)
    if given.save:
        save_result("calls", rows)


if __name__ == "__main__":
    main()
