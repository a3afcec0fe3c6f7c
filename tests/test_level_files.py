"""Level files and presets: what is written can be read, and what is read is what was written."""

import random

import jax
import numpy as np
import pytest

import rlnb
from rlnb.core.policy import Policy
from rlnb.envs.contract import random_levels
from rlnb.envs.grids.maze_text import parse_mazes
from rlnb.envs.grids.task_text import parse_grids
from rlnb.envs.levels import LevelSet
from rlnb.utils.files import MAX_FILE_BYTES, read_text, shipped
from rlnb.views.widgets import editor as editing

ROOM = "name: room\n#####\n#>.G#\n#####\n"


def copies(count, env="Maze", text=ROOM, names=None):
    arrays, _ = (parse_mazes if env == "Maze" else parse_grids)(text)
    repeated = jax.tree.map(lambda x: np.repeat(np.asarray(x), count, 0), arrays)
    return LevelSet(rlnb.make(env), repeated, names)


@pytest.fixture
def editor_of(monkeypatch):
    """Makes editors whose agent plays no episode, so that nothing is compiled."""
    monkeypatch.setattr(editing.Editor, "show", lambda *_, **__: None)

    def make(env):
        levels = copies(1, env)
        policy = Policy.from_function(levels.env.spaces, lambda key, obs: 0)
        return editing.Editor(editing.Selection(levels.env, policy, levels))

    return make


@pytest.mark.parametrize("heading", ["", "env: Maze\n", "env: FourRooms\n"])
def test_the_editor_refuses_a_file_of_another_environments_levels(heading, editor_of, tmp_path):
    (path := tmp_path / "levels.txt").write_text(heading + ROOM)
    with pytest.raises(ValueError, match="Crossing"):
        editor_of("Crossing").save(path)
    assert path.read_text() == heading + ROOM


@pytest.mark.parametrize(
    ("env", "text"),
    [("Maze", "env: maze\n" + ROOM), ("Crossing", "env: crossing\n" + ROOM), ("DoorKey", ">KDG")],
)
def test_the_editor_adds_to_a_file_of_its_own_environment(env, text, editor_of, tmp_path):
    (path := tmp_path / "levels.txt").write_text(text)
    levels = rlnb.load_levels(editor_of(env).save(path))
    assert type(levels.env).__name__ == env and levels.names[1:] == ("mine",)


def test_the_editor_writes_no_json_file_that_cannot_be_read(editor_of, tmp_path):
    with pytest.raises(ValueError, match=r"ending in \.txt"):
        editor_of("Maze").save(tmp_path / "x.json")
    assert not list(tmp_path.iterdir())


LARGEST = ">" + "." * 62 + "G\n" + ("." * 64 + "\n") * 63
UNREADABLE = {
    "10,000 levels": lambda: copies(10_001),
    "the limit is 4,000,000": lambda: copies(1000, text=LARGEST),
    "holds no level": lambda: copies(0, "Crossing"),
    "null character": lambda: copies(1, names=["a\0b"]),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_levels_that_text_cannot_hold_are_not_saved_as_text(reason, tmp_path):
    (path := tmp_path / "x.txt").write_text(ROOM)
    levels = UNREADABLE[reason]()
    with pytest.raises(ValueError, match=rf"{reason}.*\.safetensors"):
        levels.save(path)
    assert path.read_text() == ROOM
    again = rlnb.load_levels(levels.save(tmp_path / "x.safetensors"), levels.env)
    assert again.names == levels.names


def test_a_subclass_still_saves_in_a_format_of_its_own(tmp_path):
    class Listed(type(rlnb.make("Maze"))):
        def format_levels(self, levels):
            return str(levels.arrays.goal.tolist())

    assert LevelSet(Listed(), copies(1).arrays).save(tmp_path / "x.json").read_text() == "[[1, 3]]"


def test_finding_a_name_does_not_search_the_levels():
    compared = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    levels = LevelSet(None, np.arange(100_000))
    wanted = range(99_999, 99_979, -1)
    assert levels[[Name(x) for x in wanted]].arrays.tolist() == list(wanted)
    assert levels.level(Name(99_999)) == 99_999
    assert len(compared) <= 2 * len(wanted)


def test_levels_are_indexed_as_an_array_is():
    levels = LevelSet(None, numbers := np.arange(5))
    for which in [[], [-1, 0, 3], numbers > 2, np.s_[::-2], np.s_[3:99], np.uint8([4]), -5]:
        assert levels[which].arrays.tolist() == np.atleast_1d(numbers[which]).tolist()
    for wrong in [5, [-6], [True, False], 1.5]:
        with pytest.raises(IndexError):
            levels[wrong]


def test_the_longest_run_of_carriage_returns_is_read(tmp_path):
    """Scanning the run again from each of its characters would take 8e12 steps."""
    (path := tmp_path / "x.txt").write_bytes(b"\r" * (MAX_FILE_BYTES - 6) + b">G\r\r\n\r")
    assert read_text(path) == "\n" * (MAX_FILE_BYTES - 6) + ">G\n\n"


MARKED = [f"utf-{x}" for x in ("8", "16-le", "16-be", "32-le", "32-be")]
NAMES = [
    "a",
    "é",
    "Café",
    "it’s",
    "Größe 2",
    "€5 – “hard”",
    "ÀÉÎÕÜ",
    "coding: cp437",
    "迷路",
    "Ёж 🙂",
]


def random_text(chance):
    name, side = chance.choice(NAMES), chance.choice([0, 0, 1, 3, 11, 40])
    rows = "".join("".join(chance.choices("#..", k=side + 2)) + "\n" for _ in range(side))
    maze = f"{rows}>G{'.' * side}"
    preset = chance.choice(list(shipped("presets").values())).read_text(encoding="utf-8")
    texts = [maze, f"name: {name}\n{maze}", f"{preset}# {name}", "-0.5", "1", ""]
    return chance.choices(texts, [2, 9, 2, 1, 1, 1])[0] + chance.choice(["", "\n"])


def test_text_is_read_as_it_was_written_in_every_encoding(tmp_path):
    chance, path = random.Random(0), tmp_path / "x.txt"
    for _ in range(150):
        text = random_text(chance)
        typed = text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))
        files = [(mark + typed).encode(x) for x in MARKED for mark in ("", "\ufeff")]
        if typed.encode("cp1252", "replace").decode("cp1252") == typed:
            files.append(typed.encode("cp1252"))
        for data in files:
            path.write_bytes(data)
            assert read_text(path) == text, data


def test_random_levels_do_not_depend_on_the_count_that_is_compiled():
    env, key = rlnb.make("CartPole"), jax.random.key(0)
    drawn, plain = random_levels(env, key, 5).arrays, jax.jit(lambda: env.draw_levels(key, 5))()
    jax.tree.map(np.testing.assert_array_equal, drawn, plain)
