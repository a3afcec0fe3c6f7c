"""A copy or a pickle of a run, a sweep, a policy or an environment behaves as the original."""

import copy
import pickle

import gymnasium
import jax
import numpy as np
import pytest
from helpers import assert_same_run, tiny

import rlnb
from rlnb.core.options import Static
from rlnb.envs.adapters import host
from rlnb.envs.adapters.host import HostEnv
from rlnb.envs.catalog import offered
from rlnb.envs.suites import base
from rlnb.storage.directory import Folder


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def short_cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=3)


def episode_length(env):
    """Of an episode of pushing left."""
    instance = env.factory()()
    instance.reset(seed=0)
    return next(n for n in range(1, 99) if any(instance.step(0)[2:4]))


@pytest.fixture
def arrive(monkeypatch):
    """Unpickles as a process would that has made no environment yet."""

    def loads(data):
        for module, table in [(host, "_facts"), (host, "_modules"), (base, "_kept")]:
            monkeypatch.setattr(module, table, {}, raising=False)
        return pickle.loads(data)

    return loads


COPIES = pytest.mark.parametrize("copied", [copy.deepcopy, pickled])
ADAPTED = {
    "an id": lambda: rlnb.make("gymnasium:CartPole-v1"),
    "a list as an argument": lambda: rlnb.make("gymnasium:FrozenLake-v1", desc=["SF", "FG"]),
    "a function": lambda: HostEnv(short_cartpole),
    "gymnax": lambda: rlnb.make("gymnax:CartPole-v1", max_steps_in_episode=3),
    "a wrapper": lambda: rlnb.wrappers.TimeLimit(rlnb.make("gymnax:Pendulum-v1"), 2),
}


@pytest.mark.parametrize("name", [*ADAPTED, *offered("ENVIRONMENTS")])
def test_every_environment_arrives_with_its_options_and_spaces(name, arrive):
    env = ADAPTED[name]() if name in ADAPTED else rlnb.make(name)
    facts = repr(env), env.spaces, env.has("render")
    for copied in (copy.deepcopy, lambda env: arrive(pickle.dumps(env))):
        other = copied(env)
        assert (repr(other), other.spaces, other.has("render")) == facts


def test_an_id_arrives_with_its_latest_registration_and_leaves_the_registry_alone(arrive):
    sent = []
    for limit in (2, 4):
        gymnasium.register("Own-v0", lambda: short_cartpole().unwrapped, max_episode_steps=limit)
        sent.append(pickle.dumps(rlnb.make("gymnasium:Own-v0")))
        del gymnasium.registry["Own-v0"]
    assert episode_length(arrive(sent[0])) == 2
    assert episode_length(pickled(pickle.loads(sent[1]))) == 4  # As in a worker that is used again.
    with pytest.raises(ValueError, match="Own"):
        rlnb.make("gymnasium:Own-v0")


def test_a_pickle_imports_the_prefix_and_a_save_only_notes_it(arrive, monkeypatch, tmp_path):
    imported = []
    monkeypatch.setattr(host, "import_module", imported.append)
    monkeypatch.setattr(host, "_modules", {}, raising=False)
    run = tiny("goal", env="gymnasium:my_lab.envs:CartPole-v1")
    about = Folder(run.save(tmp_path)).read().about
    assert about.pop("imports") == ["my_lab.envs"] and "my_lab" not in repr(about)
    imported.clear()
    rlnb.load(tmp_path)
    assert imported == []
    arrive(pickle.dumps(run.env))
    assert imported == ["my_lab.envs"]


@COPIES
def test_a_copy_of_a_static_value_is_known_by_its_own_identity(copied):
    other = copied(static := Static([1]))
    assert other == Static(other.value) and other != static


@COPIES
@pytest.mark.parametrize("until", [0, 128])
@pytest.mark.parametrize("with_dir", [False, True])
def test_a_copy_of_a_run_trains_to_the_same_bits(copied, until, with_dir, tmp_path):
    whole = tiny("goal").train(256, progress=False)
    run = tiny("goal", dir=tmp_path / "run" if with_dir else None).train(until, progress=False)
    other = copied(run).train(256, progress=False)
    assert (run.step, other.name, other.dir) == (until, run.name, run.dir)
    assert_same_run(other, whole, tmp_path)
    assert not with_dir or rlnb.load(run.dir).step == 256
    assert jax.tree.all(jax.tree.map(np.array_equal, copied(other.policy), whole.policy))


@COPIES
def test_a_callback_can_copy_a_run_whose_tracker_is_open(copied, tmp_path):
    kept = []

    def keep(run, row):
        callbacks, run.callbacks = run.callbacks, []
        kept.append(copied(run))
        run.callbacks = callbacks

    options = {"dir": tmp_path / "run", "trackers": "tensorboard", "log_every": 64}
    run = tiny("goal", callbacks=keep, **options).train(128, progress=False)
    assert [x.step for x in kept] == [64, 128]
    assert_same_run(kept[0].train(192, progress=False), run.train(192, progress=False), tmp_path)


@pytest.mark.integration
@COPIES
def test_a_copy_on_gymnasium_goes_on_as_a_save_does_and_spares_the_original(copied, tmp_path):
    def started():
        return tiny("goal", env="gymnasium:CartPole-v1").train(64, progress=False)

    run, undisturbed = started(), started()
    others = copied(run), rlnb.load(run.save(tmp_path / "saved"))
    assert_same_run(*(x.train(192, progress=False) for x in others), tmp_path / "copy")
    assert_same_run(*(x.train(192, progress=False) for x in (run, undisturbed)), tmp_path)


@COPIES
def test_a_copy_of_a_sweep_goes_on(copied, tmp_path):
    run = tiny("goal")
    options = {"steps": 256, "seeds": 2, "together": 1, "progress": False}
    study = rlnb.sweep(run.env, run.learner, dir=tmp_path / "sweep", until=128, **options)
    other = copied(study).train(progress=False)
    assert (study.step, other.step) == (256, 512)
    assert_same_run(other.runs[1], rlnb.sweep(run.env, run.learner, **options).runs[1], tmp_path)
