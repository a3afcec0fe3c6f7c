"""Users' environments as they are really written: what works, what warns and what is refused."""

import random
import warnings
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import python

import rlnb
from rlnb.core.observations import as_batch, first_misfit, worst_misfits
from rlnb.core.spaces import features
from rlnb.envs.adapters.host import HostEnv
from rlnb.experience import host_collector
from rlnb.utils import memory

WHOLE = gym.Box(0, 1, (1,), np.int32)
DQN = rlnb.DQN(num_envs=2, rollout_steps=4, hidden=(), buffer_size=16, learning_starts=0)


class Idle(rlnb.Learner):
    """Takes action 0, and reports the greatest number that it was shown."""

    num_envs: int = 2
    rollout_steps: int = 4

    def init(self, key, spaces):
        return jnp.zeros(())

    def act(self, state, key, percept, memory, mode):
        return rlnb.Decision(jnp.zeros_like(percept.task))

    def update(self, state, key, rollout, progress):
        return rlnb.Update(state, 0.0, {"seen": jax.tree.leaves(rollout.transitions.obs)[0].max()})


class Script(gymnasium.Env):
    """Shows `values` in turn, and ends with the last."""

    action_space = gym.Discrete(2)

    def __init__(self, space=None, values=(0, 1, 2), reward=1.0, info=None, truncates=False):
        self.observation_space = gym.Discrete(3) if space is None else space
        self.values, self.reward, self.info, self.truncates = values, reward, info, truncates

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.values[0], None

    def step(self, action):
        self.time += 1
        last = self.time == len(self.values) - 1
        ends = last and not self.truncates, last and self.truncates
        return self.values[self.time], self.reward, *ends, self.info


class Compiled(rlnb.Env):
    """Shows zeros, and from its second step on `value`."""

    action_space = gym.Discrete(2)

    def __init__(self, space, value):
        self.observation_space, self.value = space, value

    def sample_level(self, key):
        return 0

    def reset(self, key, level):
        return 0, jnp.zeros_like(jnp.asarray(self.value))

    def step(self, key, state, action):
        return state + 1, rlnb.Step(jnp.asarray(self.value), 1.0 + action, terminated=state == 2)


def trained(env, learner=None, curriculum=None, **options):
    return rlnb.Run(env, learner or Idle(), curriculum, steps=16, **options).train(progress=False)


@pytest.mark.parametrize(
    ("space", "good", "bad", "named"),
    [
        (WHOLE, [0], [0.9], r"Box\(0, 1, \(1,\), int32\) has the value 0\.9,"),
        (gym.Box(0, 255, (1,), np.uint8), [0], [300], "uint8.* 300,"),
        (gym.Box(0, 2**40, (1,), np.int64), [0], [2**40], "stored as int32"),
        (gym.MultiBinary(1), [0], [0.5], r"MultiBinary.* 0\.5,"),
        (gym.Discrete(3), 0, 5, r"Discrete\(3\) has the value 5,"),
        (gym.Discrete(3, start=5), 5, 0, "the value 0,"),
        (gym.MultiDiscrete([2, 3]), [0, 0], [0, -1], "MultiDiscrete.* -1,"),
        (gym.Dict(a=gym.Tuple([WHOLE])), {"a": ([0],)}, {"a": ([np.nan],)}, "the value nan"),
    ],
)
def test_gymnasium_observations_that_would_be_corrupted_are_named(space, good, bad, named):
    with pytest.raises(ValueError, match=named):
        rlnb.evaluate(lambda: Script(space, [good, bad, good]), lambda obs: 0, episodes=1)


def test_training_refuses_them_but_not_what_loses_nothing():
    with pytest.raises(ValueError, match="the value 5,"):
        trained(lambda: Script(values=(0, 5, 0)))
    run = rlnb.Run(lambda: Script(values=(0, 1, 3), truncates=True), Idle(), steps=16)
    assert run.evaluate(episodes=1).episode_return.item() == 2
    with pytest.raises(ValueError, match="the value 3,"):  # Its value would be bootstrapped.
        run.train(progress=False)
    with warnings.catch_warnings(action="error"):
        trained(lambda: Script(values=(0.0, 1.0, 3)))
        beyond = trained(lambda: Script(gym.Box(0, 1, (1,)), ([0], [7.5], [0])))
    assert (beyond.metrics.seen == 7.5).all()


def test_compiled_observations_that_would_be_corrupted_are_named():
    run = rlnb.Run(Compiled(gym.Discrete(3), 6), Idle(), steps=16)
    for use in (run.train, run.evaluate, run.rollout):
        with pytest.raises(ValueError, match=r"Discrete\(3\) has the value 6,"):
            use()
    assert run.step == 0
    with pytest.raises(ValueError, match="the value 7,"):
        run.policy.act(np.array([7]))


@pytest.mark.integration
def test_a_fraction_in_a_box_of_integers_is_refused_wherever_it_would_be_cast():
    env = Compiled(WHOLE, [0.9])
    adapter = rlnb.to_gymnasium(env)
    adapter.reset(seed=0)
    for use in (
        lambda: trained(env, DQN),
        lambda: rlnb.check_env(env, steps=4),
        lambda: rlnb.evaluate(env, lambda obs: 0),
        lambda: adapter.step(0),
    ):
        with pytest.raises(ValueError, match=r"int32\) has the value 0\.9,"):
            use()
    assert trained(env).metrics.seen.tolist() == pytest.approx([0.9, 0.9])


def test_a_value_is_refused_exactly_if_the_network_would_not_get_it_back():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.integers(-300, 300, 12), [0, 1, 2, 0.5, -0.25]]).astype("f")
    for space in (gym.Discrete(4, start=-1), gym.Box(0, 1, (), np.int8), gym.Box(0, 1, (), bool)):
        batch, faults = as_batch(space, values)
        (seen,) = map(np.asarray, features(space, batch))
        if isinstance(space, gym.Discrete):
            seen = np.where(seen.any(1), seen.argmax(1) - 1, np.nan)
        assert list(faults) == np.flatnonzero(seen != values).tolist()
        worst = jax.jit(lambda x, space=space: worst_misfits(space, x, cast=True))(values)
        assert f"value {values[seen != values].max():g}," in first_misfit(space, worst)


def test_a_reset_that_ignores_its_seed_gets_a_warning():
    class Careless(Script):
        def reset(self, *, seed=None, options=None):
            return [random.random()], {}

    with pytest.warns(UserWarning, match="ignores the seed of reset"):
        HostEnv(lambda: Careless(gym.Box(0, 1, (1,))))


class Painter(Script):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((4, 6, 3), self.time, np.uint8) if self.render_mode == "rgb_array" else None


class DeclaredPainter(Painter):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self):
        super().__init__()


@pytest.mark.parametrize("source", [Painter, lambda: Painter(), DeclaredPainter])
def test_an_environment_that_needs_a_render_mode_is_filmed(source):
    frames = rlnb.Run(source, Idle(), steps=16).video(fps=1).frames
    assert frames.shape == (3, 4, 6, 3) and frames[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_a_video_that_cannot_fit_is_refused_before_it_is_drawn(monkeypatch):
    drawn = []

    class Counting(Painter):
        def render(self):
            drawn.append(self.time)
            return super().render()

    run = rlnb.Run(Counting, Idle(), steps=16)
    for module in (memory, host_collector):
        monkeypatch.setattr(module, "memory_limit", lambda on_host=False: 10**5)
    assert len(run.video(fps=1).frames) == 3  # It would not fit if it lasted its 1,000 steps.
    monkeypatch.setattr(Counting, "render", lambda _: drawn.append(0) or np.zeros((400, 600, 3)))
    drawn.clear()
    with pytest.raises(MemoryError, match="Filming these episodes"):
        run.video()
    assert len(drawn) == 1


def results(**options):
    return rlnb.Run(lambda: Script(**options), Idle(), steps=16).evaluate(episodes=1).iloc[0]


def test_rewards_infos_and_successes_of_every_usual_shape():
    for reward in (np.array([1.0, 2.0]), None, [1, 2], {"a": 1}):
        with pytest.raises(ValueError, match="a reward must be one number"):
            results(reward=reward)
    assert results(reward=np.ones((1, 1))).episode_return == results(reward=[1]).episode_return == 2
    assert np.isnan(results(info=None).success) and np.isnan(results(info={"success": "?"}).success)
    assert results(info={"is_success": np.array([True])}).success
    assert results(info={"success": 1.0}).success
    assert not results(info={"success": True, "is_success": False}).success


def test_a_text_key_is_left_out_with_a_warning():
    space = gym.Dict(mission=gym.Text(9), room=gym.Discrete(3))
    values = [{"mission": "go", "room": room} for room in range(3)]
    with pytest.warns(UserWarning, match="does not see the observation's 'mission'"):
        run = trained(lambda: Script(space, values))
    assert (run.metrics.seen == 1).all() and list(run.env.observation_space) == ["room"]
    with pytest.raises(TypeError, match="TransformObservation"):
        HostEnv(lambda: Script(gym.Text(9), "abc"))


@pytest.mark.integration
def test_a_run_whose_id_is_unknown_says_which_import_to_make(tmp_path, monkeypatch):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "my_poles.py").write_text(
        f"import gymnasium\ngymnasium.register('P-v0', {entry!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    rlnb.Run("gymnasium:my_poles:P-v0", rlnb.VPG(hidden=()), steps=1).save(tmp_path / "run")
    code = """
        import sys, rlnb
        try:
            rlnb.load("run")
        except rlnb.CheckpointError as error:
            assert "my_poles" not in sys.modules
            exec(str(error).rpartition("first run: ")[2])
            print(rlnb.load("run").env)
    """
    assert python(code, cwd=tmp_path).strip() == "gymnasium:P-v0"


class Endless(Script):
    """Its seed is its length, and from 4 on it never ends."""

    def reset(self, *, seed=None, options=None):
        self.left = seed if seed < 4 else np.inf
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {"is_success": True, "score": 7}


def test_evaluation_cuts_episodes_at_the_users_limit():
    run = trained(Endless, eval_every=16, eval_max_steps=3, eval_episodes=1, outcomes=["score"])
    assert run.metrics["eval/random/episode_return"].iloc[-1] == 3
    seeds = np.arange(20, dtype=np.int32) % 5 + 1
    table = run.evaluate(rlnb.LevelSet(run.env, seeds), episodes=1, max_steps=2)
    assert table.episode_length.tolist() == np.minimum(seeds, 2).tolist()
    assert table.success.tolist() == table.score.notna().tolist() == (seeds <= 2).tolist()
    endless = rlnb.probes.Constant()
    still = rlnb.Policy.from_function(endless.spaces, lambda key, obs: 0)
    table = rlnb.evaluate(endless, still, episodes=2, max_steps=100_500)
    assert table.episode_return.tolist() == [100_500] * 2


@pytest.mark.parametrize("chosen", [False, True])
def test_ale_is_seeded_once_unless_levels_are_in_use(chosen):
    seeds = []

    class Console(Script):
        __module__ = "ale_py.env"

        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset()

    env = HostEnv(Console)
    seeds.clear()
    trained(env, None, rlnb.Uniform(rlnb.LevelSet(env, np.int32([5]))) if chosen else None)
    assert len(seeds) == 10 and None not in seeds[:2]
    assert seeds[2:] == [5 if chosen else None] * 8


@pytest.mark.integration
@pytest.mark.parametrize("score", [None, lambda outcomes: outcomes.return_std])
def test_sfl_scores_a_gymnasium_environment_that_reports_no_success(score, tmp_path):
    class Noisy(gymnasium.Env):
        """The seed decides whether the agent's one action matters."""

        observation_space, action_space = gym.Discrete(2), gym.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.risky = int(self.np_random.integers(2))
            return self.risky, {}

        def step(self, action):
            return self.risky, 5.0 + self.risky * (2 * action - 1), True, False, {}

    sizes = {"num_levels": 24, "buffer_size": 4, "shortlist": 4}
    sfl = rlnb.SFL(score=score, score_steps=16, screen_steps=2, refresh_every=1, **sizes)
    learner = rlnb.PPO(num_envs=2, rollout_steps=4, hidden=(), epochs=1, minibatches=1)
    run = rlnb.Run(Noisy, learner, sfl, steps=16, dir=tmp_path).train(progress=False)
    assert [Noisy().reset(seed=int(x))[0] for x in run.buffer_levels.arrays] == [1] * 4
    assert (run.metrics.buffer_return_std_before > 0.8).all() and "success" not in run.buffer
    assert rlnb.load(tmp_path, env=Noisy, curriculum=sfl).buffer.equals(run.buffer)
