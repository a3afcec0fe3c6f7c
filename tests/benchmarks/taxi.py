"""DQN and PPO on Gymnasium's Taxi, with its own `info["action_mask"]`.

    python tests/benchmarks/taxi.py [--seeds 1 2 3] [--save]

Returns are means over 1,000 episodes, as `run.evaluate` plays them by default. The options were
chosen on seed 0.
"""

import argparse
from typing import Any

import gymnasium
import numpy as np
from record import save_result

import rlnb

SHARED: dict[str, Any] = {"hidden": (64,), "lr": 3e-3, "layer_norm": False}
SETTINGS = {
    "DQN": (
        rlnb.DQN(
            num_envs=16,
            rollout_steps=8,
            gradient_steps=16,
            gamma=0.9,
            normalize_reward=False,
            epsilon_steps=4e4,
            target_period=100,
            final_lr_fraction=0.1,
            **SHARED,
        ),
        100_000,
    ),
    "PPO": (rlnb.PPO(gamma=0.95, entropy_coef=0.05, epochs=4, **SHARED), 200_000),
}


def best_return() -> float:
    """The mean return of the optimal policy, by value iteration on Taxi's own model."""
    taxi: Any = gymnasium.make("Taxi-v4").unwrapped
    table = np.array([[taxi.P[s][a][0] for a in range(6)] for s in range(500)], float)
    after, reward, ends, values = (
        table[..., 1].astype(int),
        table[..., 2],
        table[..., 3],
        np.zeros(500),
    )
    for _ in range(200):
        values = (reward + (1 - ends) * values[after]).max(1)
    return round(float(taxi.initial_state_distrib @ values), 2)


def measure(name: str, seed: int) -> dict[str, Any]:
    legal: list[bool] = []

    class Watched(gymnasium.Wrapper[Any, Any, Any, Any]):
        def step(self, action: Any) -> Any:
            taxi: Any = self.unwrapped
            legal.append(bool(taxi.action_mask(taxi.s)[action]))
            return self.env.step(action)

    learner, steps = SETTINGS[name]
    run = rlnb.Run(lambda: Watched(gymnasium.make("Taxi-v4")), learner, steps=steps, seed=seed)
    returns = run.train(progress=False).evaluate(episodes=1000).episode_return
    row = {"learner": name, "seed": seed, "steps": run.step, "return": round(returns.mean(), 2)}
    return row | {"actions": len(legal), "illegal_actions": legal.count(False)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, rows = parser.parse_args(), []
    for name in SETTINGS:
        for seed in given.seeds:
            rows.append(measure(name, seed) | {"best_return": best_return()})
            print(rows[-1], flush=True)
    if given.save:
        save_result("taxi", rows)


if __name__ == "__main__":
    main()
