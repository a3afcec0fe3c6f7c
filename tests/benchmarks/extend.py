"""What `run.extend` costs a finished agent.

    python tests/benchmarks/extend.py [--seeds 5] [--save]

Each run is trained to its budget, which is then doubled. The figures are returns in evaluation,
one for each seed: before, the lowest in the first tenth of the new steps, the lowest in all of
them, and the last.
"""

import argparse

from record import save_result

PPO = {"num_envs": 16, "rollout_steps": 64, "epochs": 8, "minibatches": 8, "entropy_coef": 0.003}


def measure(env: str, learner: object, steps: int, seed: int) -> dict:
    import rlnb

    tests = {"eval_every": steps // 50, "eval_random_levels": 32, "eval_episodes": 1}
    parent = rlnb.Run(env, learner, steps=steps, seed=seed, **tests).train(progress=False)
    run = parent.branch().extend(steps).train(progress=False)
    curve = run.metrics.set_index("step")["eval/random/episode_return"]
    later = curve.loc[parent.step + 1 :].dropna()
    early = later.loc[: parent.step + steps // 10].min()
    return {
        "before": curve[parent.step],
        "early_low": early,
        "low": later.min(),
        "last": later.iloc[-1],
    }


def main() -> None:
    import rlnb

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given, results = parser.parse_args(), {}
    annealed = {"lr": 1.5e-3, "final_lr_fraction": 0}
    tasks = {
        "PPO on Pendulum": ("Pendulum", rlnb.PPO(**PPO, **annealed, layer_norm=False), 102_400),
        "PQN on CartPole": ("CartPole", rlnb.PQN(lr=1e-3, final_lr_fraction=0), 256_000),
    }
    for name, task in tasks.items():
        rows = [measure(*task, seed) for seed in range(100, 100 + given.seeds)]
        results[name] = {k: [round(float(row[k])) for row in rows] for k in rows[0]}
        print(name, results[name], flush=True)
    if given.save:
        save_result("extend", results)


if __name__ == "__main__":
    main()
