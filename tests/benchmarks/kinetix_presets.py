"""The Kinetix presets, in an environment that has the kinetix extra.

    python tests/benchmarks/kinetix_presets.py {list,speed} [--seeds 0] [--save]

list    trains kinetix-s-list, and plays each of its ten levels 50 times with the stochastic policy.
        Its time includes compiling, so run nothing else beside it.
speed   times kinetix-s-list, scoring included, in turns with the package's bare environment under
        random actions. Compiling is left out. Run nothing else beside it.
"""

import argparse
import time

import jax
from record import peak_gigabytes, save_result

import rlnb


def success_by_level(run, levels, episodes):
    table = run.evaluate(levels, episodes=episodes, seed=1)
    return table.groupby("level", sort=False).success.mean().round(3).to_dict()


def trained(run, dir):
    run.train(progress=False)
    if dir:
        run.save(dir)
    return {
        "seed": run.seed,
        "steps": run.step,
        "scoring_steps": run.scoring_steps,
        "refreshes": int(run.metrics.buffer_success_before.count()),
    }


def on_the_list(seed, dir):
    began = time.perf_counter()
    row = trained(run := rlnb.preset("kinetix-s-list", seed=seed), dir)
    row |= {"seconds": round(time.perf_counter() - began), "gigabytes": peak_gigabytes()}
    return row | {"success": success_by_level(run, "kinetix:s", 50)}


def bare_loop(envs, steps):
    from kinetix import environment as package

    static, params = package.static_env_params_from_size("s"), package.EnvParams()
    kinds = package.ActionType.MULTI_DISCRETE, package.ObservationType.SYMBOLIC_FLAT
    env = package.make_kinetix_env(*kinds, None, params, static)
    scenes = rlnb.load_levels("kinetix:s")[[n % 10 for n in range(envs)]].arrays.scene

    def step(key, state, level):
        return env.step(key, state, env.action_type.random_action(key), params, level)

    def all_step(state, key):
        obs, state, *_ = jax.vmap(step)(jax.random.split(key, envs), state, scenes)
        return state, obs

    loop = jax.jit(lambda key: jax.lax.scan(all_step, scenes, jax.random.split(key, steps)))
    return lambda: jax.block_until_ready(loop(jax.random.key(0)))


def speed(seed, dir, rounds=3):
    run = rlnb.preset("kinetix-s-list", seed=seed, eval_every=None, eval_levels=None)
    period, bare = run.curriculum.refresh_every * run.learner.batch_size, bare_loop(64, 512)
    run.train(period + 1, progress=False), bare()
    rows = []
    for _ in range(rounds):
        began = time.perf_counter()
        bare()
        middle, scored = time.perf_counter(), run.scoring_steps
        run.train(run.step + period, progress=False)
        ours = time.perf_counter() - middle
        rates = 64 * 512 / (middle - began), period / ours
        rates += ((period + run.scoring_steps - scored) / ours,)
        rows.append(dict(zip(("bare", "training", "with_scoring"), map(round, rates), strict=True)))
    return {"seed": seed, "rounds": rows}


def main() -> None:
    kinds = {"list": on_the_list, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", help="a folder in which to save the runs")
    parser.add_argument("--save", action="store_true")
    given, rows = parser.parse_args(), []
    for seed in given.seeds:
        rows.append(kinds[given.kind](seed, given.keep and f"{given.keep}/{given.kind}-{seed}"))
        print(rows[-1], flush=True)
    if given.save:
        arguments = [given.kind, "--seeds", *map(str, given.seeds), "--save"]
        save_result(f"kinetix_{given.kind}", rows, arguments)


if __name__ == "__main__":
    main()
