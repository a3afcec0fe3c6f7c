import os
from pathlib import Path

# Tests start many processes that compile the same programs, so they share JAX's cache on disk.
CACHE = Path(__file__).parents[1] / ".pytest_cache" / "jax"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# XLA logs a long and harmless line about CPU features for each program that it reads from there.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
