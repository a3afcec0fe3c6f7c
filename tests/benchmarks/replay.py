"""Replay's time per step at two capacities, and its peak memory with images.

    python tests/benchmarks/replay.py [--turns 5] [--frames 15000] [--save]

Time: DQN on Gymnasium's CartPole-v1 and SAC on Hopper-v5, with one gradient step for each step of
the environment. Runs with capacities of 1e4 and 1e6 take turns, and draw from the whole buffer.

Memory: DQN fills a buffer with 84x84x4 bytes of noise, saves twice and evaluates. A second process
loads it, trains on and evaluates. The result is how much higher each process peaks than with a
capacity of 1,000, over the bytes of the additional frames.

Run nothing else beside it.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from record import save_result

IMAGE = (84, 84, 4)
FEW_FRAMES = 1000
TURN = 256


class Noise(gym.Env):
    """Episodes of 200 random images."""

    observation_space, action_space = (
        gym.spaces.Box(0, 255, IMAGE, np.uint8),
        gym.spaces.Discrete(2),
    )

    def image(self):
        return self.np_random.bit_generator.random_raw(84 * 42).view(np.uint8).reshape(IMAGE)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.image(), {}

    def step(self, action):
        self.time += 1
        return self.image(), 0.0, False, self.time == 200, {}


def seemingly_full(run, folder):
    """The run with every row of its buffer counted as filled, so that draws miss the cache."""
    import rlnb
    from rlnb.storage.directory import Folder

    source = Folder(run.save(folder))
    checkpoint = source.read()
    checkpoint.arrays["world/learner/replay/size"] = np.int32([run.learner.buffer_size])
    source.write(checkpoint)
    return rlnb.load(folder)


def milliseconds_per_step(turns, folder):
    import rlnb

    options = dict(num_envs=1, rollout_steps=1, gradient_steps=1, learning_starts=100)
    results = {}
    for learner, env in [(rlnb.DQN, "CartPole-v1"), (rlnb.SAC, "Hopper-v5")]:
        runs, times = {}, {10**4: [], 10**6: []}
        for size in times:
            run = rlnb.Run(f"gymnasium:{env}", learner(**options, buffer_size=size), steps=10**6)
            runs[size] = seemingly_full(run, Path(folder, f"{env}-{size}"))
            runs[size].train(200, progress=False)
        for _ in range(int(turns)):
            for size, run in runs.items():
                before = run.metrics.iloc[-1]
                after = run.train(run.step + TURN, progress=False).metrics.iloc[-1]
                times[size].append(1000 * (after.seconds - before.seconds) / TURN)
        small, large = map(statistics.median, times.values())
        results[f"{learner.__name__} on {env}"] = {
            "1e4": small,
            "1e6": large,
            "ratio": large / small,
        }
    return results


def peak_bytes(frames, folder):
    """Makes the run and fills its buffer, or if `folder` has it, loads it and trains on."""
    import rlnb

    env, frames = Noise, int(frames)
    if Path(folder).exists():
        run = rlnb.load(folder, env=env).train(progress=False)
    else:
        options = dict(num_envs=10, rollout_steps=4, gradient_steps=1, encoder="mlp", hidden=(4,))
        learner = rlnb.DQN(**options, buffer_size=frames, learning_starts=frames)
        run = rlnb.Run(env, learner, steps=frames + 800).train(frames + 400, progress=False)
        assert run.policy.state.replay.size[0] * 10 == frames
        for _ in range(2):
            run.save(folder)
    run.evaluate(episodes=1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def in_new_process(function, *arguments):
    command = [sys.executable, __file__, "--call", function.__name__, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure(turns, frames):
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        if turns:
            results["ms per step"] = in_new_process(milliseconds_per_step, turns, scratch)
        for stage in ("create, train, save, evaluate", "load, train, evaluate") if frames else ():
            few, many = (
                in_new_process(peak_bytes, n, Path(scratch, str(n))) for n in (FEW_FRAMES, frames)
            )
            growth = (many - few) / ((frames - FEW_FRAMES) * np.prod(IMAGE))
            results[stage] = {"peak GB": many / 1e9, "growth over bytes of frames": growth}
    return json.loads(json.dumps(results), parse_float=lambda x: round(float(x), 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="0 leaves out the times")
    parser.add_argument("--frames", type=int, default=15_000, help="0 leaves out the memory")
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        return print(json.dumps(globals()[given.call[0]](*given.call[1:])))
    print(json.dumps(results := measure(given.turns, given.frames), indent=1))
    if given.save:
        save_result("replay", results)


if __name__ == "__main__":
    main()
