"""Evaluations and views play what was asked for, keep what was saved, and refuse too much."""

import jax
import numpy as np
import pandas as pd
import pytest

import rlnb
from rlnb.analysis.decisions import trace
from rlnb.analysis.forks import fork
from rlnb.analysis.trajectories import rollout
from rlnb.analysis.worst_case import worst_case
from rlnb.core.learner import Decision
from rlnb.core.normalizers import Normalizers
from rlnb.envs.grids.maze_text import parse_mazes
from rlnb.views.explore import Subject, explore
from rlnb.views.player.player import play
from rlnb.views.player.video import film
from rlnb.views.widgets.editor import Editor
from rlnb.views.widgets.selection import Selection

integration = pytest.mark.integration
MAZE = rlnb.make("Maze", size=3, walls=0, max_steps=6)
HALL = rlnb.LevelSet(MAZE, *parse_mazes("name: hall\n>...G\n....."))
TURNING = rlnb.Policy.from_function(MAZE.spaces, lambda key, obs: 1)
FORWARD = rlnb.Policy.from_function(MAZE.spaces, lambda key, obs: 2)
SMALL = rlnb.A2C(num_envs=2, rollout_steps=2, hidden=(4,))


def subject(policy, eval_levels=None):
    policies = {0: lambda: policy}
    return Subject(MAZE, policy, rlnb.Uniform(), pd.DataFrame(), None, eval_levels, policies, {})


def test_perfect_mazes_keep_their_time_limit_in_any_set_and_environment():
    mazes = rlnb.perfect_mazes(1, 7) + HALL + rlnb.perfect_mazes(1, 5)
    table = rlnb.evaluate(rlnb.wrappers.TimeLimit(MAZE, 4), TURNING, mazes, episodes=2)
    assert table.episode_length.tolist() == [98, 98, 4, 4, 50, 50]
    assert table.level.tolist() == np.repeat(mazes.names, 2).tolist()
    assert [len(x) for x in rollout(MAZE, TURNING, mazes)] == [98, 6, 50]
    chosen = mazes.env.replace(max_steps=200)
    assert rlnb.evaluate(chosen, TURNING, mazes[0], episodes=1).episode_length[0] == 200


def test_the_worst_case_has_the_time_limit_of_perfect_mazes():
    def along_the_wall(key, obs):
        view, coin = obs["view"], jax.random.bernoulli(key)
        return jax.numpy.where((view[3, 2] != 1) & ((view[4, 3] == 1) | coin), 2, 1)

    policy, mazes = (
        rlnb.Policy.from_function(MAZE.spaces, along_the_wall),
        rlnb.perfect_mazes(8, 5),
    )
    table = worst_case(MAZE.replace(max_steps=1), policy, mazes)
    assert table.success.iloc[-1] > 0.2 and table.equals(worst_case(mazes.env, policy, mazes))


@integration
def test_the_views_play_perfect_mazes_to_their_own_limit(monkeypatch):
    maze, limit = rlnb.perfect_mazes(1, 23), 2 * 23**2
    assert len(play(MAZE, [("", TURNING)], maze).clips[0][0].episode) == limit
    explorer = explore(subject(TURNING, eval_levels=maze))
    assert len(explorer["episode"].episode) == explorer["editor"].trial.mean_length == limit
    (future,) = fork(MAZE, TURNING, maze, explorer["episode"].episode, 8, futures=1)
    assert len(future) == limit - 8

    def clock(self, state):
        return np.full((1, 1, 3), state.time % 251, np.uint8)

    monkeypatch.setattr(type(MAZE), "render", clock)
    times = film(MAZE, TURNING, maze, fps=1).frames[:, 0, 0, 0]
    assert np.array_equal(times, np.arange(0, limit + 1, 2) % 251)


@integration
def test_periodic_evaluation_has_the_time_limit_of_perfect_mazes(tmp_path):
    settings = {"eval_levels": rlnb.perfect_mazes(2, 7), "eval_every": 4, "eval_random_levels": 0}
    run = rlnb.Run(MAZE.replace(max_steps=1), SMALL, steps=8, dir=tmp_path, **settings)
    run.train(until=4, progress=False)
    lengths = rlnb.load(tmp_path).train(progress=False).metrics["eval/episode_length"].dropna()
    assert len(lengths) == 2 and (lengths >= 4).all()  # No corner is nearer than that.


def test_a_file_keeps_the_time_limits_of_levels_or_is_refused(tmp_path):
    mazes = rlnb.perfect_mazes(1, 5)
    with pytest.raises(ValueError, match=r"time limits.*\.safetensors"):
        mazes.save(tmp_path / "mazes.txt")
    again = rlnb.load_levels(mazes.save(tmp_path / "mazes.safetensors"), MAZE)
    assert len(rollout(MAZE, TURNING, again)[0]) == 50


class Picky(rlnb.Learner):
    """Goes forward only with head 1, and only when it is greedy."""

    init = update = None
    has_heads, heads = True, 2

    def act(self, state, key, percept, memory, mode):
        return Decision(1 + ((percept.task == 1) & (mode == "greedy")))

    def value(self, state, percept, memory):
        return 1.0 * percept.task


PICKY = rlnb.Policy(Picky(), None, Normalizers(), MAZE.spaces)


@integration
@pytest.mark.parametrize(
    ("options", "success"),
    [
        ({"head": 1, "greedy": True}, 1),
        ({"head": 0, "greedy": True}, 0),
        ({"head": 1, "greedy": True, "max_steps": 3}, 0),
    ],
)
def test_every_tab_obeys_the_options_of_explore(options, success):
    explorer = explore(subject(PICKY), HALL, **options)
    assert len(explorer["failures"].levels) == 1 - success
    assert explorer["editor"].trial.success == explorer["episode"].episode.success == success
    assert explorer["values"]["head"].value == options["head"]
    explorer["what if"]["step"].value = 2
    assert {x.success for x in explorer["what if"].futures["as it is"]} == {success}


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: play(MAZE, [("", TURNING)], episodes=300, max_steps=1), "player.*episodes=300"),
        (lambda: film(MAZE, TURNING, HALL + HALL, episodes=150, max_steps=1), "video.*2 levels"),
        (lambda: film(MAZE, TURNING, fps=1e12), "fps"),
        (lambda: rollout(MAZE, TURNING, HALL, episodes=10**12), "episodes=1,000,000,000,000"),
        (lambda: rlnb.evaluate(MAZE, TURNING, episodes=10**12), "episodes=1,000,000,000,000"),
        (lambda: worst_case(MAZE, TURNING, 10**12), "1,000,000,000,000 levels"),
        (lambda: rlnb.level_scores(MAZE, TURNING, 10**12), "1,000,000,000,000 levels"),
        (
            lambda: fork(MAZE, TURNING, HALL, *trace(MAZE, TURNING, HALL), 0, futures=1e12),
            "futures",
        ),
        (lambda: rlnb.perfect_mazes(10**12, 51), "count"),
    ],
)
def test_an_oversized_request_is_refused_by_name(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def test_the_editor_keeps_every_drawing_that_was_saved(tmp_path):
    editor, path, drawings = Editor(Selection(MAZE, FORWARD, HALL)), tmp_path / "mine.txt", []
    for cell, clear in [((1, 1), False), ((1, 3), True), ((1, 0), False)]:
        if clear:
            editor["clear"].click()
        editor.stroke([cell])
        drawings.append(editor.level.arrays.walls[0])
        editor.save(path)
        editor.save(path)
    assert np.array_equal(rlnb.load_levels(path).arrays.walls, drawings)


def level_file(tmp_path, env, number):
    text = f"env: {env}\n" + (f"turn: {number}\n>G" if env == "Navigation" else number)
    (path := tmp_path / "level.txt").write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("written", "meant"), [("12,5", 12.5), ("\N{MINUS SIGN}30", -30), ("-0,125", -0.125)]
)
def test_a_number_in_a_level_is_read_as_meant(written, meant, tmp_path):
    for unit in ("", "°", " deg"):
        path = level_file(tmp_path, "Navigation", written + unit)
        assert rlnb.load_levels(path).arrays.turn == meant
    assert rlnb.load_levels(level_file(tmp_path, "Pendulum", written)).arrays == meant


@pytest.mark.parametrize("written", ["1 5", "1\t5", "1_5", "1,234", "1.5 rad"])
@pytest.mark.parametrize("env", ["Navigation", "Pendulum"])
def test_a_number_in_doubt_is_refused_with_its_line(env, written, tmp_path):
    with pytest.raises(ValueError, match=r"line 2: .*number") as caught:
        rlnb.load_levels(level_file(tmp_path, env, written))
    assert repr(written) in str(caught.value)
