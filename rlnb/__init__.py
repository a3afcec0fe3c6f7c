"""A Jupyter-first reinforcement-learning lab in JAX. A run = environment + learner + curriculum.

This file and __init__.pyi, which lists the public names, are written by hand; every other module is
exported from a notebook in nbs/api. Names load on first use, so that `import rlnb` is quick and
changes nothing.
"""

import random
from typing import Any

import lazy_loader

from .utils.versions import require_matching_flax

__version__ = "0.3.0"

require_matching_flax()

_load_name, _, _names = lazy_loader.attach_stub(__name__, __file__)
_load_module, _, _modules = lazy_loader.attach(f"{__name__}.envs", ["probes", "wrappers"])
__all__ = sorted([*_names, *_modules])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rlnb' has no attribute {name!r}")
    seeded = random.getstate()  # flax imports rich, which draws from Python's generator.
    try:
        return _load_module(name) if name in _modules else _load_name(name)
    finally:
        random.setstate(seeded)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
