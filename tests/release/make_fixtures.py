"""Makes tests/fixtures/release/COMMIT with the code of that release. From the repository's root:

    git worktree add ../released f576771
    cd tests && PYTHONPATH=../../released python -m release.make_fixtures [SCRIPT ...]

With no argument it makes every fixture of that release. It refuses to run on any other code.
"""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import rlnb

from . import saves

RELEASES = {"ec8a38cf92956bd1": "6076727", "d5bedca87c7552ee": "f576771"}


def require_release():
    """The commit of the rlnb that is imported."""
    paths = sorted(Path(rlnb.__file__).parent.rglob("*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    if (digest := hashlib.sha256(source.encode()).hexdigest()[:16]) not in RELEASES:
        sys.exit(f"{rlnb.__file__} is no release.\n\n{__doc__}")
    return RELEASES[digest]


def sample_observations(space, rows=16):
    space.seed(0)
    return jax.tree.map(lambda *x: np.stack(x), *(space.sample() for _ in range(rows)))


def make_save(release, name):
    with tempfile.TemporaryDirectory() as scratch:
        kept, later = Path(scratch, "kept"), Path(scratch, "later")
        saves.train_to_save(name, kept / "run")
        runs = saves.open_saved(name, kept / "run")
        obs = sample_observations(runs[0].env.observation_space)
        shutil.copytree(kept / "run", later)
        records = {
            "obs": obs if isinstance(obs, dict) else {"obs": obs},
            "saved": [saves.contents(run) for run in runs],
            "behaviour": [saves.behaviour(run, obs) for run in runs],
            "finished": [saves.contents(x) for x in saves.SCRIPTS[name](dir=later, until=None)],
        }
        for record, tree in records.items():
            np.savez(kept / record, **saves.named(tree))
        shutil.make_archive(str(saves.FIXTURES / release / name), "zip", kept)


def make_search(release):
    with tempfile.TemporaryDirectory() as scratch:
        found = saves.search(Path(scratch, "search"), trials=2)
        found.trials.to_csv(Path(scratch, "trials.csv"))
        shutil.make_archive(str(saves.FIXTURES / release / "search"), "zip", scratch)


if __name__ == "__main__":
    release = require_release()
    for name in sys.argv[1:] or [*saves.SAVED_BY[release], *["search"] * (release != "6076727")]:
        make_search(release) if name == "search" else make_save(release, name)
        print(f"Made {name}.", flush=True)
