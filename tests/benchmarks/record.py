"""Stores a benchmark's result with the command, the machine and the versions that made it."""

import json
import platform
import resource
import sys
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(__file__).parents[2] / "data" / "benchmarks"


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 2)


def machine() -> str:
    """The processor, and how many of its cores there are."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {psutil.cpu_count()} cores"


def save_result(name: str, results: Any, arguments: list[str] | None = None) -> None:
    """Writes data/benchmarks/NAME.json."""
    from rlnb.runs.checkpoint import versions

    script = f"tests/benchmarks/{Path(sys.argv[0]).name}"
    given = [Path(x).name if Path(x).is_absolute() else x for x in arguments or sys.argv[1:]]
    command = " ".join(["python", script, *given])
    about = {"command": command, "machine": machine(), "versions": versions(), "results": results}
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(about, indent=1) + "\n")
