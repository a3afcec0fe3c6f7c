"""Stores a benchmark's result with the command, the machine and the versions that made it."""

import json
import multiprocessing
import os
import platform
import resource
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(__file__).parents[2] / "data" / "benchmarks"
SIMULATORS = ("gymnasium", "mujoco")
os.environ.setdefault("RLNB_NO_CACHE", "1")  # Or a cold start would be cold only the first time.


def peak_gigabytes(maxrss: int | None = None) -> float:
    """The most memory that this process has held, or another that gave its `ru_maxrss`."""
    unit = 1 if sys.platform == "darwin" else 1024
    return round((maxrss or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) * unit / 1e9, 2)


def matmul_rate() -> float:
    """Floating-point operations per second in JAX's best of 10 float32 products of side 2,048."""
    import jax

    x, product = jax.numpy.ones((2048, 2048)), jax.jit(lambda x: x @ x)
    seconds = min(timeit.repeat(lambda: product(x).block_until_ready(), number=1, repeat=10))
    return round(2 * len(x) ** 3 / seconds, -9)


def machine() -> str:
    """The processor, and how many of its cores there are."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {psutil.cpu_count()} cores"


def stored_rows(name: str) -> list[dict]:
    """The results in data/benchmarks/NAME.json, if there is one."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text("utf-8"))["results"] if path.exists() else []


def save_result(name: str, results: Any, arguments: list[str] | None = None) -> None:
    """Writes data/benchmarks/NAME.json."""
    from rlnb.storage.checkpoint import versions

    script = f"tests/benchmarks/{Path(sys.argv[0]).name}"
    given = [Path(x).name if Path(x).is_absolute() else x for x in arguments or sys.argv[1:]]
    command = " ".join(["python", script, *given])
    used = versions() | {x: sys.modules[x].__version__ for x in SIMULATORS if x in sys.modules}
    about = {"command": command, "machine": machine(), "versions": used, "results": results}
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(about, indent=1) + "\n")


def _measure(name: str, case: dict, measure: Callable[[], dict], command: list[str] | None) -> dict:
    print(row := case | measure(), flush=True)
    if command:
        save_result(name, [*stored_rows(name), row], command)
    return row


def measured(
    name: str,
    case: dict,
    measure: Callable[[], dict],
    command: list[str] | None = None,
    cold: bool = True,
) -> dict:
    """The row of a `case`, with what `measure` gives: if `cold`, in a new process.

    Given the `command`'s arguments, the row is stored, and one that was stored before is reused.
    """
    for row in stored_rows(name) if command else []:
        if case.items() <= row.items():
            return row
    if not cold:
        return _measure(name, case, measure, command)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, name, case, measure, command).result()
