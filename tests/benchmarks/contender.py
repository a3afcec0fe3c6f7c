"""One turn of time_to_threshold.py: a library's PPO on one task, in an interpreter that has it.

python tests/benchmarks/contender.py LIBRARY TASK SETTINGS_AS_JSON
"""

import json
import os
import sys
import time

# The tuned settings of RL Baselines3 Zoo (Raffin, 2020). A pair is a value that falls to 0.
ZOO = {
    "CartPole-v1": {
        **{"envs": 8, "steps": 1e5, "n_steps": 32, "batch_size": 256, "n_epochs": 20},
        **{"gae_lambda": 0.8, "gamma": 0.98, "learning_rate": (1e-3, 0), "clip_range": (0.2, 0)},
    },
    "Acrobot-v1": {
        **{"envs": 16, "steps": 1e6, "n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94},
        "normalize": True,
    },
    "Pendulum-v1": {
        **{"envs": 4, "steps": 1e5, "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3},
        **{"use_sde": True, "sde_sample_freq": 4},
    },
    "MountainCarContinuous-v0": {
        **{"steps": 2e4, "n_steps": 8, "batch_size": 256, "gamma": 0.9999, "gae_lambda": 0.9},
        **{"learning_rate": 7.77e-5, "ent_coef": 0.00429, "clip_range": 0.1, "vf_coef": 0.19},
        **{"max_grad_norm": 5, "use_sde": True, "normalize": True},
        "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
    },
    "LunarLander-v3": {
        **{"envs": 16, "steps": 1e6, "n_steps": 1024, "n_epochs": 4, "gae_lambda": 0.98},
        **{"gamma": 0.999, "ent_coef": 0.01},
    },
}


class Referee:
    """Tests the agent whenever it has trained 15% longer, with the clock stopped."""

    def __init__(self, task, began, threshold, limit):
        self.task, self.began, self.threshold, self.limit = task, began, threshold, limit
        self.first_test, self.next_test = None, 0

    def __call__(self, act, step, last=False):
        seconds = time.time() - self.began
        last = last or seconds >= self.limit
        if seconds < self.next_test and not last:
            return
        score = self.greedy_return(act)
        if (reached := bool(score >= self.threshold)) or last:
            found = {"seconds": round(seconds, 2), "reached": reached, "step": int(step)}
            print(json.dumps(found | {"return": round(score, 1)}), flush=True)
            os._exit(0)
        self.began, self.first_test = time.time() - seconds, self.first_test or seconds
        self.next_test = seconds + max(0.1, 0.15 * (seconds - self.first_test))

    def greedy_return(self, act):
        """The mean over the same 20 episodes of Gymnasium's own environment."""
        import gymnasium
        import numpy as np

        envs = [gymnasium.make(self.task, disable_env_checker=True) for _ in range(20)]
        obs = np.stack([env.reset(seed=n)[0] for n, env in enumerate(envs)])
        playing, total = dict(enumerate(envs)), 0.0
        while playing:
            actions = np.asarray(act(obs))
            for n, env in list(playing.items()):
                obs[n], reward, terminated, truncated, _ = env.step(actions[n])
                total += float(reward)
                if terminated or truncated:
                    del playing[n]
        return total / len(envs)


def ours(referee, env, steps, seed):
    import rlnb

    run = rlnb.Run(env, rlnb.PPO(), steps=steps, seed=seed)
    while True:
        if run.step >= run.steps:
            run.extend(steps)
        policy = run.train(min(run.step + 8192, run.steps), progress=False).policy
        referee(lambda obs, policy=policy: policy.act(obs)[0], run.step)


def stable_baselines(referee, library, seed, envs=1, steps=1e7, normalize=False, **options):
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)  # Quicker for so small a network.
    env = make_vec_env(referee.task, envs, seed=seed)
    env = VecNormalize(env, gamma=options.get("gamma", 0.99)) if normalize else env
    for name, x in options.items():
        options[name] = (lambda left, x=x: left * x[0]) if isinstance(x, tuple) else x
    model = __import__(library).PPO("MlpPolicy", env, seed=seed, device="cpu", **options)

    def act(obs):
        return model.predict(env.normalize_obs(obs) if normalize else obs, deterministic=True)[0]

    class AfterEachUpdate(BaseCallback):
        def _on_rollout_start(self):
            if model.num_timesteps:
                referee(act, model.num_timesteps)

        def _on_step(self):
            return True

    model.learn(int(steps), callback=AfterEachUpdate())
    referee(act, model.num_timesteps, last=True)


def rejax_ppo(referee, seed):
    import jax
    import jax.numpy as jnp
    import rejax

    algorithm = rejax.PPO.create(env=referee.task)

    def strong(state):  # A weak type that changed would compile the update twice.
        return jax.tree.map(lambda x: jax.lax.convert_element_type(x, jnp.result_type(x)), state)

    state = jax.jit(lambda key: strong(algorithm.init_state(key)))(jax.random.PRNGKey(seed))
    update = jax.jit(lambda state: strong(algorithm.train_iteration(state)))

    @jax.jit
    def greedy(params, obs):  # It offers only sampled actions.
        action = algorithm.actor.apply(params, obs, method="_action_dist").mode()
        return action if algorithm.discrete else action.clip(*algorithm.actor.action_range)

    while True:
        state = jax.block_until_ready(update(state))
        referee(lambda obs, x=state.actor_ts.params: greedy(x, obs), state.global_step)


def main():
    library, task, given = *sys.argv[1:3], json.loads(sys.argv[3])
    referee, seed = (
        Referee(task, *(given[x] for x in ("began", "threshold", "limit"))),
        given["seed"],
    )
    if library == "rlnb":
        ours(referee, given["env"], given["steps"], seed)
    elif library == "rejax":
        rejax_ppo(referee, seed)
    else:
        options = ZOO[task] if library == "sb3, tuned" else {}
        stable_baselines(
            referee, "sbx" if library == "sbx" else "stable_baselines3", seed, **options
        )


if __name__ == "__main__":
    main()
