"""Every control of every view of `run.explore()` changes what is shown, and shows the truth."""

import json

import jax
import numpy as np
import pytest
from helpers import ROOT, tiny

import rlnb
from rlnb.analysis.trajectories import rollout
from rlnb.analysis.value_maps import GridMap, pose_table, reachable_poses
from rlnb.envs.grids.maze_text import parse_mazes
from rlnb.training.buffer_history import MOST_SNAPSHOTS
from rlnb.utils.files import shipped
from rlnb.utils.pictures import new_figure
from rlnb.utils.trees import take
from rlnb.views.explore import register_view
from rlnb.views.methods.world_models import latent_frames
from rlnb.views.player.video import side_by_side
from rlnb.views.plots.heatmaps import triangles
from rlnb.views.plots.steps import preferences
from rlnb.views.widgets import controls as widgets
from rlnb.views.widgets import progress_bar, registry
from rlnb.views.widgets.galleries import failures_view
from rlnb.views.widgets.selection import Selection
from rlnb.views.widgets.values import with_optimality

VIEWS = {
    "maze-sfl": ["episode", "editor", "curriculum", "failures", "values"],
    "maze-generalist": ["episode", "editor", "failures", "values"],
    "navigation-sfl": ["episode", "editor", "curriculum", "failures"],
    "robots-sfl": ["episode", "editor", "curriculum", "failures"],
    "swapped-owl": ["episode", "editor", "failures", "values", "bandit"],
    "road-attention": ["episode", "failures", "attention"],
    "fourbands-denoised": ["episode", "failures", "imagine", "latents"],
}
EXPLAINING = ["what if", "why", "surprises"]


def tabs(name):
    snapshots = name in ("maze-sfl", "navigation-sfl", "swapped-owl")
    return VIEWS[name] + EXPLAINING + ["then and now"] * snapshots


def contents(figure):
    """The numbers and pixels in a figure, without its words, which would differ in any case."""
    found = []
    for ax in figure.axes:
        found += [x.get_array() for x in (*ax.images, *ax.collections)]
        found += [x.get_xydata() for x in ax.lines]
    return b"".join(np.asarray(x).tobytes() for x in found if x is not None)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of the cost of a figure, so quick tests only build them."""
    monkeypatch.setattr(widgets, "png", lambda *_, **__: b"")


def move_each(view, *, but=()):
    """Moves every control that is on show, one after another, and returns their names."""
    moved, first = [], {k: x for k, x in view.controls.items() if k == "step"}  # Starts look alike.
    for name, control in (first | view.controls).items():
        if control not in view.widget.children[0].children or name in but:
            continue
        before = contents(view.figure)
        if hasattr(control, "options"):
            control.index = len(control.options) - 1 if control.index == 0 else 0
        else:
            control.value = (
                not control.value if isinstance(control.value, bool) else control.max // 2
            )
        assert contents(view.figure) != before and not view.status.value, name
        moved.append(name)
    return moved


def test_each_shipped_agent_is_tested_here():
    assert set(shipped("agents")) == set(VIEWS)


def test_no_stored_output_is_svg_which_an_untrusted_notebook_would_strip():
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        stored = str([x.get("data") for cell in cells for x in cell.get("outputs", ())])
        assert "<svg" not in stored or ".ipynb_checkpoints" in path.parts, path


def test_the_views_of_a_curriculum(undrawn):
    run = rlnb.pretrained("maze-sfl")
    view = run.explore("test-mazes", "curriculum")
    refreshes = -(-run.step // (run.curriculum.refresh_every * run.learner.batch_size))
    assert len(view["step"].options) == min(refreshes, MOST_SNAPSHOTS)
    held = run._trainer.run_state.train_state.curriculum  # As the last refresh left it.
    first = np.argmax(held.scores + rlnb.learnability(held.outcomes.wins, held.outcomes.episodes))
    best = run.env.render_level(rlnb.LevelSet(run.env, held.levels).level(int(first)))
    assert np.array_equal(view.figure.axes[0].images[0].get_array(), best)
    assert move_each(view) == ["step"] and run.diagnose() == []


@pytest.mark.integration
def test_the_generalist_solves_large_mazes_and_its_wrapped_maze_has_the_maze_views(undrawn):
    run, mazes = rlnb.pretrained("maze-generalist"), rlnb.perfect_mazes(40, 51)
    assert run.evaluate(mazes, episodes=1).success.mean() > 0.7
    explorer = run.explore()
    assert explorer.names == tabs("maze-generalist")
    assert all(contents(explorer[name].figure) for name in ("editor", "values"))


@pytest.mark.integration
def test_the_views_of_owl(undrawn):
    run = rlnb.pretrained("swapped-owl")
    explorer = run.explore(run.curriculum.levels)
    assert explorer.names == tabs("swapped-owl") and run.diagnose() == []
    for name in ("episode", "bandit"):
        assert move_each(explorer[name]) == ["step", "level", "episode", "saved_step"]
        explorer.selection["saved_step"].value = run.step
        explorer.selection.go(run.curriculum.levels[0])
    values = explorer["values"]
    names = run.curriculum.levels.names
    assert [label for label, _ in values["head"].options] == [
        f"{n}: {x}" for n, x in enumerate(names)
    ]
    assert move_each(values) == ["level", "head", "direction", "action", "saved_step"]
    assert "(another level)" in values.figure.get_suptitle()

    # Now it shows the last level and the first head, facing north, action 2, at the first snapshot.
    early = rlnb.pretrained("swapped-owl", values["saved_step"].value)
    table = rlnb.value_map(run.env, early.policy, run.curriculum.levels[4], head=0).table
    expected = np.tile(table.query("direction == 3")["q2"], 4)
    assert np.array_equal(values.figure.axes[0].collections[0].get_array(), expected)

    # The head follows the level, whatever it is called and wherever it stands in the menu.
    mixed = rlnb.LevelSet(run.env, run.curriculum.levels[[3, 1]].arrays, [names[0], "copy"])
    values = run.explore(mixed, "values")
    assert values["head"].value == 3
    values["level"].value = "copy"
    assert values["head"].value == 1 and "(this level)" in values.figure.get_suptitle()
    marks = [len(values.figure.axes[3].lines[-1].get_xdata())]
    values["head"].value = 0
    assert len(values.figure.axes[3].lines[-1].get_xdata()) > marks[0] + 30

    # The Q-value drawn for the head that acted is the value that it noted.
    episode = explorer["episode"]
    bars = [bar.get_width() for bar in episode.figure.axes[2].patches]
    noted = episode.figure.axes[3].lines[1].get_ydata()[episode["step"].value]
    assert max(bars) == pytest.approx(noted, abs=1e-5)


@pytest.mark.integration
def test_the_view_of_attention(undrawn):
    run = rlnb.pretrained("road-attention")
    view = run.explore(view="attention")
    assert move_each(view) == ["step", "level", "episode", "look", "head"]
    road = np.asarray(view.figure.axes[0].images[0].get_array()).reshape(-1, 3)
    agent = np.round(255 * np.array(view.figure.legends[0].legend_handles[0].get_facecolor()[:3]))
    assert (road == agent).all(1).any()  # The key's first colour is on the road.
    assert run.diagnose() == []


@pytest.mark.integration
def test_the_view_of_latents(undrawn):
    run = rlnb.pretrained("fourbands-denoised")
    moved = move_each(view := run.explore(view="latents"))
    assert "frozen part" in view.figure.legends[0].get_title().get_text()
    assert moved == ["step", "level", "episode", "context", "freeze_x", "freeze_y"]
    frames = latent_frames(run.env, run.policy, rollout(run.env, run.policy)[0], "xy")
    assert np.ptp(frames["x and y frozen"], axis=0).max() <= 1 < np.ptp(frames["reconstruction"])


@pytest.mark.integration
def test_the_view_of_imagination(undrawn):
    view = rlnb.pretrained("fourbands-denoised").explore(view="imagine")
    moved = move_each(view, but=["hold"])
    assert moved == ["step", "level", "episode", "horizon", "action", "freeze_x", "freeze_y"]
    # The last action in the menu sets the second number to 1, in reality as in imagination.
    view["hold"].value = 15
    assert (view.imagined.action[..., 1] == 1).all() and (
        view.imagined.real.action[:, 1] == 1
    ).all()
    view["hold"].value = 1
    assert (view.imagined.real.action[1:, 1] < 1).any() and len(view.imagined.real.action) == 5


@pytest.mark.parametrize(
    ("text", "action", "right", "said"),
    [
        (
            ">.G",
            2,
            {(0, 0), (1, 0)},
            "2 of 8 poses, and from the start it reaches the goal in 2 steps",
        ),
        (">.G", 0, {(x, d) for x in (0, 1) for d in (1, 2)}, "never reaches the goal"),
        (">#G", 2, {(0, d) for d in range(4)}, "No way leads to the goal"),
    ],
)
def test_a_pose_is_marked_unless_its_action_begins_a_shortest_path(text, action, right, said):
    env = rlnb.make("Maze")
    level = rlnb.LevelSet(env, *parse_mazes(text))
    poses = reachable_poses(env, level)
    table = pose_table(poses.states).assign(action=action)
    grid = with_optimality(GridMap(table, jax.device_get(level.level(0))), poses, 0.9)
    optimal = grid.table.query("optimal")
    assert set(zip(optimal["column"], optimal["direction"], strict=True)) == right
    assert said in grid.note
    figure = rlnb.plot_map(grid, "action")
    wrong = triangles(grid.table.query("not optimal")).mean(1)
    assert np.array_equal(figure.axes[0].lines[-1].get_xydata(), wrong)
    assert "the action is not optimal" in [x.get_text() for x in figure.legends[0].get_texts()]


@pytest.mark.parametrize(("name", "lowest"), [("CartPole", 110), ("Road", 120)])
def test_four_wide_episodes_are_no_thin_strip(name, lowest):
    env = rlnb.make(name)
    states = jax.jit(lambda key: take(env.reset(key, env.sample_level(key))[0], None))(
        jax.random.key(0)
    )
    episode = type("Still", (), {"states": states, "__len__": lambda self: 0})()
    frames, tile = side_by_side(env, [episode] * 4), env.render(take(states, 0))
    assert len(tile) * min(1, 850 / frames.shape[2]) > lowest  # On a page of 850 pixels.


def test_failures_by_source_and_saved_step(undrawn):
    env = rlnb.make("Maze", size=3, walls=2, max_steps=8)
    random = rlnb.Policy.from_function(env.spaces, lambda key, obs: jax.random.choice(key, 3))
    turning = rlnb.Policy.from_function(env.spaces, lambda key, obs: 1)
    policies = {0: lambda: turning, 9: lambda: random}
    view = failures_view(Selection(env, policies, env.sample_levels(256, seed=1, solvable=True)))
    assert move_each(view) == ["among", "saved_step"]
    for agent in policies:  # Each opens on a failure of the agent that it was listed for.
        view["saved_step"].value = agent
        for number, level in enumerate(view.levels):
            view.pick.value = number
            episode = view.selection.episode
            assert (episode.level, episode.success) == (level.names[0], False)
            assert (episode.steps.action == 1).all() == (agent == 0)


def test_a_q_learner_that_no_view_names_gets_maps_of_its_q_values(undrawn):
    shipped_run = rlnb.pretrained("swapped-owl")
    level = shipped_run.curriculum.levels[0]
    run = rlnb.Run(shipped_run.env, rlnb.PQN(hidden=(4,)), steps=1)
    explorer = run.explore(level)
    assert explorer.names == ["episode", "editor", "failures", "values", *EXPLAINING]
    q = run.policy.q_values(run.rollout(level)[0].steps.obs[:1])[0]
    choice = explorer["episode"].figure.axes[2]
    assert choice.get_xlabel() == "Q-value"
    assert np.allclose([bar.get_width() for bar in choice.patches], q, atol=1e-6)
    explorer["values"]["action"].value = 1
    at_start = explorer["values"].figure.axes[0].collections[0].get_array()[0]
    assert at_start == pytest.approx(float(q[1]), abs=1e-6)


@pytest.mark.parametrize("rnn", ["gru", "lstm"])
def test_the_q_values_of_a_recurrent_learner_are_those_that_it_acted_on(rnn):
    learner = rlnb.PQN(rnn=rnn, rnn_size=4, hidden=(4,), normalize_obs=False)
    run = rlnb.Run(rlnb.probes.Recall(), learner, steps=1)
    (episode,) = run.rollout()
    q = np.array([preferences(run.policy, episode, t)["q"] for t in range(len(episode))])
    noted = episode.steps.extras.value * run.policy.normalizers.reward_unit
    assert np.allclose(q.max(1), noted, atol=1e-6)
    assert np.ptp(q[1:].max(1)) > 1e-4  # These steps differ in their memory alone.


@pytest.mark.integration
def test_a_sweep_is_watched_with_a_curve_for_each_setting_and_the_best_so_far(monkeypatch, capsys):
    seen, text = [], progress_bar.results_text
    monkeypatch.setattr(progress_bar, "results_text", lambda x: seen.append(x) or text(x))
    learner = rlnb.PPO(num_envs=16, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
    grid = {"lr": [1e-6, 0.03]}
    study = rlnb.sweep(rlnb.probes.RandomGoal(), learner, steps=3840, seeds=2, grid=grid)
    means = study.metrics.groupby(["lr", "step"])["episode_return"].mean()
    for lr in grid["lr"]:
        assert np.allclose(seen[-1].lines[f"lr={lr}"], means[lr].reset_index())
    said = capsys.readouterr().err.splitlines()[-1]
    assert f"best so far lr=0.03 with return {means[0.03].iloc[-1]:.3g}" in said


@pytest.fixture
def own_views(monkeypatch, undrawn):
    monkeypatch.setattr(registry, "_VIEWS", dict(registry._VIEWS))


def test_a_view_of_ones_own_is_added_and_replaced(own_views):
    run, calls, figures = tiny("goal"), [], [new_figure(1, 1) for _ in range(2)]

    @register_view("Mine", fits=lambda subject: subject.env is run.env)
    def mine(subject, levels, **options):
        calls.append((subject.policy.learner, levels.names[0], options))
        return figures[0]

    register_view("never", fits=lambda subject: False)(mine)
    register_view("episode")(lambda *_, **__: figures[1])
    explorer = run.explore(seed=3)
    assert explorer.names == ["episode", *EXPLAINING, "mine"]
    assert explorer.figure is figures[1] and not calls
    assert explorer["mine"].figure is figures[0]
    assert calls == [(run.learner, "random 0", {"seed": 3})]
    view = widgets.View(lambda n: figures[n], n=widgets.slider(1))
    register_view("mine", order=0)(lambda *_: view)
    assert run.explore().names[:2] == ["mine", "episode"] and run.explore(view="MINE") is view


def test_a_view_that_is_registered_wrongly_gets_an_error(own_views):
    with pytest.raises(TypeError, match="needs a name"):
        register_view(lambda subject, levels: None)
    with pytest.raises(TypeError, match="fits must be a function"):
        register_view("mine", fits=True)
    register_view("mine")(lambda *_: new_figure(1, 1).subplots())
    with pytest.raises(TypeError, match="'mine' must return a Matplotlib figure"):
        tiny("goal").explore(view="mine")


@pytest.mark.slow
@pytest.mark.parametrize("name", VIEWS)
def test_every_view_of_a_shipped_agent_is_drawn(name):
    explorer = rlnb.pretrained(name).explore()
    assert explorer.names == tabs(name)
    assert all(len(explorer[x].outputs()["image/png"]) > 4000 for x in explorer.names)
    for number, view in enumerate(VIEWS[name]):
        explorer.tabs.selected_index = number
        assert len(explorer.outputs()["image/png"]) > 4000
        assert view == "editor" or move_each(explorer[view], but=["episode"])


OTHERS = {
    "continuous": lambda: ("Pendulum", rlnb.PPO(hidden=(4,))),
    "soft": lambda: ("Pendulum", rlnb.SAC(hidden=(4,), buffer_size=1000)),
    "host": lambda: (  # A level seeds the environment, so only the agent can vary an episode.
        "gymnasium:CartPole-v1",
        rlnb.DQN(hidden=(4,), buffer_size=1000, eval_epsilon=0.5),
    ),
    "door": lambda: (rlnb.make("DoorKey", size=5, sparse=True), rlnb.PPO(hidden=(4,))),
    "replay": lambda: (
        rlnb.wrappers.TimeLimit(rlnb.make("Maze", size=5, walls=3, max_steps=16), 12),
        rlnb.PPO(hidden=(4,), rollout_steps=16),
        rlnb.PLR(buffer_size=64),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_other_kinds_of_run_can_be_explored(name):
    run = rlnb.Run(*OTHERS[name](), steps=4096)
    explorer = (run.train(progress=False) if name == "replay" else run).explore()
    assert all(len(explorer[view].outputs()["image/png"]) > 4000 for view in explorer.names)
    assert "step" in move_each(explorer["episode"])
    assert "<img" in run.env._repr_html_() or name == "host"
    if name == "door":
        assert "stage" in move_each(explorer["values"], but=["level"])
        assert any("K" in row for row in explorer["editor"].board.rows)
    if name == "replay":
        steps = [step for _, step in explorer["curriculum"]["step"].options]
        assert steps == list(range(512, 4097, 512))
        assert move_each(explorer["curriculum"]) == ["step"]
