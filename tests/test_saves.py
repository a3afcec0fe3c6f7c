"""Saves that someone has edited, and values that are hard to store."""

import collections
import copy
import datetime
import enum
import hashlib
import json
import random
import shutil
import sys
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from helpers import ROOT, assert_same_run, tiny
from PIL import Image

import rlnb
from rlnb.compiling.redefinition import current_code
from rlnb.envs.adapters import dmc
from rlnb.runs.inspection import buffer_history_of
from rlnb.runs.pretrained import open_agent
from rlnb.training.state import pack

FIXTURES = ROOT / "tests" / "fixtures"
GONE = object()
SMALL = rlnb.PPO(num_envs=2, rollout_steps=4, hidden=(4,), epochs=1, minibatches=1)


def newest(folder):
    return max(Path(folder).glob("saves/*"))


def rewrite(save, name, data):
    """Replaces a file of a save, with fresh checksums."""
    (save / name).write_bytes(data)
    names = ("run.json", "state.safetensors", "metrics.csv")
    lines = [f"{hashlib.sha256((save / x).read_bytes()).hexdigest()}  {x}\n" for x in names]
    (save / "SHA256SUMS").write_text("".join(lines))


def changed(about, path, value):
    about = node = copy.deepcopy(about)
    for key in path[:-1]:
        node = node[key]
    if value is GONE:
        del node[path[-1]]
    else:
        node[path[-1]] = value
    return about


def edit(save, path, value):
    about = json.loads((save / "run.json").read_bytes())
    rewrite(save, "run.json", json.dumps(changed(about, path.split("."), value)).encode())


def part(name, **options):
    return {"class": name, "options": options}


_listeners = []
sys.addaudithook(lambda event, arguments: _listeners and _listeners[-1](event, arguments))


@contextmanager
def touched():
    """The files and folders that Python opens within the block, and the modules that it imports."""
    seen = []

    def listen(event, arguments):
        if event in ("open", "os.listdir", "os.scandir", "import"):
            seen.append((event, str(arguments[0])))

    _listeners.append(listen)
    try:
        yield seen
    finally:
        _listeners.pop()


class Shop(gymnasium.Env):
    """Keeps its arguments, and reads the file that `source` names."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prices=None, source=None):
        self.prices = prices if source is None else Path(source).read_text()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {}


@pytest.fixture(scope="module", autouse=True)
def shop():
    gymnasium.register("SavedShop-v0", Shop)
    yield
    del gymnasium.registry["SavedShop-v0"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run with saves at steps 256 and 320, a snapshot, named levels and an open row."""
    levels = rlnb.probes.RandomGoal().sample_levels(2)
    folder = tmp_path_factory.mktemp("trained")
    run = tiny("goal", dir=folder, snapshot_every=256, eval_levels=levels)
    return run.train(256, progress=False).train(320, progress=False)


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.dir, tmp_path / "run")


@pytest.fixture
def alone(folder):
    """The same with nothing to fall back on."""
    shutil.rmtree(min(folder.glob("saves/*")))
    shutil.rmtree(folder / "snapshots")
    return folder


@pytest.fixture
def bait(tmp_path, monkeypatch):
    """A module, files of levels and a folder of frames that no save may lead to."""
    (home := tmp_path / "elsewhere").mkdir()
    (home / "bait_module.py").write_text("")
    for name in ("bait.txt", "bait"):
        (home / name).write_text(">.G\n")
    (home / "bait_frames").mkdir()
    Image.new("L", (8, 8), 99).save(home / "bait_frames" / "0.png")
    monkeypatch.syspath_prepend(home)
    monkeypatch.chdir(home)
    yield home
    sys.modules.pop("bait_module", None)


MODULE = "gymnasium:bait_module:CartPole-v1"
READER = part("envs.HostEnv", source="SavedShop-v0", arguments=[["source", "bait.txt"]])
FRAMES = part("envs.DMC", source="cheetah-run", background="bait_frames")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("eval_env", MODULE),
        ("eval_env", "dmc:cheetah-run"),
        ("eval_env", READER),
        ("eval_env", {"function": "envs.kinetix"}),
        ("eval_levels", "bait.txt"),
        ("eval_levels", "kinetix:s"),
        ("env", part("envs.HostEnv", source="bait_module:CartPole-v1")),
        ("env", part("envs.HostEnv", source={"function": "envs.kinetix"})),
        ("env", READER),
        ("env", part("envs.HostEnv", source="SavedShop-v0", arguments=[["source", "bait"]])),
        ("env", part("envs.TimeLimit", env=READER, max_steps=5)),
        ("env", FRAMES),
        ("curriculum", part("curricula.Uniform", levels="bait.txt")),
        ("curriculum", part("curricula.PLR", levels="bait.txt")),
        ("curriculum", part("curricula.Tasks", levels="bait.txt")),
        ("curriculum", part("curricula.SFL", extra_levels="bait.txt")),
        ("curriculum", part("curricula.Stages", stages=["bait.txt", "bait.txt"])),
        ("curriculum", part("curricula.Stages", stages=[FRAMES, FRAMES])),
        ("curriculum", part("curricula.Stages", stages=[{"dict": {"background": "bait"}}] * 2)),
        ("learner.options.loss", {"function": "envs.load_levels"}),
    ],
)
def test_a_save_that_names_a_module_or_a_path_is_refused_with_nothing_read(
    field, value, alone, bait
):
    edit(newest(alone), f"settings.{field}", value)
    with touched() as seen, pytest.raises(rlnb.CheckpointError, match="opening never follows"):
        rlnb.load(alone)
    assert not [x for x in seen if "bait" in x[1]] and "bait_module" not in sys.modules


def test_the_environment_of_saved_levels_is_no_way_to_a_file(trained, alone, bait):
    edit(newest(alone), "settings.eval_levels.env", READER)
    with touched() as seen:
        assert rlnb.load(alone).settings == trained.settings
    assert not [x for x in seen if "bait" in x[1]]


def test_a_run_with_a_background_folder_opens_with_env_and_resumes(tmp_path, bait, monkeypatch):
    class Camera(Shop):
        observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)

        def reset(self, *, seed=None, options=None):
            return np.zeros((8, 8, 3), np.uint8), {}

    monkeypatch.setattr(dmc, "ControlTask", Camera)

    def env(background="bait_frames"):
        return rlnb.make("dmc:cheetah-run", size=8, background=background)

    def run(name, env):
        return rlnb.Run(env, SMALL.replace(encoder="mlp"), steps=16, dir=tmp_path / name)

    monkeypatch.setattr(Camera, "__init__", lambda *arguments: None)
    first = run("own", env()).extend(8)
    with pytest.raises(rlnb.CheckpointError, match=r"load\(dir, env=\.\.\.\)"):
        rlnb.load(first.save())
    assert rlnb.load(first.dir, env=env()).steps == run("own", env()).steps == 24
    assert rlnb.load(run("generated", env("video")).save()).env.background == "video"


HUGE = {"dtype": "<f4", "shape": [2**40], "block": 2**21, "digests": [None]}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("clock", GONE),
        ("clock.step", -64),
        ("clock.step", "320"),
        ("clock.updates", 5.5),
        ("clock.budget", 0),
        ("clock.seconds", float("nan")),
        ("clock.last_eval", 10**6),
        ("settings", []),
        ("settings.learner", 3),
        ("settings.learner.options", None),
        ("open_row.sums.loss", [1.0]),
        ("open_row.values.step", -1),
        ("episode_columns", None),
        ("versions", GONE),
        ("format", 0),
        ("blocks", []),
        ("blocks", {"world/shared": HUGE}),
        ("blocks", {"world/shared": HUGE | {"block": 2**42}}),
    ],
)
def test_a_save_with_an_impossible_field_gives_way_to_the_one_before(field, value, folder):
    edit(newest(folder), field, value)
    with pytest.warns(UserWarning, match="is damaged"):
        run = rlnb.load(folder)
    assert run.step == 256
    good = min(folder.glob("saves/*"))
    with pytest.warns(UserWarning, match="is damaged"):
        assert tiny("goal", dir=folder, snapshot_every=256, eval_levels=levels_of(run)).step == 256
    run.extend(64).save()
    assert good.exists()


def levels_of(run):
    return run._trainer.config.eval_levels


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("settings.learner.options.num_envs", 2**40),
        ("settings.learner.options.hidden", [2**40]),
        ("settings.learner.options.lr", "fast"),
        ("settings.seed", -1),
        ("clock.updates", 6),
        ("episode_columns", ["step", "other"]),
    ],
)
def test_a_save_whose_fields_do_not_fit_together_is_a_checkpoint_error(field, value, alone):
    edit(newest(alone), field, value)
    with pytest.raises(rlnb.CheckpointError):
        rlnb.load(alone)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("run.json", b"[" * 100_000),
        ("run.json", b'{"format": 3}'),
        ("state.safetensors", b"\xff" * 64),
        ("metrics.csv", b""),
        ("metrics.csv", b"step,loss\n-64,1\n"),
        ("metrics.csv", b"step,loss\n640,1\n"),
        ("metrics.csv", b"step,loss\n64\n"),
        ("metrics.csv", b"loss\nx\n"),
    ],
    ids=lambda x: x[:20],
)
def test_a_file_of_nonsense_with_fresh_checksums_is_a_checkpoint_error(name, data, alone):
    rewrite(newest(alone), name, data)
    with pytest.raises(rlnb.CheckpointError):
        rlnb.load(alone)


def test_a_snapshot_is_checked_as_a_save_is(folder):
    snapshot = folder / "snapshots" / "step-256"
    shutil.copytree(snapshot, folder / "snapshots" / "step-128")
    with pytest.raises(rlnb.CheckpointError, match="holds step 256"):
        rlnb.load(folder, step=128)
    edit(snapshot, "clock", GONE)
    with pytest.raises(rlnb.CheckpointError, match="clock"):
        rlnb.load(folder, step=256)


def test_a_cut_or_spoilt_zip_is_a_checkpoint_error(alone, tmp_path):
    path = Path(shutil.make_archive(tmp_path / "agent", "zip", alone))
    assert open_agent(path).step == 320
    with zipfile.ZipFile(path) as archive:
        at = max(archive.infolist(), key=lambda x: x.compress_size).header_offset + 200
    whole = path.read_bytes()
    for spoilt in (b"", whole[: len(whole) // 2], whole[:at] + bytes(50) + whole[at + 50 :]):
        path.write_bytes(spoilt)
        with pytest.raises(rlnb.CheckpointError, match="cannot be unpacked"):
            open_agent(path)


@pytest.fixture
def sfl(tmp_path):
    return rlnb.load(shutil.copytree(FIXTURES / "format-3" / "run", tmp_path / "sfl"))


def test_a_buffer_history_of_nonsense_is_left_out_with_a_warning(sfl):
    path = sfl.dir / "album.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        notes, arrays = file.metadata(), safetensors.numpy.load_file(path)
    pages = json.loads(notes["pages"])
    step = next(iter(pages))
    assert list(buffer_history_of(sfl._trainer)) == list(map(int, pages)) != [sfl.step]
    tables = ({"score": ["high"]}, {"score": [0.5] * 99})
    for wrong in ([], *(changed(pages, (step, "table"), table) for table in tables)):
        path.write_bytes(safetensors.numpy.save(arrays, notes | {"pages": json.dumps(wrong)}))
        with pytest.warns(UserWarning, match="is damaged"):
            assert list(buffer_history_of(sfl._trainer)) == [sfl.step]


NAMES = ["a\rb", "\r", "a\r\nb", "lone \udc80", 'a "b",\n\x00\ue000']


def test_a_name_with_a_carriage_return_or_a_lone_surrogate_round_trips(tmp_path):
    env = rlnb.probes.RandomGoal()
    levels = rlnb.LevelSet(env, env.sample_levels(len(NAMES)).arrays, NAMES)
    options = {"eval_levels": levels, "eval_random_levels": 0, "eval_episodes": 1}
    run = tiny("goal", dir=tmp_path, callbacks=lambda *_: dict.fromkeys(NAMES, 0.5), **options)
    opened = rlnb.load(run.train(progress=False).dir)
    assert opened.metrics.equals(run.metrics) and levels_of(opened).names == tuple(NAMES)
    assert {*NAMES, *(f"eval/level/{x}/episode_return" for x in NAMES)} <= set(opened.metrics)


def test_a_buffer_history_keeps_such_names(sfl):
    step, page = next(iter(buffer_history_of(sfl._trainer).items()))
    levels = rlnb.LevelSet(sfl.env, page.levels[[0] * len(NAMES)].arrays, NAMES)
    table = pd.DataFrame(np.eye(len(NAMES)), columns=NAMES)
    sfl._trainer.buffer_history.write(sfl.dir, {step: type(page)(levels, table, tuple(NAMES))})
    again = buffer_history_of(sfl._trainer)[step]
    assert again.levels.names == tuple(NAMES) and again.table.equals(table)


def test_an_older_save_with_an_unquoted_carriage_return_opens(trained, alone):
    old = (newest(alone) / "metrics.csv").read_bytes().replace(b",entropy,", b",a\rb,")
    rewrite(newest(alone), "metrics.csv", old)
    edit(newest(alone), "format", 4)
    assert rlnb.load(alone).metrics["a\rb"][0] == trained.metrics["entropy"][0]


def shop_run(folder, prices):
    return rlnb.Run(rlnb.make("gymnasium:SavedShop-v0", prices=prices), SMALL, steps=16, dir=folder)


def prices_of(run):
    return run.env.factory()().unwrapped.prices


def test_lists_arrays_and_scalars_reach_the_environment_as_they_were_given(tmp_path):
    prices = {
        "nested": [1, (2.5, ["a", None]), {"list": []}],
        "scalars": (np.float32(0.1), np.int8(3), np.bool_(True), np.datetime64("2020-01-02")),
        "arrays": [np.eye(2, dtype=np.float16), np.array(["S", "G"]), jnp.arange(2)],
        "objects": np.array([1, "a", None], object),
        "dates": np.array(["2020-01-02"], "datetime64[D]"),
    }
    assert repr(prices_of(rlnb.load(shop_run(tmp_path, prices).save()))) == repr(prices)


Side = enum.IntEnum("Side", ["BUY", "SELL"])
Colour = enum.Enum("Colour", ["RED", "BLUE"])
Pair = collections.namedtuple("Pair", "low high")
DAYS = pd.date_range("2020-01-01", periods=2)
TABLE = pd.DataFrame({"open": [1.0, 2.0], "close": [2.0, np.nan]}, DAYS)


@pytest.mark.parametrize(
    ("prices", "other"),
    [
        (TABLE, TABLE.rename(columns={"open": "high"})),
        (TABLE.reset_index(), TABLE.shift(freq="D").reset_index()),
        (TABLE["open"], TABLE["open"].shift(freq="D")),
        ({"tables": [TABLE]}, {"tables": [TABLE + 1]}),
        (np.array([Pair(1, 2), None], object), np.array([Pair(1, 3), None], object)),
        (np.zeros((0, 3)), np.zeros((1, 3))),
        (np.ma.masked_equal([1, 2], 1), np.ma.masked_equal([1, 2], 2)),
        (Side.BUY, Side.SELL),
        (Colour.RED, Colour.BLUE),
        (Pair(1, 2), Pair(1, 3)),
        (collections.OrderedDict(a=1), collections.OrderedDict(a=2)),
        (Path("prices"), Path("costs")),
        (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
        (1j, 2j),
        (np.float32, np.float64),
    ],
    ids=lambda x: type(x).__name__,
)
def test_load_asks_for_an_environment_whose_argument_json_cannot_hold(prices, other, tmp_path):
    run = shop_run(tmp_path, prices).extend(8)
    with pytest.raises(rlnb.CheckpointError, match=r"load\(dir, env=\.\.\.\)"):
        rlnb.load(run.save())
    assert type(prices_of(rlnb.load(tmp_path, env=run.env))) is type(prices)
    assert shop_run(tmp_path, copy.deepcopy(prices)).steps == 24
    with pytest.raises(rlnb.CheckpointError, match="other settings"):
        shop_run(tmp_path, other)


def test_an_older_save_of_a_table_warns_and_its_script_resumes_it(tmp_path):
    run = shop_run(tmp_path, TABLE).extend(8)
    edit(newest(run.save()), "settings.env.types", GONE)
    with pytest.warns(UserWarning, match="pass env="):
        rlnb.load(tmp_path)
    assert prices_of(rlnb.load(tmp_path, env=run.env)).equals(TABLE)
    assert shop_run(tmp_path, TABLE).steps == 24


@contextmanager
def configured(name, value):
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def test_a_pretrained_agent_lags_behind_itself_and_not_behind_zeros():
    state = rlnb.pretrained("maze-sfl")._trainer.run_state.train_state
    for older in state.behind, state.lagged:
        assert jax.tree.all(jax.tree.map(np.array_equal, older, state.agent))


@pytest.mark.integration
def test_a_pretrained_agent_opens_with_jax_enable_x64():
    with configured("jax_enable_x64", True):
        agent = rlnb.pretrained("maze-sfl")
        wide = jax.device_get(jax.tree.leaves(agent.policy.params))
        assert agent.evaluate(episodes=8).success.mean() > 0.5
    narrow = jax.tree.leaves(rlnb.pretrained("maze-sfl").policy.params)
    assert all(np.array_equal(a, b) for a, b in zip(narrow, wide, strict=True))


@pytest.mark.integration
def test_a_world_model_opens_with_jax_enable_x64():
    expected = json.loads((FIXTURES / "format-2" / "expected.json").read_text())
    with configured("jax_enable_x64", True):
        policy = rlnb.load(FIXTURES / "format-2" / "run").policy
        values = policy.value(policy.state.replay.steps.obs[0, :4, 0])
        assert np.allclose(values, expected["values"], rtol=1e-3)


def test_a_save_opens_and_trains_on_whether_or_not_x64_made_it(trained, folder):
    with configured("jax_enable_x64", True):
        wide = rlnb.load(folder).train(384, progress=False)
        weights = jax.device_get(jax.tree.leaves(wide.policy.params))
        levels = wide.env.sample_levels(2)
        tiny("goal", dir=folder / "wide", eval_levels=levels).save()
    narrow = rlnb.load(folder)
    assert all(map(np.allclose, weights, jax.tree.leaves(narrow.policy.params)))
    assert narrow.train(448, progress=False).step == 448
    assert np.array_equal(levels_of(rlnb.load(folder / "wide")).arrays, levels.arrays)


@pytest.mark.integration
def test_rbg_keys_change_nothing_on_gymnasium_or_in_a_sweep(tmp_path):
    def trained_in(name):
        host = shop_run(tmp_path / name, None).train(progress=False)
        learner = tiny("goal").learner
        study = rlnb.sweep(rlnb.probes.RandomGoal(), learner, steps=64, seeds=2, progress=False)
        first = rlnb.to_gymnasium("CartPole").reset(seed=0)[0]
        return rlnb.load(host.dir), study.runs[1], first

    with configured("jax_default_prng_impl", "rbg"):
        other = trained_in("rbg")
    usual = trained_in("threefry")
    assert_same_run(usual[0], other[0], tmp_path / "host")
    assert_same_run(usual[1], other[1], tmp_path / "sweep")
    assert np.array_equal(usual[2], other[2])


@pytest.mark.integration
def test_rbg_keys_change_nothing_on_gymnax():
    pytest.importorskip("gymnax")
    env = rlnb.make("gymnax:CartPole-v1")
    level = env.sample_levels(1).level(0)
    usual = env.reset(jax.random.key(0), level)[1]
    with configured("jax_default_prng_impl", "rbg"):
        assert env.level_shapes().shape == level.shape
        assert np.array_equal(env.reset(jax.random.key(0), level)[1], usual)


def test_the_advice_for_google_drive_keeps_the_run_and_deletes_few_saves(trained, tmp_path):
    def saves_written(folder):
        return int(newest(folder).name)

    drive, local = tmp_path / "drive", tmp_path / "local"
    often = tiny("goal", dir=drive, save_every=0, callbacks=lambda *_: None)
    before = saves_written(often.train(640, progress=False).dir)
    rarely = tiny("goal", dir=drive, save_every=1800, callbacks=lambda *_: None)
    assert before > 3 and saves_written(rarely.train(progress=False).dir) == before + 1

    tiny("goal", dir=local).train(until=640, progress=False).save(tmp_path / "copy")
    shutil.rmtree(local)
    rlnb.load(tmp_path / "copy").save(local)
    resumed = tiny("goal", dir=local)
    assert resumed.step == 640
    assert saves_written(resumed.train(progress=False).save(tmp_path / "copy")) == 2
    assert_same_run(resumed, rarely, tmp_path)


def fields(node, path=()):
    """The path of every field, at every depth."""
    pairs = enumerate(node) if isinstance(node, list) else ()
    for key, inner in node.items() if isinstance(node, dict) else pairs:
        yield (*path, key)
        yield from fields(inner, (*path, key))


def at(node, path):
    for key in path:
        node = node[key] if isinstance(node, list) and key < len(node) else dict_at(node, key)
    return node


def dict_at(node, key):
    return node.get(key, GONE) if isinstance(node, dict) else GONE


def contents(run):
    """What the run would save, without a disk."""
    saved = pack(run._trainer.config, run._trainer.run_state)
    return json.loads(json.dumps(saved.about)), saved.arrays, saved.metrics


@pytest.fixture
def same_code():
    """Looks for redefined code once, as `load_sweep` does, and not at each of many loads."""
    with current_code():
        yield


@pytest.mark.usefixtures("same_code")
def test_changing_any_field_gives_the_same_run_or_an_error_and_touches_nothing_else(folder, bait):
    """With fresh checksums, a save with another valid `lr` is a true save of another run.

    So "the same run" means: every array and metric is the same, and every field is as the file
    now has it. A field that was removed takes its old value. Nothing else may move.
    """
    save, rng = newest(folder), random.Random(0)
    original = json.loads((save / "run.json").read_bytes())
    expected, arrays, metrics = contents(rlnb.load(folder))
    names = [MODULE, "bait_module", "bait", str(bait / "bait.txt"), READER, FRAMES]
    others = [None, True, -1, 0, 3, 0.25, 2**40, 10**400, float("nan"), "", [], {}, [[]]]
    allowed = (folder, ROOT, sys.prefix, sys.base_prefix, "/proc", "/sys")
    allowed = tuple(map(str, (*allowed, jax.config.jax_compilation_cache_dir)))
    outcomes = collections.Counter()
    for path in fields(original):
        for value in (GONE, rng.choice(names), rng.choice(others)):
            about = changed(original, path, value)
            rewrite(save, "run.json", json.dumps(about).encode())
            with touched() as seen, warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                try:
                    run = rlnb.load(folder)
                except rlnb.CheckpointError:
                    run = None
            case = path, value
            assert not [x for x in seen if x[0] == "import" or not x[1].startswith(allowed)], case
            if run is None:
                outcomes["refused"] += 1
            elif any("is damaged" in str(x.message) for x in warned):
                outcomes["the save before"] += 1
                assert run.step == 256, case
            else:
                outcomes["opened"] += 1
                found, found_arrays, found_metrics = contents(run)
                assert found_metrics.equals(metrics) and found_arrays.keys() == arrays.keys(), case
                assert all(np.array_equal(found_arrays[k], x) for k, x in arrays.items()), case
                # Saved levels fall back on the run's environment, and are described with it.
                ignored = path[0] not in found or path[:3] == ("settings", "eval_levels", "env")
                ignored |= path[-1] in ("legacy_images", "unshifted_actions")  # Of no effect here.
                wanted = expected if ignored else changed(expected, path, value)
                if value is GONE and at(wanted, path[:-1]) != at(found, path[:-1]):
                    wanted = changed(wanted, path, at(found, path))
                assert repr(found) == repr(wanted) or found == wanted, case
    assert min(outcomes[x] for x in ("refused", "the save before", "opened")) > 50, outcomes


def test_removing_or_reshaping_any_array_is_a_checkpoint_error(alone):
    save, rng = newest(alone), random.Random(0)
    arrays = safetensors.numpy.load_file(save / "state.safetensors")
    for name in sorted(arrays):
        wrong = rng.choice([GONE, arrays[name][None], np.zeros(0, np.int8)])
        rewrite(save, "state.safetensors", safetensors.numpy.save(changed(arrays, [name], wrong)))
        with pytest.raises(rlnb.CheckpointError):
            rlnb.load(alone)
