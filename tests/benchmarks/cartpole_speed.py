"""PPO on CartPole in turns with its peers: steps per second, and the wait for the first update.

    python tests/benchmarks/cartpole_speed.py REJAX_PYTHON [--sb3 PYTHON] [--rounds 3] [--save]

All have separate 64x64 tanh networks, rollouts of 128 steps, 4 epochs of 4 minibatches, a clipped
value loss and no normaliser. Each turn is a new process. Run nothing else beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import pandas as pd
from record import matmul_rate, peak_gigabytes, save_result

# Each defines `train()`, which takes `steps` steps, and `first`: when one update was finished.
PROGRAMS = {
    "rlnb": """
import rlnb
if cache:
    rlnb.cache_compilation(cache)
learner = rlnb.PPO(
    num_envs=envs, rollout_steps=128, epochs=4, minibatches=4, lr=3e-4, final_lr_fraction=1,
    clip_value=0.2, normalize_reward=False,
)
run = rlnb.Run("CartPole", learner, steps=1 + 3 * steps, seed=seed).train(1)
first = time.time()
train = lambda: run.train(run.step + steps)
""",
    # It logs nothing, and here evaluates nothing. Its first update is taken to cost the mean.
    "rejax": """
import jax, rejax
algorithm = rejax.PPO.create(
    env="CartPole-v1", num_envs=envs, num_steps=128, num_epochs=4, num_minibatches=4,
    max_grad_norm=0.5, agent_kwargs={"activation": "tanh"}, total_timesteps=steps,
    eval_freq=steps, skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(seed)
compiled = jax.jit(algorithm.train).lower(key).compile()
train = lambda: jax.block_until_ready(compiled(key))
first = time.time()
train()
first += (time.time() - first) * 128 * envs / steps
""",
    "sb3": """
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
env = make_vec_env("CartPole-v1", envs, seed=seed)
options = dict(n_epochs=4, ent_coef=0.01, clip_range_vf=0.2, seed=seed, device="cpu")
model = PPO("MlpPolicy", env, n_steps=128, batch_size=32 * envs, **options).learn(1)
first = time.time()
train = lambda: model.learn(steps, reset_num_timesteps=False)
""",
}
BEFORE = "import json, sys, time\nenvs, steps, seed, cache = json.loads(sys.argv[1])\n"
AFTER = """
began = time.perf_counter()
for _ in range(2):
    train()
rate = 2 * steps / (time.perf_counter() - began)
import resource
print(json.dumps([first, rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
"""
# A step passes through both networks once to act, and forward and backward in each epoch.
FLOPS_PER_STEP = 2 * (2 * (4 * 64 + 64 * 64) + 64 * 3) * (1 + 3 * 4)


def turn(name, python, envs, seed, cache=None):
    steps = 128 * envs * max(1, (8192 if name == "sb3" else 327_680) // (128 * envs))
    code, arguments = BEFORE + PROGRAMS[name] + AFTER, json.dumps([envs, steps, seed, cache])
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    began = time.time()
    done = subprocess.run([python, "-c", code, arguments], env=plain, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    first, rate, memory = json.loads(done.stdout.splitlines()[-1])
    row = {"library": f"{name}, cached" if cache else name, "envs": envs, "seed": seed}
    return row | {
        "steps_per_second": round(rate),
        "first_update_seconds": round(first - began, 2),
        "peak_gigabytes": peak_gigabytes(memory),
    }


def version(python, package):
    code = f"import importlib.metadata as x; print(x.version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rejax", help="the Python that has Rejax")
    parser.add_argument("--sb3", help="the Python that has Stable-Baselines3")
    parser.add_argument("--envs", type=int, nargs="+", default=[4, 64, 640])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    pythons = {"rlnb": sys.executable, "rejax": given.rejax, "sb3": given.sb3}
    with tempfile.TemporaryDirectory() as cache:
        turn("rlnb", sys.executable, given.envs[0], 99, cache)  # Fills the cache.
        for seed in range(given.rounds):
            for envs in given.envs:
                rows += [turn(name, x, envs, seed) for name, x in pythons.items() if x]
            rows.append(turn("rlnb", sys.executable, given.envs[0], seed, cache))
    print(pd.DataFrame(rows).sort_values(["envs", "library"]).to_string(index=False))
    if given.save:
        peers = {name: version(given.rejax, name) for name in ("rejax", "gymnax", "jax")}
        peers |= {"sb3": version(given.sb3, "stable-baselines3")} if given.sb3 else {}
        about = {"peers": peers, "flops_per_step": FLOPS_PER_STEP, "matmul_flops": matmul_rate()}
        save_result("cartpole_speed", about | {"turns": rows})


if __name__ == "__main__":
    main()
