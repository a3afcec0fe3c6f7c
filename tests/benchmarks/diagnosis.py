"""`run.diagnose()` on runs with a planted fault, and on healthy ones.

    python tests/benchmarks/diagnosis.py [--seeds 100 101 102 103 104] [--only REGEX ...] [--save]

A fault is found if the first finding comes from the check that names it. A healthy run is flagged
if it gets any finding. Every learner has its defaults, but for the fault. The checks were tuned on
seeds 0 to 2. Faults of the environment are traced options, so most rows share a compiled program.
"""

import argparse
import json
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces as gym

import rlnb
from rlnb.analysis.evidence import Evidence
from rlnb.core.options import option


class Altered(rlnb.wrappers.Wrapper):
    """Scales the observations, the rewards and the actions."""

    obs: float = option(default=1.0, traced=True)
    reward: float = option(default=1.0, traced=True)
    action: float = option(default=1.0, traced=True)

    @property
    def observation_space(self):
        return gym.Box(-np.inf, np.inf, self.env.observation_space.shape)

    def reset(self, key, level):
        state, obs = self.env.reset(key, level)
        return state, self.obs * obs

    def step(self, key, state, action):
        state, step = self.env.step(key, state, (self.action * action).astype(action.dtype))
        return state, step.replace(obs=self.obs * step.obs, reward=self.reward * step.reward)


class FarGoal(rlnb.Env):
    """Moving costs a little, and only a goal out of reach of a random walk pays."""

    observation_space, action_space = gym.Box(-1, 1, (1,)), gym.Box(-1, 1, (1,))

    def sample_level(self, key):
        return jax.random.uniform(key, minval=-0.1, maxval=0.1)

    def reset(self, key, level):
        return (level, jnp.int32(0)), level[None]

    def step(self, key, state, action):
        place, time = jnp.clip(state[0] + action[0] / 48, -1, 1), state[1] + 1
        won = place > 0.95
        step = rlnb.Step(place[None], 100 * won - action[0] ** 2 / 10, won, time >= 50)
        return (place, time), step


class Case(NamedTuple):
    check: str | None
    """The check that must come first, or None for a healthy run."""
    env: rlnb.Env
    learner: rlnb.Learner
    steps: int
    curriculum: rlnb.Curriculum | None = None


def cases():
    pole, pendulum = (Altered(rlnb.make(name)) for name in ("CartPole", "Pendulum"))
    acrobot, brief = rlnb.make("Acrobot"), rlnb.make("Acrobot", max_steps=60)
    ppo, a2c, dqn, pqn, sac = rlnb.PPO, rlnb.A2C, rlnb.DQN, rlnb.PQN, rlnb.SAC
    maze = rlnb.make("Maze", size=7, walls=16, max_steps=60)
    raw = {"normalize_obs": False, "normalize_reward": False}
    table = {
        "PPO, lr=1": ("large_updates", pole, ppo(lr=1), 40_000),
        "PPO, lr=1e-6": ("small_updates", pole, ppo(lr=1e-6), 40_000),
        "PPO, entropy_coef=3": ("high_entropy_bonus", pole, ppo(entropy_coef=3), 40_000),
        "PPO, constant observations": ("constant_observations", pole.replace(obs=0), ppo(), 40_000),
        "PPO, no reward": ("no_reward", pole.replace(reward=0), ppo(), 40_000),
        "PPO, the reward's sign": ("giving_up", pole.replace(reward=-1), ppo(), 40_000),
        "PPO, ignored actions": ("ignored_actions", pole.replace(action=0), ppo(), 40_000),
        "PPO, Pendulum, gamma=0.5": ("short_horizon", pendulum, ppo(gamma=0.5), 60_000),
        "PPO, Pendulum, lr=0.3": ("large_updates", pendulum, ppo(lr=0.3), 60_000),
        "PPO, Pendulum, value_coef=0": ("untrained_critic", pendulum, ppo(value_coef=0), 60_000),
        "PPO, Pendulum, initial_log_std=-4": (
            "low_entropy",
            pendulum,
            ppo(initial_log_std=-4),
            60_000,
        ),
        "PPO, Pendulum, stopped too soon": ("like_random", pendulum, ppo(), 17_000),
        "PPO, a goal out of reach": ("sparse_reward", brief, ppo(), 40_000),
        "PPO, a far goal and costly actions": ("doing_nothing", FarGoal(), ppo(), 40_000),
        "PPO, MountainCarContinuous, initial_log_std=-1.5": (
            "doing_nothing",
            rlnb.make("gymnasium:MountainCarContinuous-v0"),
            ppo(initial_log_std=-1.5),
            70_000,
        ),
        "A2C, lr=1": ("large_updates", pole, a2c(lr=1), 40_000),
        "PQN, lr=1e-6": ("small_updates", pole, pqn(lr=1e-6), 40_000),
        "DQN, lr=1": ("large_updates", pole, dqn(lr=1), 10_000),
        "DQN, a frozen target": ("stale_target", pole, dqn(tau=1e-6), 10_000),
        "DQN, final_epsilon=0.95": ("high_epsilon", pole, dqn(final_epsilon=0.95), 10_000),
        "DQN, raw observations × 10,000": (
            "large_observations",
            pole.replace(obs=1e4),
            dqn(**raw),
            10_000,
        ),
        "DQN, raw rewards × 1e-6": ("reward_scale", pole.replace(reward=1e-6), dqn(**raw), 10_000),
        "SAC, Pendulum, gamma=0.5": ("short_horizon", pendulum, sac(gamma=0.5), 5000),
        "PPO": (None, pole, ppo(), 150_000),
        "PPO, early": (None, pole, ppo(), 20_000),
        "PPO, rewards × 1,000": (None, pole.replace(reward=1e3), ppo(), 40_000),
        "PPO, Acrobot": (None, acrobot, ppo(), 60_000),
        "PPO, Pendulum": (None, pendulum, ppo(), 100_000),
        "PPO, Blackjack": (None, rlnb.make("gymnasium:Blackjack-v1"), ppo(), 30_000),
        "PPO and SFL, mazes": (None, maze, ppo(), 200_000, rlnb.SFL(num_levels=512)),
        "VPG, early": (None, pole, rlnb.VPG(), 80_000),
        "A2C, early": (None, pole, a2c(), 60_000),
        "PQN, early": (None, pole, pqn(), 80_000),
        "DQN, early": (None, pole, dqn(), 25_000),
        "SAC, Pendulum": (None, pendulum, sac(), 12_000),
    }
    return {name: Case(*row) for name, row in table.items()}


def trained(case, seed):
    run = rlnb.Run(case.env, case.learner, case.curriculum, steps=case.steps, seed=seed)
    return run.train(progress=False)


def main() -> None:
    from record import RESULTS, save_result

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="the rows to run; others keep what is stored"
    )
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, stored = parser.parse_args(), RESULTS / "diagnosis.json"
    old = json.loads(stored.read_text("utf-8"))["results"] if stored.exists() else []
    rows = {row["run"]: row for row in old}
    table = cases()
    chosen = {k: x for only in given.only for k, x in table.items() if re.search(only, k)}
    for name, case in chosen.items():
        runs = [trained(case, seed) for seed in given.seeds]
        first = [next((x.check for x in run.diagnose()), None) for run in runs]
        late = [Evidence(run.metrics, None, None).late("episode_return") for run in runs]
        rows[name] = {"run": name, "planted": case.check, "seeds": given.seeds, "first": first}
        rows[name]["late_return"] = [float(f"{x:.4g}") for x in late]
        print(rows[name], flush=True)
        if given.save:
            save_result("diagnosis", [rows[x] for x in table if x in rows])
    for kind, planted in ("faults found", True), ("healthy runs left alone", False):
        own = [row for row in rows.values() if bool(row["planted"]) == planted]
        right = [x == row["planted"] for row in own for x in row["first"]]
        print(f"{kind}: {sum(right)} of {len(right)}")


if __name__ == "__main__":
    main()
