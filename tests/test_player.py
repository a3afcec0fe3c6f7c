"""The player, forks and attribution show the truth about a run, and its views hand levels over."""

import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlnb
from rlnb.analysis.attribution import attribute, attribute_step
from rlnb.analysis.decisions import trace
from rlnb.analysis.forks import fork
from rlnb.envs.catalog import as_env
from rlnb.envs.grids.maze_text import parse_mazes
from rlnb.utils.trees import take
from rlnb.views.explore import Subject, explore
from rlnb.views.plots.steps import preferences
from rlnb.views.widgets import controls as widgets


class Needle(rlnb.Env):
    """Six random numbers. Action 1 pays 1 if the fifth is positive, and costs 1 otherwise."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-1, 1, (6,)),
        gymnasium.spaces.Discrete(2),
    )
    observation_names, action_names = tuple("abcdef"), ("pass", "bet")

    def sample_level(self, key):
        return jax.random.uniform(key, (6,), minval=-1)

    def reset(self, key, level):
        return level, level

    def step(self, key, state, action):
        won = action == (state[4] > 0)
        return state, rlnb.Step(state, action * jnp.sign(state[4]), terminated=True, success=won)


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr(widgets, "png", lambda *_, **__: b"")


def clips(player):
    return [episode["clips"] for episode in json.loads(player.data)["episodes"]]


@pytest.mark.integration
def test_attribution_and_the_player_on_an_agent_that_needs_one_input(tmp_path):
    learner = rlnb.PPO(num_envs=64, rollout_steps=4, hidden=(16,), epochs=2, minibatches=1, lr=0.02)
    run = rlnb.Run(Needle(), learner, steps=25_600, dir=tmp_path / "run", snapshot_every=12_800)
    untrained = run.policy
    run.train(progress=False)
    others, *cases = np.split(np.random.default_rng(0).uniform(-1, 1, (36, 6)), [32, 33, 34, 35])
    for (obs,), needle in zip(cases, (-0.9, -0.5, 0.5, 0.9), strict=True):
        obs[4] = needle
        found = attribute(run.policy, obs, others)
        for effects in (found.action.obs, found.value.obs):
            assert abs(effects[4]) > 3 * np.abs(np.delete(effects, 4)).max()
        assert found.action.obs[4] > 0 and np.sign(found.value.obs[4]) == np.sign(needle)
    why = run.explore(run.env.sample_levels(8), "why")
    assert why.figure.axes[0].get_yticklabels()[0].get_text().startswith("e = ")

    levels, early = run.env.sample_levels(4), rlnb.load(run.dir, 12_800, env=run.env)
    for beside, then in [(12_800, early.policy), (early, early.policy), (untrained, untrained)]:
        shown = clips(run.player(levels, beside=beside))
        for side, policy in enumerate((then, run.policy)):
            values = [pair[side]["value"][0] for pair in shown]
            assert values == pytest.approx(policy.value(levels.arrays).tolist(), rel=1e-3)
    seen, choice = shown[0][1]["tables"]
    assert seen["names"] == list("abcdef") and choice["names"] == ["pass", "bet"]

    # Every episode has one step, so its TD error is its reward less its value.
    episodes = run.rollout(levels, seed=3)
    errors = [x.episode_return for x in episodes] - np.asarray(run.policy.value(levels.arrays))
    moments = json.loads(run.player(levels, seed=3).data)["moments"]
    assert [number for number, *_ in moments] == np.argsort(-np.abs(errors)).tolist()

    for wrong, error, words in [
        ({"beside": 5}, ValueError, "no snapshot at step 5"),
        ({"beside": "run"}, TypeError, "a run, a policy"),
        ({"gredy": True}, TypeError, "Did you mean 'greedy'"),
    ]:
        with pytest.raises(error, match=words):
            run.player(levels, **wrong)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        run.player(levels).save(tmp_path / "a.gif")


@pytest.mark.integration
def test_a_level_in_failures_opens_in_episode_and_the_editor():
    env = rlnb.make("Maze", max_steps=4)
    forward = rlnb.Policy.from_function(env.spaces, lambda key, obs: 2)
    levels = rlnb.LevelSet(env, *parse_mazes("name: hall\n>.G"))
    subject = Subject(env, forward, rlnb.Uniform(), None, None, None, {0: lambda: forward}, {})
    explorer = explore(subject, levels)
    assert list(explorer.controls) == ["episode"]  # No other tab has been drawn.
    failures = explorer["failures"]
    failures["among"].value = "listed"
    assert not failures.levels  # It solves the hall.
    failures["among"].value = "random"
    failures.pick.value = 2
    chosen = failures.levels[2]
    _, *buttons = failures.links.children
    for name, button in zip(("episode", "editor"), buttons, strict=True):
        button.click()
        view = explorer[name]
        assert explorer.names[explorer.tabs.selected_index] == name and not failures.status.value
        assert view["level"].options == (*chosen.names, "hall")
        assert view["level"].value == chosen.names[0]
        assert view["level"] in view.widget.children[0].children
    editor, episode = explorer["editor"], explorer["episode"]
    assert editor.board.rows == env.format_levels(chosen).splitlines()[1:]
    for level in (chosen, None):
        first = env.render(env.reset(None, (level or editor.level).level(0))[0])
        assert np.array_equal(episode.figure.axes[0].images[0].get_array(), first)
        editor.stroke([chosen.arrays.agent[0]])  # The drawing is the selected level, then.


@pytest.mark.integration
def test_the_tabs_show_one_episode_and_the_timeline_marks_its_surprises():
    env = rlnb.make("Maze", size=3, walls=1, max_steps=12)
    explorer = rlnb.Run(env, rlnb.PPO(hidden=(4,)), steps=1).explore()
    listed, selection = explorer["surprises"], explorer.selection
    listed["among"].value = "all"
    listed.pick.index = 0
    level, number, step = listed.pick.value
    episode = trace(env, selection.policy, selection.named(level), episodes=32)[number]
    values = np.append(episode.steps.extras.value * selection.policy.normalizers.reward_unit, 0)
    errors = episode.steps.reward + selection.policy.learner.gamma * values[1:] - values[:-1]
    assert step == np.abs(errors).argmax() and episode.success
    assert listed.player.clips[0][0].episode is selection.episode
    for name in ("episode", "what if", "why"):
        drawn = explorer[name].figure.axes[0].images[0].get_array()
        assert np.array_equal(drawn, env.render(take(episode.states, step))), name
    (marks,) = (x for x in explorer["episode"].figure.axes[3].lines if x.get_label() == "surprise")
    assert marks.get_xdata()[0] == step
    said = explorer["what if"].figure.get_suptitle()
    assert "took “forward”" in said and f"success after {len(episode)} step" in said
    changed = [*explorer["what if"].futures.values()][1][0]
    chances = preferences(selection.policy, episode, step)["probability"]
    assert changed.steps.action[0] == chances[:2].argmax()  # The likelier of the two turns.
    assert explorer["editor"].board.poses[1][:2] == episode.states.position[step].tolist()


class Drifting(gymnasium.Env):
    """Adds up its actions for five steps, from a start that the seed gives unless it is `leaky`."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-99, 99, (1,)),
        gymnasium.spaces.Box(2, 6, (1,)),
    )

    def __init__(self, leaky=False):
        self.leaky = leaky

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = np.random.default_rng() if self.leaky else self.np_random
        self.total, self.time = random.random(1, np.float32), 0
        return self.total, {}

    def step(self, action):
        self.total, self.time = self.total + action, self.time + 1
        return self.total, 0.0, self.time == 5, False, {}


@pytest.mark.parametrize("leaky", [False, True])
def test_a_gymnasium_episode_is_forked_by_repeating_its_actions(leaky):
    env = as_env(lambda: Drifting(leaky))
    policy = rlnb.Policy.from_function(env.spaces, lambda key, obs: jax.random.uniform(key, (1,)))
    level = rlnb.LevelSet(env, np.array([7], np.int32))
    (episode,) = trace(env, policy, level)
    if leaky:
        with pytest.raises(ValueError, match="did not lead back to step 3"):
            fork(env, policy, level, episode, 3, futures=2)
        return
    one, other = fork(env, policy, level, episode, 3, action=[2.5], futures=2)
    assert len(one) == 2 and one.steps.obs[:, 0] == pytest.approx(episode.steps.obs[3] + [0, 2.5])
    assert (
        one.steps.action[0] == other.steps.action[0] != one.steps.action[1] != other.steps.action[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["maze-sfl", "swapped-owl", "road-attention", "fourbands-denoised"]
)
def test_forks_and_attribution_take_up_a_shipped_agents_memory(name):
    run = rlnb.pretrained(name)
    level = getattr(run.curriculum, "levels", None) or run.env.sample_levels(4)
    level = rlnb.load_levels("test-mazes") if name == "maze-sfl" else level
    env, policy, level = run.env, run.policy, level[0]
    (episode,) = trace(env, policy, level, greedy=True, max_steps=30)
    (plain,) = run.rollout(level, greedy=True, max_steps=30)
    assert np.allclose(episode.steps.action, plain.steps.action, atol=1e-5)
    (future,) = fork(env, policy, level, episode, 3, greedy=True, futures=1, max_steps=30)
    taken_up = [take((x.steps.obs, x.memories), t) for x, t in ((future, 0), (episode, 3))]
    assert jax.tree.all(jax.tree.map(np.array_equal, *taken_up))
    if name == "maze-sfl":  # Nothing is left to chance, so the future is the rest of the episode.
        assert np.array_equal(future.steps.action[: len(episode) - 3], episode.steps.action[3:])
    found = attribute_step(policy, episode, 3, episode.steps.obs)
    assert max(np.abs(x).max() for x in jax.tree.leaves(found.action.obs)) > 0
    if name != "fourbands-denoised":  # Its noted value comes from a sampled latent state.
        noted = episode.steps.extras.value[3] * policy.normalizers.reward_unit
        assert found.value.output == pytest.approx(float(noted), rel=1e-3)


@pytest.mark.integration
def test_a_curriculum_with_no_renderer_shows_its_levels_numbers(tmp_path):
    learner = rlnb.PPO(num_envs=8, rollout_steps=8, hidden=(8,), epochs=1, minibatches=1)
    run = rlnb.Run(rlnb.probes.Coin(), learner, rlnb.PLR(buffer_size=16), steps=256)
    chances = run.train(progress=False).buffer_levels.arrays
    assert np.array_equal(run.buffer["level/0"], chances)
    dots = run.gallery().axes[0].collections[0].get_offsets()
    assert np.allclose(dots, run.buffer[["level/0", "score"]])
    assert run.explore(view="curriculum").figure.axes[0].get_xlabel() == "level/0"
    report = run.report(tmp_path / "report.html")
    assert isinstance(report, Path) and report == tmp_path / "report.html"
    assert "<a href=" in report._repr_html_() and "rlnb-player" in report.read_text("utf-8")
