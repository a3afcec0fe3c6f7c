"""A Gymnasium environment gives the right result, or is refused with the way out."""

import random
from contextlib import closing
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

import rlnb
from rlnb.core.normalizers import Normalizers
from rlnb.envs.catalog import as_env
from rlnb.experience.backends import collector_for


class Lowest(rlnb.Learner):
    """Takes the first legal action."""

    num_envs: int = 2
    rollout_steps: int = 6
    mask_actions: bool = True

    def init(self, key, spaces):
        return jnp.zeros(())

    def act(self, state, key, percept, memory, mode):
        free = percept.mask is None
        return rlnb.Decision(jnp.zeros_like(percept.task) if free else percept.mask.argmax(-1))

    def update(self, state, key, rollout, progress):
        return rlnb.Update(state, 0.0, {})


def lowest(env, **options):
    return rlnb.Policy(Lowest(**options), jnp.zeros(()), Normalizers(), env.spaces)


def returns(source, **options):
    env = as_env(source)
    return rlnb.evaluate(env, lowest(env, **options), episodes=2).episode_return.tolist()


def rollout(env, steps=6):
    policy, key = lowest(env, rollout_steps=steps), jax.random.key(0)
    queue = rlnb.LevelQueue.replaying(np.int32([0, 1]))
    with closing(collector_for(env)) as collector:
        actors = collector.initial_actors(policy, key, queue, task=0)
        return jax.device_get(collector.collect(policy, key, actors, queue)[1].transitions)


def rows_of(single, **options):
    return rlnb.from_vector(lambda count: SyncVectorEnv([single] * count, **options))


def lagging(single):
    return rlnb.from_vector(lambda count: VectorWrapper(SyncVectorEnv([single] * count)))


class Clock(gymnasium.Env):
    """Shows the time, and pays each action's number plus 1. It is cut off after three steps."""

    observation_space, action_space = gym.Box(0, 3, (1,)), gym.Discrete(3)

    def observe(self):
        return np.float32([self.time]), {}

    def legal(self):
        """Keeping to this earns 3 + 2 + 3, and always taking action 0 earns 3."""
        return np.arange(3) == 2 - self.time % 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        self.time += 1
        obs, info = self.observe()
        return obs, 1.0 + action, False, self.time == 3, info


@pytest.mark.parametrize(
    ("name", "option"),
    [("NormalizeReward", "normalize_reward"), ("NormalizeObservation", "normalize_obs")],
)
@pytest.mark.parametrize(
    "place", ["alone", "rows", "vector", pytest.param("async", marks=pytest.mark.integration)]
)
def test_gymnasiums_normalisers_are_refused_with_the_option_to_use(place, name, option):
    def clock():
        return wrappers.TimeLimit(getattr(wrappers, name)(Clock()), 9)

    def pole():
        return getattr(gymnasium.wrappers, name)(gymnasium.make("CartPole-v1"))

    def cartpoles(count):
        return getattr(wrappers.vector, name)(gymnasium.make_vec("CartPole-v1", count))

    env = {
        "alone": lambda: clock,
        "rows": lambda: rows_of(clock),
        "vector": lambda: rlnb.from_vector(cartpoles),
        "async": lambda: rlnb.from_vector(lambda n: AsyncVectorEnv([pole] * n, context="spawn")),
    }
    with pytest.raises(ValueError, match=f"{name}.*{option}=True"):
        returns(env[place]())


def test_a_new_run_is_refused_before_it_has_a_folder(tmp_path):
    with pytest.raises(ValueError, match="normalize_reward=True"):
        rlnb.Run(lambda: wrappers.NormalizeReward(Clock()), Lowest(), steps=1, dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_normaliser_with_frozen_statistics_is_a_fixed_function():
    def frozen():
        env = wrappers.NormalizeObservation(Clock())
        env.update_running_mean = False
        return env

    assert returns(frozen) == [3, 3]


class Pool(SyncVectorEnv):
    """Stands for EnvPool, which tells its settings as `config`."""

    __module__ = "envpool.atari"

    def __init__(self, count, seed, **config):
        super().__init__([Clock] * count)
        self.config = {"batch_size": count, "episodic_life": False, "reward_clip": False} | config


class Console(Clock):
    __module__ = "ale_py.env"


class EpisodicLifeEnv(gymnasium.Wrapper):
    """Has the name of Stable-Baselines3's wrapper."""


@pytest.mark.parametrize(
    "make",
    [
        lambda: rlnb.from_vector(partial(Pool, episodic_life=True)),
        lambda: rlnb.from_vector(partial(Pool, reward_clip=True)),
        lambda: lambda: wrappers.ClipReward(Console(), -1, 1),
        lambda: rows_of(lambda: EpisodicLifeEnv(Console())),
    ],
)
def test_scores_of_one_life_or_of_clipped_rewards_are_refused(make):
    with pytest.raises(ValueError, match="atari:"):
        rollout(as_env(make()), steps=1)


@pytest.mark.integration
def test_ales_own_vector_gives_whole_scores_or_is_refused():
    from ale_py.vector_env import AtariVectorEnv

    def fire(make):
        return rlnb.evaluate(rlnb.from_vector(make), lambda obs: 1, episodes=1, max_steps=200)

    by_id = partial(gymnasium.make_vec, "ALE/SpaceInvaders-v5")
    for make in (partial(AtariVectorEnv, "space_invaders"), by_id):
        with pytest.raises(ValueError, match="atari:"):
            fire(make)
    score = fire(partial(by_id, reward_clipping=False)).episode_return.item()
    assert score > 0 and score % 5 == 0


@pytest.mark.parametrize(
    "option",
    [
        {"repeat_action_probability": 2.0},
        {"noop_max": -1},
        {"max_num_frames_per_episode": -5},
        {"frameskip": 10**9},
        {"continuous_action_threshold": 3.0},
    ],
)
def test_ales_options_out_of_range_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        rlnb.make("atari:Pong", **option)


@pytest.mark.parametrize("make", [lambda: Clock, lambda: rows_of(Clock)])
def test_millions_of_instances_are_refused_before_any_is_made(make):
    with pytest.raises(ValueError, match="num_envs must be at most"):
        rlnb.Run(make(), Lowest(num_envs=10**7, rollout_steps=1), steps=1)


class PluralInfo(Clock):
    def observe(self):
        return super().observe()[0], {"action_masks": self.legal()}


class Property(Clock):
    action_masks = property(Clock.legal)


class SingularProperty(Clock):
    action_mask = property(Clock.legal)


class SingularMethod(Clock):
    action_mask = Clock.legal


class Shown(Clock):
    key = "action_mask"

    @property
    def observation_space(self):
        return gym.Dict({"time": Clock.observation_space, self.key: gym.MultiBinary(3)})

    def observe(self):
        return {"time": super().observe()[0], self.key: np.int8(self.legal())}, {}


def stacked():
    return wrappers.FrameStackObservation(Shown(), 3)


@pytest.mark.parametrize("way", [as_env, rows_of])
@pytest.mark.parametrize("env", [PluralInfo, Property, SingularProperty, SingularMethod, stacked])
def test_a_mask_is_obeyed_however_it_is_given(env, way):
    assert returns(way(env)) == [8, 8]


def test_a_run_saved_before_its_mask_or_its_fault_was_found_opens(tmp_path):
    class Changing(Clock):
        pass

    chosen = rlnb.Uniform(as_env(Changing).sample_levels(2))
    rlnb.Run(Changing, Lowest(), chosen, steps=24).train(12, progress=False).save(tmp_path)
    Changing.action_mask = Clock.legal
    Changing.observe = lambda self: (np.float32([random.random()]), {})
    with pytest.warns(UserWarning):  # Of the ignored seed, and of the changed code.
        run = rlnb.load(tmp_path, env=Changing, learner=Lowest())
    assert run.env.spaces.masked and not run.env.replays_levels
    assert run.train(progress=False).episodes.episode_return.tolist() == [3] * 8
    with pytest.warns(UserWarning):
        assert rlnb.load(tmp_path, env=Changing, learner=Lowest()).step == 24


@pytest.mark.integration
def test_an_exported_agent_keeps_to_the_newest_stacked_mask(tmp_path):
    import onnxruntime

    policy = rlnb.Run(stacked, rlnb.PPO(num_envs=2, hidden=()), steps=1000).policy
    session = onnxruntime.InferenceSession(policy.export(tmp_path / "agent.onnx"))
    masks = np.int8([np.roll(np.eye(3), -n, 0) for n in range(3)])
    (actions,) = session.run(None, {"action_mask": masks, "time": np.zeros((3, 3, 1), "f")})
    assert actions.tolist() == [2, 0, 1]


class Late(Clock):
    def observe(self):
        return super().observe()[0], {"action_masks": self.legal()} if self.time else {}


class PluralKey(Shown):
    key = "action_masks"


class NeedsState(Clock):
    def action_mask(self, state):
        return self.legal()


class Steps(rlnb.Env):
    """`Clock`, compiled."""

    observation_space, action_space = gym.Discrete(4), gym.Discrete(3)

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return 0 * level, 0 * level

    def step(self, key, state, action):
        return state + 1, rlnb.Step(state + 1, 1.0 + action, terminated=state == 2)


class StepsWithInfo(Steps):
    def step(self, key, state, action):
        state, step = super().step(key, state, action)
        return state, step.replace(info={"action_mask": jnp.arange(3) > 0})


class StepsWithSingular(Steps):
    def action_mask(self, state):
        return jnp.arange(3) > 0


@pytest.mark.parametrize(
    "make",
    [
        *(partial(as_env, env) for env in (Late, PluralKey, NeedsState)),
        partial(rows_of, Late),
        StepsWithInfo,
        lambda: rlnb.wrappers.TimeLimit(StepsWithSingular(), 9),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_unless_masks_are_off(make):
    with pytest.raises(ValueError, match="mask_actions=False"):
        returns(env := make())
    assert returns(env, mask_actions=False) == [3, 3]


class Knapsack(Clock):
    """Nothing is legal at the times `full`."""

    def __init__(self, full):
        self.full = full

    def action_masks(self):
        return self.legal() & (self.time not in self.full)


class ShownKnapsack(Shown):
    def __init__(self, full):
        self.full = full

    def legal(self):
        return super().legal() & (self.time not in self.full)


class CompiledKnapsack(Steps):
    def __init__(self, full):
        self.full = full

    def action_masks(self, state):
        return (jnp.arange(3) == 2 - state % 2) & ~jnp.isin(state, jnp.array(self.full))


KNAPSACKS = {
    "single": lambda full: as_env(partial(Knapsack, full)),
    "lagging": lambda full: lagging(partial(ShownKnapsack, full)),
    "compiled": CompiledKnapsack,
}


@pytest.mark.parametrize("kind", KNAPSACKS)
def test_any_action_is_passed_where_none_is_legal_and_the_episode_then_ends(kind):
    env = KNAPSACKS[kind]((2, 3))
    assert returns(env) == [3 + 2 + 1] * 2
    steps = rollout(env)
    assert steps.mask.sum(-1).T.tolist() == [[1, 1, 3] * 2] * 2
    assert steps.next_mask.sum(-1).T.tolist() == [[1, 3, 3] * 2] * 2
    for full in ((0, 1, 2, 3), (1,)):
        with pytest.raises(ValueError, match="no legal action"):
            returns(KNAPSACKS[kind](full))


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["single", "compiled"])
@pytest.mark.parametrize(
    "learner",
    [
        rlnb.PPO(num_envs=2, rollout_steps=6, hidden=(), epochs=1, minibatches=1),
        rlnb.DQN(num_envs=2, rollout_steps=6, hidden=(), buffer_size=64, learning_starts=0),
    ],
)
def test_learners_train_through_a_state_with_no_legal_action(kind, learner):
    run = rlnb.Run(KNAPSACKS[kind]((2, 3)), learner, steps=48).train(progress=False)
    assert np.isfinite(run.metrics.loss.iloc[-1]) and run.episodes.episode_return.min() >= 6


class ShownProblem(Clock):
    def __init__(self):
        self.problem = random.random()

    def observe(self):
        return np.float32([self.problem]), {}


class HiddenProblem(Clock):
    def __init__(self):
        self.problem = np.random.default_rng().random()

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.problem, *rest


@pytest.mark.parametrize("way", [as_env, rows_of])
@pytest.mark.parametrize("env", [ShownProblem, HiddenProblem])
def test_a_problem_that_is_drawn_in_init_is_named(env, way):
    with pytest.warns(UserWarning, match="draws its problem in __init__"):
        way(env)


@pytest.mark.filterwarnings("ignore:.*draws its problem")
def test_what_needs_levels_is_refused_where_the_seed_does_not_set_the_task():
    run = rlnb.Run(ShownProblem, Lowest(), steps=1)
    for use in (
        partial(run.evaluate, run.env.sample_levels(2)),
        partial(run.worst_case, 100),
        partial(rlnb.Run, run.env, Lowest(), rlnb.Uniform(run.env.sample_levels(2)), steps=1),
    ):
        with pytest.raises(ValueError, match="needs levels"):
            use()


class Timers(VectorEnv):
    """Row i shows the time, and is cut off after 2 + 3 i steps. `fault` is its mistake."""

    single_observation_space, single_action_space = gym.Box(0, 99, (1,)), gym.Discrete(2)

    def __init__(self, count, mode, fault=None):
        self.num_envs, self.fault, self.metadata = count, fault, {"autoreset_mode": mode}
        self.time = np.zeros((count, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        self.time[options["reset_mask"] if options and not self.fault else slice(None)] = 0
        return self.time, {}

    def step(self, actions):
        self.time += 1
        cut, info = self.time[:, 0] == 2 + 3 * np.arange(self.num_envs), {}
        if self.metadata["autoreset_mode"] == "SameStep" and cut.any():
            info = {"final_obs": self.time if self.fault else self.time.copy()}
            self.time[cut] = 0
        obs = self.time.copy() if self.fault == "copies the wrong one" else self.time
        return obs, np.ones(self.num_envs), np.zeros_like(cut), cut, info


class Reusing(Clock):
    def __init__(self):
        self.obs = np.zeros(1, np.float32)

    def observe(self):
        self.obs[:] = self.time
        return self.obs, {}


@pytest.mark.parametrize(
    ("mode", "fault", "message"),
    [
        ("Disabled", "resets all", "reset_mask"),
        ("SameStep", "one array", "overwrites"),
        ("SameStep", "copies the wrong one", "overwrites"),
    ],
)
def test_a_vector_that_resets_wrongly_is_refused_with_the_cause(mode, fault, message):
    steps = rollout(rlnb.from_vector(partial(Timers, mode=mode)), steps=30)
    assert (steps.next_obs == steps.obs + 1).all() and steps.ended.sum(0).tolist() == [15, 6]
    with pytest.raises(ValueError, match=message):
        rollout(rlnb.from_vector(partial(Timers, mode=mode, fault=fault)), steps=30)


def test_gymnasiums_same_step_vector_is_refused_over_rows_that_reuse_their_array():
    with pytest.raises(ValueError, match="overwrites"):
        rollout(rows_of(Reusing, autoreset_mode="SameStep"))
    steps = rollout(rows_of(Reusing, autoreset_mode="Disabled"))
    assert (steps.next_obs == steps.obs + 1).all()


def test_a_vector_that_does_not_say_when_it_resets_is_refused():
    with pytest.raises(ValueError, match="does not say when it resets"):
        rollout(rlnb.from_vector(partial(Timers, mode=None)))


def test_a_text_key_that_differs_between_episodes_is_refused():
    class Told(Clock):
        observation_space = gym.Dict(time=Clock.observation_space, mission=gym.Text(9))

        def observe(self):
            return {"time": super().observe()[0], "mission": self.np_random.choice([*"abcd"])}, {}

    with pytest.raises(ValueError, match=r"'mission' differs.*FilterObservation"):
        returns(Told)
    assert returns(lambda: wrappers.FilterObservation(Told(), ["time"])) == [3, 3]


@pytest.mark.filterwarnings("ignore:The agent does not see")
@pytest.mark.parametrize("way", [as_env, rows_of])
def test_a_text_key_is_refused_when_it_changes_within_an_episode(way):
    class Told(Clock):
        observation_space = gym.Dict(time=Clock.observation_space, mission=gym.Text(9))

        def __init__(self, turns_at):
            self.turns_at = turns_at

        def observe(self):
            mission = "left" if self.time < self.turns_at else "right"
            return {"time": super().observe()[0], "mission": mission}, {}

    assert returns(way(partial(Told, 9))) == [3, 3]
    with pytest.raises(ValueError, match=r"'mission' changes during play.*FilterObservation"):
        returns(way(partial(Told, 2)))


def test_a_run_never_plays_the_environment_of_a_later_value_of_a_variable():
    made = 0

    def make():
        nonlocal made
        made += 1
        return wrappers.TimeLimit(Clock(), limit)

    runs = []
    for limit in (1, 2):  # noqa: B007
        runs.append(rlnb.Run(make, Lowest(), steps=12))
    assert runs[1].evaluate(episodes=1).episode_return.item() == 2
    for use in (runs[0].evaluate, partial(runs[0].train, progress=False)):
        with pytest.raises(ValueError, match="reads 'limit', which has changed from 1"):
            use()
