"""Steps per second on JAX's default device, and then every learner and curriculum on it.

    python tests/benchmarks/accelerator.py [--quick] [--jobs 4] [--only NAME ...] [--save]

A check trains a preset, evaluates it, and trains again from its snapshot at half time, which must
give the same weights. `--jobs` checks share the device; each timing has it to itself.

`--quick` is `make gpu-check`: each learner and the smaller timings, with short budgets on a CPU.
Whatever has not ended after `--minutes` is stopped, and counts as a failure.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from record import save_result

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or one job takes 75% of a GPU.

CHECKS = {
    "vpg": ("cartpole-vpg", {}),
    "a2c": ("cartpole-a2c", {}),
    "ppo": ("cartpole-ppo", {}),
    "dqn": ("cartpole-dqn", {}),
    "pqn": ("cartpole-pqn", {}),
    "sac": ("pendulum-sac", {}),
    "owl": ("swapped-owl", {}),
    "owl over sac": ("pendulum-owl", {}),
    "dreamer": ("fourbands-dreamer", {}),
    "denoised mdp": ("fourbands-denoised", {}),
    "sfl": ("maze-sfl", {}),
    "plr": ("maze-plr", {"steps": 2e6}),
    "accel": ("maze-accel", {"steps": 2e6}),
    "stages": ("road-attention", {}),
    "ppo on gymnasium": ("cartpole-ppo", {"env": "gymnasium:CartPole-v1", "steps": 1e5}),
    "sac on gymnasium": ("pendulum-sac", {"env": "gymnasium:Pendulum-v1"}),
}
# A preset, its changes, and the updates in each of three timed stretches.
TIMINGS = {
    "ppo, 64 environments": ("cartpole-ppo", {"num_envs": 64, "rollout_steps": 128}, 100),
    "ppo, 8,192 environments": ("cartpole-ppo", {"num_envs": 8192, "rollout_steps": 128}, 20),
    "cartpole-dqn": ("cartpole-dqn", {}, 1000),
    "maze-sfl": ("maze-sfl", {"eval_every": None, "eval_levels": None}, 100),
    "maze-sfl-paper": ("maze-sfl-paper", {"eval_every": None, "eval_levels": None}, 10),
}
QUICK_TIMINGS = ["ppo, 64 environments", "ppo, 8,192 environments", "cartpole-dqn"]
SHORT_DREAMER = {"steps": 2000, "learning_starts": 500, "gradient_steps": 4}
# The checks of --quick, with their changes on a CPU.
QUICK_CHECKS = {
    "sfl": {"steps": 32768, "num_levels": 512, "buffer_size": 256, "refresh_every": 2},
    "dreamer": SHORT_DREAMER,
    "denoised mdp": SHORT_DREAMER,
    "owl": {"steps": 6400, "steps_per_task": 2560},
    "sac": {"steps": 2400},
    "dqn": {"steps": 6400},
    "pqn": {"steps": 32768},
    "ppo": {"steps": 32768},
    "a2c": {"steps": 32768},
    "vpg": {"steps": 32768},
    "ppo on gymnasium": {"steps": 8192},
}


def check(name: str, quick: bool) -> dict:
    import jax
    import numpy as np

    import rlnb

    preset, changes = CHECKS[name]
    if quick and jax.default_backend() == "cpu":
        changes = changes | QUICK_CHECKS[name]
    elif quick and name == "sfl":
        changes = changes | {"steps": 2e6}
    half = int(changes.get("steps", rlnb.presets().steps[preset])) // 2
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = rlnb.preset(preset, dir=folder, snapshot_every=half, **changes).train(progress=False)
        seconds = time.perf_counter() - began
        resumed = rlnb.load(folder, run.snapshots[0])
        assert 0 < resumed.step < run.step
        resumed.train(progress=False)
    weights = zip(*(jax.tree.leaves(x.policy.params) for x in (run, resumed)), strict=True)
    exact = all(np.array_equal(*pair) for pair in weights)
    # A Gymnasium environment's episodes start afresh.
    assert exact or "gymnasium" in name, "The resumed run has other weights."
    episodes = run.evaluate(getattr(run.curriculum, "levels", None), episodes=10 if quick else 100)
    means = episodes[["episode_return", "success"]].astype(float).mean().dropna().round(3)
    row = {"steps": run.step, "seconds": round(seconds), **means.to_dict()}
    return row | {"resumes_exactly": exact}


def timing(name: str, quick: bool) -> dict:
    import jax

    import rlnb

    preset, changes, updates = TIMINGS[name]
    if quick and jax.default_backend() == "cpu":
        updates = max(1, updates // 20)
    began = time.perf_counter()
    run = rlnb.preset(preset, steps=1e10, **changes).train(1, progress=False)
    first, steps, rates = time.perf_counter() - began, updates * run.learner.batch_size, []
    for _ in range(4):  # The first warms up.
        began = time.perf_counter()
        run.train(run.step + steps, progress=False)
        rates.append(round(steps / (time.perf_counter() - began)))
    return {"first_update_seconds": round(first), "steps_per_second": rates[1:]}


def in_processes(function, names, jobs: int, quick: bool, end: float | None, flags: str = ""):
    """The result for each name, or its error. Processes are stopped at the time `end`."""
    env = os.environ | {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()}

    def result(name: str) -> dict:
        call = f"print(json.dumps(accelerator.{function.__name__}({name!r}, {quick})))"
        command = [sys.executable, "-c", f"import json, accelerator; {call}"]
        left = end and max(end - time.monotonic(), 0)
        try:
            done = subprocess.run(
                command, cwd=sys.path[0], env=env, capture_output=True, text=True, timeout=left
            )
        except subprocess.TimeoutExpired:
            row = {"error": "out of time"}
        else:
            failure = {"error": f"status {done.returncode}: {done.stderr[-2000:]}"}
            row = failure if done.returncode else json.loads(done.stdout.splitlines()[-1])
        print(f"{name}: {row.get('error', row)}", flush=True)
        return row

    with ThreadPoolExecutor(jobs) as pool:
        return dict(zip(names, pool.map(result, names), strict=True))


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--minutes", type=float, default=7.5, help="the limit for --quick")
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--only", nargs="+", choices=[*CHECKS, *TIMINGS], metavar="NAME")
    parser.add_argument("--save", action="store_true", help="write the result to data/benchmarks")
    given = parser.parse_args()
    advice = "In the clone: pip install . (with no JAX for the card yet, '.[cuda]' or '.[cuda13]')"
    try:
        import jax

        from rlnb import Run  # noqa: F401
    except ImportError as error:
        raise SystemExit(f"{sys.executable}: {error}. {advice}") from error
    device, quick = jax.devices()[0], given.quick
    if device.platform == "cpu" and shutil.which("nvidia-smi") and not os.getenv("JAX_PLATFORMS"):
        raise SystemExit(
            f"The JAX of {sys.executable} sees no GPU. {advice}. Or name another Python with "
            "make gpu-check PYTHON=/its/path, or check the CPU with JAX_PLATFORMS=cpu."
        )
    print(f"JAX {jax.__version__} on {device.device_kind}", flush=True)
    groups = (QUICK_CHECKS, QUICK_TIMINGS) if quick else (CHECKS, TIMINGS)
    if other := set(given.only or ()) - {*groups[0], *groups[1]}:
        parser.error(f"--quick does not include {min(other)!r}")
    to_check, to_time = ([x for x in group if x in (given.only or group)] for group in groups)
    end = began + 60 * given.minutes if quick else None
    exactly = "--xla_gpu_deterministic_ops=true" if device.platform == "gpu" else ""
    timings = in_processes(timing, to_time, 1, quick, end)
    checks = in_processes(check, to_check, given.jobs, quick, end, exactly)
    if failed := [name for name, row in (checks | timings).items() if "error" in row]:
        raise SystemExit(f"Failed: {'; '.join(failed)}.")
    print(f"All passed in {time.monotonic() - began:.0f} s.")
    if given.save:
        results = {"device": device.device_kind, "checks": checks, "timings": timings}
        save_result("accelerator", results)


if __name__ == "__main__":
    main()
