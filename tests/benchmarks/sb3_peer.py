"""Times Stable-Baselines3 for off_policy.py, in an interpreter that has it.

python tests/benchmarks/sb3_peer.py ENVIRONMENT LEARNER OPTIONS_AS_JSON STEPS THREADS
"""

import json
import sys
import time

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env


def main() -> None:
    env, learner, ours, steps = *sys.argv[1:3], json.loads(sys.argv[3]), int(sys.argv[4])
    torch.set_num_threads(int(sys.argv[5]))
    options = {
        "learning_rate": ours["lr"],
        "batch_size": ours["minibatch_size"],
        "train_freq": ours["rollout_steps"],
        "n_steps": ours["n_step"],
        "policy_kwargs": {"net_arch": ours["hidden"]},
    }
    shared = ("buffer_size", "learning_starts", "gamma", "tau", "gradient_steps")
    options |= {name: ours[name] for name in shared}
    if learner == "DQN":  # Its period counts environment steps, and ours gradient steps.
        per_gradient_step = ours["num_envs"] * ours["rollout_steps"] / ours["gradient_steps"]
        options["target_update_interval"] = round(ours["target_period"] * per_gradient_step)
    envs = make_vec_env(f"{env}-v1", ours["num_envs"], seed=0)
    model = getattr(sb3, learner)("MlpPolicy", envs, seed=0, device="cpu", **options)
    model.learn(2 * ours["learning_starts"])
    before, began = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - began)
    print(
        json.dumps({"steps_per_second": rate, "sb3": sb3.__version__, "torch": torch.__version__})
    )


if __name__ == "__main__":
    main()
