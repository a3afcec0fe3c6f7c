"""The script that made a folder resumes it, whatever defaults and presets have become.

Nothing here trains, so nothing compiles an update.
"""

import dataclasses
import hashlib
import inspect
import json
import shutil

import numpy as np
import pytest
from release import saves
from test_saves import GONE, edit, newest

import rlnb
from rlnb.core.options import Options
from rlnb.runs import presets
from rlnb.runs.inspection import buffer_history_of
from rlnb.storage.migrations import added_options
from rlnb.storage.registry import built_ins
from rlnb.storage.serialization import flat_description
from rlnb.training.config import RunConfig

SMALL = {"num_envs": 2, "rollout_steps": 4, "hidden": (4,), "minibatches": 1}
COIN = rlnb.probes.Coin()


@pytest.fixture
def new_defaults(monkeypatch):
    """Changes defaults of a built-in class, as a later release may."""

    def change(cls, **values):
        for name, value in values.items():
            monkeypatch.setitem(cls.__init__.__kwdefaults__, name, value)
            monkeypatch.setattr(cls.__dataclass_fields__[name], "default", value)

    return change


@pytest.fixture
def new_presets(monkeypatch):
    """Changes what every preset file says."""
    read = presets.read_preset
    return lambda change: monkeypatch.setattr(presets, "read_preset", lambda x: change(read(x)))


def released(name, folder, release="f576771"):
    shutil.unpack_archive(saves.FIXTURES / release / f"{name}.zip", folder)
    return folder / "run"


def test_every_option_is_in_all_saves_or_has_a_value_for_older_ones():
    """options.json lists the options that each class had when it could first be saved."""
    first = json.loads((saves.FIXTURES.parent / "options.json").read_text())
    classes = built_ins() | {"Run": RunConfig}
    parts = {k for k, x in classes.items() if isinstance(x, type) and issubclass(x, Options)}
    unlisted = {x for x in parts - first.keys() if not inspect.isabstract(classes[x])}
    assert not unlisted, "Add each new class to tests/fixtures/options.json."
    for name, options in first.items():
        now = {x.name for x in dataclasses.fields(classes[name])} - {"parent", "name"}
        known = {*options.split(), *added_options(name)} - {"name"}
        assert now <= known, f"Add {now - known} of {name} to ADDED in storage/migrations."
        assert known <= now, f"Saves of {name} have {known - now}: add a step to CHAIN."


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("owl_ewc_visit_bonus", "6076727"),
        ("dqn_sweep", "6076727"),
        ("ppo_rnd_best", "f576771"),
        ("own_code", "f576771"),
    ],
)
def test_a_released_script_keeps_its_saved_values(name, release, new_defaults, tmp_path):
    folder = released(name, tmp_path, release)
    before = [x.settings | {"name": x.name, "env": None} for x in saves.open_saved(name, folder)]
    new_defaults(RunConfig, eval_episodes=9, eval_greedy=True, eval_at_start=True)
    new_defaults(rlnb.PPO, gamma=0.5, activation="relu", aux_coef=3.0, last_reward=True)
    new_defaults(rlnb.DQN, gamma=0.5, layer_norm=True)
    new_defaults(rlnb.RND, lr=0.5)
    new_defaults(rlnb.OWL, bandit=rlnb.Bandit(cap=3, head_epsilon=0.5))
    new_defaults(type(rlnb.make("Crossing")), view="full")
    resumed, opened = saves.SCRIPTS[name](dir=folder, until=0), saves.open_saved(name, folder)
    for runs in (resumed, opened):
        assert [x.settings | {"name": x.name, "env": None} for x in runs] == before
        assert runs[0].step == saves.SAVED_AT


def test_a_value_that_is_deleted_from_the_script_is_not_kept(new_defaults, tmp_path, capsys):
    rlnb.Run(COIN, rlnb.PPO(**SMALL, gamma=0.5), steps=8, workers=0, dir=tmp_path).save()
    with pytest.raises(rlnb.CheckpointError, match=r"learner\.gamma: saved 0\.5, given 0\.99"):
        rlnb.Run(COIN, rlnb.PPO(**SMALL), steps=8, dir=tmp_path)
    new_defaults(rlnb.PPO, epochs=9)
    assert rlnb.Run(COIN, rlnb.PPO(**SMALL, gamma=0.5), steps=8, dir=tmp_path).learner.epochs == 8
    assert "keeps its saved learner.epochs=8." in capsys.readouterr().out


def test_an_extended_sweep_resumes_and_a_new_seed_is_like_its_own_setting(tmp_path, capsys):
    def sweep(steps, seeds):
        parts = rlnb.make("Maze", size=3, walls=1, max_steps=8), rlnb.PPO(**SMALL), rlnb.PLR()
        grid = {"rollout_steps": [8, 32]}
        return rlnb.sweep(*parts, steps=steps, seeds=seeds, grid=grid, dir=tmp_path, until=0)

    def chosen(study):
        return [(x.curriculum.buffer_size, x.settings["eval_every"]) for x in study.runs]

    first, second = chosen(study := sweep(6400, 1))
    assert first != second and len([run.save() for run in study.extend(6400).runs]) == 2
    assert chosen(sweep(12800, 2)) == [first, first, second, second]
    said = capsys.readouterr().out
    assert all(f"curriculum.buffer_size={size}" in said for size, _ in (first, second))


def test_a_given_value_that_differs_is_refused_even_if_it_is_the_default(tmp_path):
    rlnb.Run(COIN, rlnb.PPO(**SMALL, gamma=0.5), steps=8, seed=3, dir=tmp_path).save()
    with pytest.raises(rlnb.CheckpointError) as refusal:
        rlnb.Run(COIN, rlnb.PPO(**SMALL, gamma=rlnb.PPO().gamma), steps=8, seed=0, dir=tmp_path)
    assert [x.split(":")[0] for x in str(refusal.value).splitlines()[1:-1]] == [
        "  learner.gamma",
        "  seed",
    ]


class Own(rlnb.PPO):
    clip_ratio: float = 0.3


def test_a_subclass_keeps_inherited_values_and_gets_the_old_value_of_a_new_option(
    new_defaults, tmp_path
):
    rlnb.Run(COIN, Own(**SMALL), steps=8, dir=tmp_path).save()
    edit(newest(tmp_path), "settings.learner.options.aux_coef", GONE)
    expected = Own(**SMALL).fitted(COIN.spaces)
    new_defaults(Own, gamma=0.5, aux_coef=3.0)
    assert rlnb.Run(COIN, Own(**SMALL), steps=8, dir=tmp_path).learner == expected
    assert rlnb.load(tmp_path, learner=Own(**SMALL)).learner == expected
    with pytest.raises(rlnb.CheckpointError, match=r"aux_coef: saved 1\.0, given 2\.0"):
        rlnb.Run(COIN, Own(**SMALL, aux_coef=2), steps=8, dir=tmp_path)


def test_a_shipped_preset_resumes_its_folder_and_no_other_presets(new_presets, tmp_path):
    old, new = released("ppo_preset", tmp_path), tmp_path / "new"
    before = [rlnb.load(old).settings, rlnb.preset("cartpole-ppo", dir=new, lr=0.1).settings]
    rlnb.preset("cartpole-ppo", dir=new, lr=0.1).save()
    learner = {"name": "PPO", "gamma": 0.5, "hidden": [3]}
    changed = {"steps": 99, "eval_episodes": 9, "learner": learner, "eval_every": 9}
    new_presets(lambda settings: settings | json.loads(json.dumps(changed)))
    assert saves.ppo_preset(dir=old, until=0)[0].settings == before[0]
    changed["curriculum"] = {"name": "PLR"}
    assert rlnb.preset("cartpole-ppo", dir=new, lr=0.1).settings == before[1]
    with pytest.raises(rlnb.CheckpointError, match=r"settings:\n  learner.gamma: .* 0\.5\nChoose"):
        rlnb.preset("cartpole-ppo", dir=new, lr=0.1, gamma=0.5)
    with pytest.raises(rlnb.CheckpointError, match="other settings"):
        rlnb.preset("maze-dr", dir=new)


@pytest.mark.parametrize("change", [("lr = 0.1", "lr = 0.2"), ("lr = 0.1", ""), ("64", "32")])
def test_a_preset_of_the_users_is_refused_after_an_edit(change, new_defaults, tmp_path):
    text = 'steps = 64\nenv = "CartPole"\n[learner]\nname = "A2C"\nhidden = [4]\nlr = 0.1\n'
    (path := tmp_path / "own.toml").write_text(text)
    rlnb.preset(path, dir=tmp_path / "run").save()
    new_defaults(rlnb.A2C, gamma=0.5)
    assert rlnb.preset(path, dir=tmp_path / "run").learner.gamma > 0.5
    path.write_text(text.replace(*change))
    with pytest.raises(rlnb.CheckpointError, match=r"lr: saved|steps: saved"):
        rlnb.preset(path, dir=tmp_path / "run")


def test_runs_that_are_added_to_a_sweep_get_its_saved_values(new_defaults, tmp_path):
    def sweep(rates, seeds):
        grid = {"learner": [rlnb.PPO(**SMALL, lr=x) for x in rates]}
        return rlnb.sweep(COIN, rlnb.PPO(), steps=8, seeds=seeds, grid=grid, dir=tmp_path, until=0)

    rate, gamma = rlnb.PPO().lr, rlnb.PPO().gamma
    sweep([rate, 0.1], [1])
    new_defaults(rlnb.PPO, lr=0.1, gamma=0.5)
    found = [(x.learner.lr, x.seed, x.learner.gamma) for x in sweep([rate, 0.1, 0.2], 2).runs]
    assert found == [(lr, seed, gamma) for lr in (rate, 0.1, 0.2) for seed in (0, 1)]


def test_a_run_whose_mask_is_now_refused_goes_on_as_the_error_advises(tmp_path):
    """That error says to pass mask_actions=False, which is how the run was trained."""
    rlnb.Run(COIN, rlnb.PPO(**SMALL), steps=8, dir=tmp_path).extend(8).save()
    assert rlnb.Run(COIN, rlnb.PPO(**SMALL, mask_actions=False), steps=8, dir=tmp_path).steps == 16
    assert rlnb.load(tmp_path, mask_actions=False).steps == 16


@pytest.mark.parametrize("release", saves.SAVED_BY)
def test_a_released_run_keeps_the_name_that_its_release_gave_it(release, tmp_path):
    """Both hashed the folder and the settings, the second without the options that it added."""
    run = rlnb.load(folder := released("a2c_plr", tmp_path, release))
    with np.load(released("a2c_plr", tmp_path / "first", "6076727").with_name("saved.npz")) as x:
        names = [name.split("/")[-1] for name in x if name.startswith("0/settings/")]
    saved = json.loads(max(folder.glob("saves/*/run.json")).read_text())["settings"]
    settings = {name: x for name, x in flat_description(saved).items() if name in names}
    name = f"run-{hashlib.sha256(repr((settings, folder)).encode()).hexdigest()[:6]}"
    assert run.name == name
    assert rlnb.load(run.extend(32).save()).name == name


def test_the_buffer_history_outlives_an_edit_of_the_users_code(tmp_path):
    def loss(scale):
        return lambda *arguments, **options: (scale, rlnb.ppo_loss(*arguments, **options))[1]

    history = buffer_history_of(rlnb.load(saves.FIXTURES.parent / "format-3" / "run")._trainer)
    step, snapshot = next(iter(history.items()))
    learner = rlnb.PPO(**SMALL, loss=loss(1), encoder="mlp")
    run = rlnb.Run(snapshot.levels.env, learner, rlnb.SFL(), steps=8, dir=tmp_path)
    run._trainer.buffer_history.write(run.save(), {0: snapshot})
    with pytest.warns(UserWarning, match="code has changed"):
        opened = rlnb.load(tmp_path, loss=loss(2))
    assert opened.name == run.name
    assert opened._trainer.buffer_history.up_to(step, tmp_path)[0].table.equals(snapshot.table)
