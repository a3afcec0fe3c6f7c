"""Steps per second on Hopper and Pong, in turns with Stable-Baselines3 under the same settings.

    python -m venv peer
    peer/bin/pip install stable-baselines3 'gymnasium[mujoco]' ale-py opencv-python-headless
    python tests/benchmarks/sb3_speed.py peer/bin/python [--only pong-ppo] [--rounds 2] [--save]

Each turn is a new process. The clock starts after compiling and a first stretch of learning, and
each library uses its default threads. Run nothing else beside it. With --only, the stored results
of the other tasks are kept.
"""

import argparse
import json
import statistics
import subprocess
import sys
from typing import NamedTuple

from record import RESULTS, save_result

OURS = """
import sys, rlnb
seed, first, steps = map(int, sys.argv[1:])
run = {}
seconds = run.train(first + steps, progress=False).metrics.set_index("step").seconds
print(steps / (seconds[first + steps] - seconds[first]))
"""
PEER = """
import sys, time, ale_py
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
seed, first, steps = map(int, sys.argv[1:])
model = {}
model.learn(first)
began = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(steps / (time.perf_counter() - began))
"""


class Task(NamedTuple):
    ours: str
    peer: str
    first: int
    steps: int


def hopper_ppo(envs: int) -> Task:
    """Stable-Baselines3's defaults, with both normalisers."""
    ours = f"""rlnb.Run("gymnasium:Hopper-v5", rlnb.PPO(
        num_envs={envs}, rollout_steps={2048 // envs}, epochs=10, minibatches=32, lr=3e-4,
        final_lr_fraction=1, entropy_coef=0, normalize_obs=True, normalize_reward=True,
    ), steps=1e6, seed=seed, log_every=first)"""
    peer = f"""PPO("MlpPolicy", VecNormalize(make_vec_env("Hopper-v5", {envs}, seed=seed)),
        n_steps={2048 // envs}, batch_size=64, seed=seed, device="cpu")"""
    return Task(ours, peer, 2048, 3 * 2048)


def hopper_sac(width: int, period: int) -> Task:
    """`period` gradient steps after every `period` steps, with a buffer of capacity 1e6."""
    ours = f"""rlnb.Run("gymnasium:Hopper-v5", rlnb.SAC(
        num_envs=1, rollout_steps={period}, gradient_steps={period}, minibatch_size={width},
        lr=3e-4, hidden=({width}, {width}), buffer_size=1e6, learning_starts=100,
    ), steps=1e6, seed=seed, log_every=first)"""
    peer = f"""SAC("MlpPolicy", make_vec_env("Hopper-v5", 1, seed=seed), batch_size={width},
        train_freq={period}, gradient_steps={period}, buffer_size=10**6,
        policy_kwargs=dict(net_arch=[{width}, {width}]), seed=seed, device="cpu")"""
    return Task(ours, peer, 200, 800)


TASKS = {
    "hopper-ppo-1": hopper_ppo(1),
    "hopper-ppo-8": hopper_ppo(8),
    "hopper-sac-256": hopper_sac(256, 1),  # The peer's defaults.
    "hopper-sac-128": hopper_sac(128, 8),  # The widths of our presets.
    "pong-ppo": Task(
        'rlnb.preset("pong-ppo", seed=seed, log_every=first)',
        """PPO("CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4", 8, seed=seed), 4),
            n_steps=128, n_epochs=4, batch_size=256, seed=seed, device="cpu")""",
        1024,
        3 * 1024,
    ),
}


def rate(python: str, code: str, *numbers: int) -> int:
    output = subprocess.check_output([python, "-c", code, *map(str, numbers)], text=True)
    return round(float(output.split()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the Python that has Stable-Baselines3")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--save", action="store_true")
    given, path = parser.parse_args(), RESULTS / "sb3_speed.json"
    stored = json.loads(path.read_text("utf-8"))["results"]["rates"] if path.exists() else []
    rows = [row for row in stored if row["task"] not in given.only]
    for name in given.only:
        task = TASKS[name]
        for seed in range(given.rounds):
            numbers = seed, task.first, task.steps
            ours = rate(sys.executable, OURS.format(task.ours), *numbers)
            peer = rate(given.peer, PEER.format(task.peer), *numbers)
            rows.append({"task": name, "seed": seed, "rlnb": ours, "sb3": peer})
            print(rows[-1], flush=True)
        ratios = [row["rlnb"] / row["sb3"] for row in rows if row["task"] == name]
        print(f"{name}: {statistics.mean(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")
    if given.save:
        code = "import stable_baselines3 as x; print(x.__version__)"
        version = subprocess.check_output([given.peer, "-c", code], text=True).strip()
        arguments = ["peer/bin/python", "--rounds", str(given.rounds), "--save"]
        save_result("sb3_speed", {"sb3_version": version, "rates": rows}, arguments)


if __name__ == "__main__":
    main()
