"""PPO's steps per second on Hopper-v5, in turns with Stable-Baselines3 under the same settings.

    python -m venv peer && peer/bin/pip install stable-baselines3 'gymnasium[mujoco]'
    python tests/benchmarks/hopper_speed.py peer/bin/python [--envs 1 8] [--rounds 3] [--save]

Both have separate 64x64 tanh networks, both normalisers, rollouts of 2,048 steps, and 10 epochs of
minibatches of 64. The clock starts after the first update. Run nothing else beside it.
"""

import argparse
import statistics
import subprocess
import sys

from record import save_result

OURS = """
import sys, rlnb
envs, workers, seed, steps = map(int, sys.argv[1:])
learner = rlnb.PPO(
    num_envs=envs, rollout_steps=2048 // envs, epochs=10, minibatches=32, lr=3e-4,
    final_lr_fraction=1, entropy_coef=0, normalize_obs=True, normalize_reward=True,
)
run = rlnb.Run("gymnasium:Hopper-v5", learner, steps=2048 + steps, seed=seed, workers=workers)
seconds = run.train(progress=False).metrics.seconds
print(steps / (seconds.iloc[-1] - seconds.iloc[0]))
"""
PEER = """
import sys, time
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
envs, _, seed, steps = map(int, sys.argv[1:])
env = VecNormalize(make_vec_env("Hopper-v5", envs, seed=seed))
model = PPO("MlpPolicy", env, n_steps=2048 // envs, batch_size=64, seed=seed, device="cpu")
model.learn(2048)
began = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(steps / (time.perf_counter() - began))
"""


def rate(python: str, code: str, *numbers: int) -> int:
    output = subprocess.check_output([python, "-c", code, *map(str, numbers)], text=True)
    return round(float(output.split()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the Python that has Stable-Baselines3")
    parser.add_argument("--envs", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--steps", type=int, default=5 * 2048)
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    for envs in given.envs:
        for seed in range(given.rounds):
            numbers = envs, given.workers, seed, given.steps
            ours, peer = rate(sys.executable, OURS, *numbers), rate(given.peer, PEER, *numbers)
            rows.append({"envs": envs, "seed": seed, "rlnb": ours, "sb3": peer})
            print(rows[-1], flush=True)
        ratios = [row["rlnb"] / row["sb3"] for row in rows if row["envs"] == envs]
        print(f"{envs} envs: {statistics.mean(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")
    if given.save:
        code = "import stable_baselines3 as x; print(x.__version__)"
        version = subprocess.check_output([given.peer, "-c", code], text=True).strip()
        arguments = ["peer/bin/python" if x == given.peer else x for x in sys.argv[1:]]
        save_result("hopper_speed", {"sb3_version": version, "rates": rows}, arguments)


if __name__ == "__main__":
    main()
