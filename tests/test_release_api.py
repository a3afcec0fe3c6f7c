"""A program written against the release, commit 6076727, still finds its names and can call them.

fixtures/release/api.json describes the release, and release/make_fixtures.py made it.
"""

import hashlib
import inspect
import itertools
import json
import re
import warnings
from importlib import import_module

import pytest
from release import api
from release.saves import FIXTURES

import rlnb
from rlnb.runs.presets import from_preset, read_preset
from rlnb.storage.fingerprints import fingerprint
from rlnb.storage.serialization import digested_settings
from rlnb.training.config import RunConfig
from rlnb.utils.files import locate

RELEASED = json.loads((FIXTURES / "api.json").read_text(encoding="utf-8"))

# Plumbing that has ceased to exist, as "rlnb.runs.module" or "rlnb.runs.module:name".
# What has moved or has a new name does not belong here: it stays importable, with a warning.
REMOVED = {"rlnb.experience.host_episodes", "rlnb.runs.exploring", "rlnb.runs.scores:series_of"}
REMOVED |= {"rlnb.views.live:curves_svg"}
PLUMBING = (
    r"rlnb\.((runs|views)\.\w+|experience\.host_\w+|envs\.simulators"
    r"|core\.(compiling|pacing|packing|shuffling))(:\w+)?"
)


@pytest.fixture(autouse=True)
def old_paths_may_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def released_members(path):
    own = dict(RELEASED["objects"][path])
    return (released_members(own.pop("(base)")) if "(base)" in own else {}) | own


def test_public_objects_keep_their_members_and_signatures():
    broken = []
    for path, own in RELEASED["objects"].items():
        thing = api.find(path)
        if "(base)" in own and not issubclass(thing, api.find(own["(base)"])):
            broken.append(f"{path} is no longer a {own['(base)']}")
        present = api.members(thing)
        for name, signature in released_members(path).items():
            if name not in present:
                broken.append(f"{path}.{name} is gone")
            elif (signature is None) != (present[name] is None):
                broken.append(f"{path}.{name} has changed between attribute and method")
            elif signature is not None:
                broken += [
                    f"{path}.{name}: {x}" for x in api.broken_calls(signature, present[name])
                ]
    assert not broken, "\n".join(broken)


def test_subclasses_need_no_method_that_the_release_did_not_ask_for():
    for name, required in {
        "Env": {"sample_level", "reset", "step"},
        "Learner": {"init", "act", "update"},
        "Curriculum": {"plan"},
        "Tracker": set(),
    }.items():
        assert set(getattr(getattr(rlnb, name), "__abstractmethods__", ())) <= required, name


def test_a_star_import_brings_every_name():
    names = {x.removeprefix("rlnb:") for x in RELEASED["objects"] if x.startswith("rlnb:")}
    assert names <= set(rlnb.__all__)
    for short in ("probes", "wrappers"):
        module = f"rlnb.envs.{short}"
        for name in RELEASED["modules"][module]:
            assert getattr(getattr(rlnb, short), name) is api.find(f"{module}:{name}")


def test_every_module_path_imports_with_its_names():
    gone = []
    for path, names in RELEASED["modules"].items():
        if path not in REMOVED:
            module = import_module(path)
            gone += [f"{path}:{name}" for name in names if not hasattr(module, name)]
    assert sorted(set(gone) - REMOVED) == []


def test_only_plumbing_is_removed():
    assert [x for x in REMOVED if not re.fullmatch(PLUMBING, x)] == []
    public = {x for path in RELEASED["objects"] for x in (path, path.partition(":")[0])}
    assert not REMOVED & public


def test_the_command_keeps_its_subcommands_and_flags():
    assert set(RELEASED["rlnb"]["flags"]) <= set(api.usage()["flags"])
    for command, released in RELEASED["commands"].items():
        present = api.usage(command)
        assert set(released["flags"]) <= set(present["flags"]), command
        assert present["required"] == released["required"], command


def test_presets_keep_their_names():
    assert set(RELEASED["rlnb"]["presets"]) <= set(rlnb.presets().index)


def test_the_signature_check_agrees_with_how_python_binds_calls():
    texts = """a, b=1 | a, b=1, c=2 | a, b=1, *, c=2 | a, c=2, b=1 | a, *, b=1 | a, b=2 | a, b
        | a | a=0, b=1 | c, b=1 | a, /, b=1 | a, b=1, *, c | a, b=1, **rest | a, b=1, *rest
        | a, *rest"""
    functions = [eval(f"lambda {text.strip()}: locals()") for text in texts.split("|")]
    calls = [
        (range(10, 10 + count), dict.fromkeys(keywords, 20))
        for count in range(4)
        for size in range(4)
        for keywords in itertools.combinations("abcz", size)
    ]

    def outcome(function, arguments, keywords):
        try:
            return function(*arguments, **keywords)
        except TypeError:
            return None

    for old, new in itertools.product(functions, repeat=2):
        pairs = [(outcome(old, *call), outcome(new, *call)) for call in calls]
        keeps = all(b and a.items() <= b.items() for a, b in pairs if a is not None)
        found = api.broken_calls(api.parameters(old), api.parameters(new))
        assert keeps == (not found), (inspect.signature(old), inspect.signature(new), found)


def test_a_star_import_from_a_module_that_became_a_package_brings_its_names():
    for path in ("rlnb.learners.off_policy", "rlnb.envs.road", "rlnb.envs.kinetix"):
        exec(f"from {path} import *", found := {})
        assert set(RELEASED["modules"][path]) <= found.keys()


def test_a_users_code_that_reads_a_built_in_part_keeps_its_digest():
    """Otherwise its script would be refused the folder that it made. The digests are 6076727's."""
    released = {
        "PPO": "d09134b8c7ed0407",
        "DQN": "6dcba9f81dfff7b4",
        "SAC": "3709dd13183f3dd9",
        "OWL": "0cd162bb75a5c718",
        "DenoisedMDP": "689a25b595f89801",
        "SFL": "1834fdbf511a67cd",
        "ACCEL": "bb2c4a68bacec916",
    }
    assert {x: fingerprint(getattr(rlnb, x)()).partition(":")[2] for x in released} == released
    assert fingerprint(rlnb.DQN(weight_decay=0.1)) != fingerprint(rlnb.DQN())


def test_a_resumed_run_keeps_the_name_by_which_its_trackers_know_it():
    """The names are 6076727's."""
    released = {"cartpole-ppo": "9dc0ad", "maze-plr": "b201e5", "swapped-owl": "666f46"}
    released |= {"fourbands-dreamer": "c78c64", "maze-sfl": "ff05d6"}
    for name, digest in released.items():
        given = from_preset(dict, name, read_preset(locate(name, "presets")).get("earlier", {}))
        config = RunConfig(
            **given | {"curriculum": given["curriculum"] or rlnb.Uniform(), "bonus": None}
        )
        text = f"({digested_settings(config)!r}, PosixPath('/nowhere/a'))"
        assert hashlib.sha256(text.encode()).hexdigest()[:6] == digest, name


def test_a_subclass_that_uses_the_name_of_a_later_option_trains_as_it_did():
    """The losses are 6076727's."""

    class Own(rlnb.PPO):
        weight: float = 2.0
        target_kl: float = 1e-9

        def aux_loss(self, kl):
            return self.weight * (kl - self.target_kl) ** 2

        def minibatch_loss(self, state, rollout, target):
            loss, metrics = super().minibatch_loss(state, rollout, target)
            return loss + self.aux_loss(metrics["kl"]), metrics

    with pytest.warns(UserWarning, match="Own defines and reads target_kl"):
        learner = Own(hidden=(4,), num_envs=4, rollout_steps=8)
    run = rlnb.Run(rlnb.probes.RandomGoal(), learner, steps=64).train(progress=False)
    assert run.metrics.loss.tolist() == pytest.approx([0.420137, 0.503302], abs=1e-5)
