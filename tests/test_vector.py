"""Vector environments in every auto-reset mode, EnvPool's and ALE's."""

import pickle
from contextlib import closing
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from test_on_policy import MEMORY, PROBES, SMALL

import rlnb
from rlnb.core.normalizers import Normalizers
from rlnb.experience.backends import collector_for
from rlnb.utils.trees import concatenate, take

VECTORS = {
    "next step": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.NEXT_STEP, copy=False),
    "same step": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP, copy=False),
    "disabled": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.DISABLED, copy=False),
    "wrapped": lambda makers: VectorWrapper(SyncVectorEnv(makers, copy=False)),
    "async": partial(AsyncVectorEnv, context="spawn"),
}
MODES = [*list(VECTORS)[:-1], pytest.param("async", marks=pytest.mark.slow)]


def vector(mode, single):
    return rlnb.from_vector(lambda count: VECTORS[mode]([single] * count))


class Ladder(gymnasium.Env):
    """Shows [episode, length, time] and pays the time. Episodes of odd length are truncated.

    The one legal action is time % 3, and after a termination there is none.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = gym.Box(0, 1e6, (3,))
    action_space = gym.Discrete(3)

    def __init__(self, lengths=(1, 2, 3, 4, 7)):
        self.lengths, self.state = lengths, np.zeros(3, np.float32)

    def mask(self):
        _, length, time = self.state
        return (np.arange(3) == time % 3) & (time < length or length % 2 == 1)

    def info(self):
        return {"action_mask": self.mask()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        number = self.state[0] + 1 if seed is None else 0
        self.state = np.float32([number, self.np_random.choice(self.lengths), 0])
        return self.state, self.info()

    def step(self, action):
        assert self.mask()[action]
        self.state = self.state + np.float32([0, 0, 1])
        _, length, time = self.state.tolist()
        last, odd = time == length, length % 2 == 1
        final = {"rungs": length, "is_success": not odd} if last else {}
        return self.state, time, last and not odd, last and odd, self.info() | final

    def render(self):
        return np.full((2, 2, 3), self.state[2], np.uint8)


class MethodLadder(Ladder):
    action_masks = Ladder.mask

    def info(self):
        return {}


class Climber(rlnb.Learner):
    """Takes the legal action, and notes the steps that it remembers and the reward it was told."""

    num_envs: int = 3
    rollout_steps: int = 5
    mask_actions: bool = True

    def init(self, key, spaces):
        return jnp.zeros(())

    def initial_memory(self, state, rows):
        return jnp.zeros(rows)

    def act(self, state, key, percept, memory, mode):
        extras = memory, percept.reward, state + 0 * memory
        return rlnb.Decision(percept.mask.argmax(-1), memory + 1, extras)

    def update(self, state, key, rollout, progress):
        return rlnb.Update(state + 1, 0.0, {})


def collected(env, rollouts):
    """Consecutive rollouts as one. The policy's state is the rollout's number."""
    policy = rlnb.Policy(Climber(), jnp.zeros(()), Normalizers(), env.spaces)
    key, queue, pieces = jax.random.key(0), rlnb.LevelQueue.replaying(np.int32([5, 6, 7])), []
    with closing(collector_for(env, outcomes=("rungs",))) as collector:
        actors = collector.initial_actors(policy, key, queue, task=0)
        for number in range(rollouts):
            policy = policy.replace(state=np.float32(number))
            actors, rollout, episodes = collector.collect(policy, key, actors, queue)
            pieces.append(
                jax.device_get((rollout.transitions, episodes, rollout.first_memory[None]))
            )
    return concatenate(pieces)


def assert_real(steps, episodes, memories):
    """Every transition is one that a ladder made, and follows the one before."""
    (_, length, time), ended = np.moveaxis(steps.obs, -1, 0), steps.ended
    assert np.array_equal(steps.next_obs, steps.obs + np.float32([0, 0, 1]))
    assert np.array_equal(steps.reward, time + 1) and np.array_equal(ended, time + 1 == length)
    assert np.array_equal(steps.truncated, ended & (length % 2 == 1))
    assert np.array_equal(steps.episode_start, time == 0)
    assert np.array_equal(steps.episode_start[1:], ended[:-1])
    assert np.array_equal(steps.obs[1:][~ended[:-1]], steps.next_obs[:-1][~ended[:-1]])
    assert np.array_equal(steps.mask, np.eye(3)[time.astype(int) % 3])
    assert np.array_equal(steps.extras[0], time) and np.array_equal(steps.extras[1], time)
    assert np.array_equal(memories, time[::5])
    totals, length = take(episodes, ended), length[ended]
    assert np.array_equal(totals.episode_return, length * (length + 1) / 2)
    assert totals.episode_length.tolist() == totals.outcomes["rungs"].tolist() == length.tolist()
    assert np.array_equal(totals.success, length % 2 == 0)


@pytest.mark.parametrize("single", [Ladder, MethodLadder])
@pytest.mark.parametrize("mode", MODES)
def test_no_transition_is_made_up_or_lost(mode, single):
    env = vector(mode, single)
    steps, *rest = collected(env, 12)
    assert_real(steps, *rest)
    after, going = steps.next_obs[..., 2].astype(int), ~steps.terminated
    if (mode, single) == ("same step", MethodLadder):  # Its last mask is gone.
        going = ~steps.ended
    assert np.array_equal(steps.next_mask[going], np.eye(3)[after[going] % 3])
    if mode != "wrapped":  # A column is one row, and no step was chosen by an older policy.
        assert np.array_equal(steps.obs[1:, :, 0], steps.ended[:-1].cumsum(0))
        assert (np.arange(12).repeat(5) == steps.extras[2].T).all()


def test_rows_that_stay_out_of_step_lose_no_episode():
    def make(count):
        makers = [partial(Ladder, (length,)) for length in (1, 9, 40)]
        return VECTORS["wrapped"](makers[:count])

    steps, *rest = collected(rlnb.from_vector(make), 120)
    assert_real(steps, *rest)
    number, length, _ = steps.obs[steps.episode_start].T
    for row in (1, 9, 40):
        assert number[length == row].tolist() == list(range((length == row).sum()))
    calls = [(row + 1) * (length == row).sum() for row in (1, 9, 40)]
    assert max(calls) - min(calls) <= 41  # No row has been served further than another.
    assert (np.arange(120).repeat(5) - steps.extras[2].T).max() < 8


def test_q_targets_need_the_mask_that_a_same_step_reset_has_replaced():
    learner = rlnb.PQN(num_envs=2, rollout_steps=16, hidden=(), epochs=1, minibatches=1)
    run = rlnb.Run(vector("same step", MethodLadder), learner, steps=32)
    with pytest.raises(ValueError, match="Q targets would count illegal actions"):
        run.train(progress=False)


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(mode, marks=pytest.mark.slow if n % 2 == 0 else pytest.mark.integration)
        for n, mode in enumerate(MODES[:-1])
    ],
)
def test_a_run_trains_evaluates_and_films(mode):
    options = {"eval_every": 30, "eval_episodes": 1, "outcomes": ["rungs"]}
    run = rlnb.Run(vector(mode, Ladder), Climber(), steps=30, **options).train(progress=False)
    assert 1 < run.metrics["eval/random/rungs"].iloc[-1] < 7
    table = run.evaluate(episodes=400)
    for episodes in (run.episodes, table):
        assert (episodes.episode_return == episodes.rungs * (episodes.rungs + 1) / 2).all()
    assert len(table) == 400 and abs(table.rungs.mean() - 3.4) < 0.3  # Three standard errors.
    assert table.equals(run.evaluate(episodes=400))
    cut = run.evaluate(episodes=32, max_steps=3)
    assert cut.episode_length.max() == 3 and cut.rungs.isna().any()
    level = run.env.sample_levels(1, seed=3)
    (episode,), shown = run.rollout(level), run.video(level, fps=1).frames[:, 0, 0, 0].tolist()
    last = len(episode) - (mode == "same step")
    assert shown == [*range(len(episode)), last] and episode.outcomes == {"rungs": len(episode)}


def test_what_needs_levels_is_refused_with_the_reason():
    env = vector("disabled", Ladder)
    run, levels = rlnb.Run(env, Climber(), steps=1), env.sample_levels(2)
    curricula = [rlnb.SFL(), rlnb.PLR(), rlnb.Uniform(levels), rlnb.Tasks(levels, steps_per_task=8)]
    for use in (
        *(partial(rlnb.Run, env, Climber(), curriculum, steps=1) for curriculum in curricula),
        partial(rlnb.Run, env, Climber(), steps=1, eval_levels=levels),
        partial(run.evaluate, levels),
        partial(run.worst_case, 100),
    ):
        with pytest.raises(ValueError, match=r"needs levels.*starts its own episodes"):
            use()


def test_mistakes_are_named():
    mistakes = {
        "needs a function": lambda: rlnb.from_vector(gymnasium.make_vec("CartPole-v1", 2)),
        "makes a Gymnasium vector": lambda: rlnb.from_vector(lambda count: Ladder()),
        "steps 5 at a time": lambda: rlnb.from_vector(lambda count: SyncVectorEnv([Ladder] * 5)),
        "takes no workers": lambda: rlnb.Run(
            vector("disabled", Ladder), Climber(), steps=1, workers=2
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()


class Rooms(gymnasium.vector.VectorEnv):
    """Ends every episode at once, and returns `obs` and `info` whatever its `mode`."""

    single_observation_space = single_action_space = gym.Discrete(3)

    def __init__(self, count, mode, obs, info):
        self.num_envs, self.obs, self.info = count, obs, info
        self.metadata = {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.num_envs, int), {}

    def step(self, actions):
        ones = np.ones(self.num_envs, int)
        return self.obs * ones, ones, ones, 0 * ones, {key: ones for key in self.info}


@pytest.mark.parametrize(
    ("mode", "obs", "info", "message"),
    [
        ("SameStep", 0, [], "does not do what"),
        ("NextStep", 0, ["final_obs"], "does not do what"),
        ("NextStep", 0, [], "should have reset it"),
        ("SameStep", 5, ["final_obs"], "has the value 5,"),
    ],
)
def test_a_simulator_that_would_give_wrong_transitions_is_refused(mode, obs, info, message):
    env = rlnb.from_vector(lambda count: Rooms(count, mode, obs, info))
    with pytest.raises(ValueError, match=message):
        rlnb.evaluate(env, lambda obs: 0, episodes=2)


@pytest.mark.parametrize(
    ("mode", "probe"),
    [pytest.param(mode, probe, marks=pytest.mark.slow) for mode in MODES[:-1] for probe in PROBES],
)
def test_probe(mode, probe):
    env, holds = PROBES[probe]
    learner = rlnb.A2C(**SMALL | (MEMORY if probe == "recall" else {}))
    source = vector(mode, lambda: rlnb.to_gymnasium(env))
    run = rlnb.Run(source, learner, steps=25_000 if probe == "limit" else 8000)
    assert holds(run.train(progress=False).policy)


def gymnasiums_cartpole(count):
    return gymnasium.make_vec("CartPole-v1", count, render_mode="rgb_array")


def envpools_cartpole(count, seed):
    envpool = pytest.importorskip("envpool")
    return envpool.make_gymnasium("CartPole-v1", num_envs=count, seed=seed, render_mode="rgb_array")


@pytest.mark.slow
@pytest.mark.parametrize("make", [gymnasiums_cartpole, envpools_cartpole])
def test_real_simulators_learn_cartpole(make, tmp_path):
    env = pickle.loads(pickle.dumps(rlnb.from_vector(make)))
    learner = rlnb.PPO(num_envs=16, rollout_steps=64, normalize_obs=True)
    run = rlnb.Run(env, learner, steps=50_000, dir=tmp_path).train(progress=False)
    assert (run.episodes.episode_return == run.episodes.episode_length).all()
    table = run.evaluate(episodes=32)
    assert table.episode_return.mean() > 200 and run.video(max_steps=5).frames.std() > 0
    assert table.equals(rlnb.load(tmp_path, env=env).evaluate(episodes=32))
    assert not table.equals(run.evaluate(episodes=32, seed=1, max_steps=499))
    assert "Episodes" in run.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_envpool_gives_its_true_transitions_and_needs_its_seed():
    envpool = pytest.importorskip("envpool")
    pool = partial(envpool.make_gymnasium, "CartPole-v1", max_episode_steps=12)
    env = rlnb.from_vector(lambda count, seed: pool(num_envs=count, seed=seed))
    policy = rlnb.Policy.from_function(
        env.spaces, lambda key, obs: jax.random.randint(key, (), 0, 2)
    )
    key, queue = jax.random.key(0), rlnb.LevelQueue.replaying(np.arange(8, dtype=np.int32))
    policy = policy.replace(learner=policy.learner.replace(rollout_steps=128))
    with closing(collector_for(env)) as collector:
        actors = collector.initial_actors(policy, key, queue, task=0)
        steps = jax.device_get(collector.collect(policy, key, actors, queue)[1].transitions)
    assert steps.truncated.any() and steps.terminated.any() and (steps.reward == 1).all()
    moved = steps.next_obs[..., ::2] - steps.obs[..., ::2]  # One Euler step of 0.02 seconds.
    assert np.allclose(moved, 0.02 * steps.obs[..., 1::2], atol=1e-6)
    assert np.abs(steps.obs[steps.episode_start]).max() <= 0.05
    with pytest.raises(ValueError, match="parameter called seed"):
        rlnb.evaluate(rlnb.from_vector(lambda count: pool(num_envs=count)), policy)
    atari = partial(envpool.make_gymnasium, "Breakout-v5", episodic_life=True, reward_clip=True)
    with pytest.raises(ValueError, match=r"episodic_life=True and reward_clip=True.*atari:"):
        rlnb.evaluate(rlnb.from_vector(lambda n, seed: atari(num_envs=n, seed=seed)), lambda obs: 0)
    with pytest.raises(ValueError, match="no batch_size"):
        rlnb.from_vector(lambda count: pool(num_envs=count, batch_size=1))


class Gunner(rlnb.Learner):
    """Acts at random, and reports the greatest reward that it is given."""

    num_envs: int = 2
    rollout_steps: int = 128

    def init(self, key, spaces):
        return jnp.zeros(())

    def act(self, state, key, percept, memory, mode):
        return rlnb.Decision(jax.random.randint(key, percept.task.shape, 0, 6))

    def update(self, state, key, rollout, progress):
        return rlnb.Update(state, 0.0, {"reward": rollout.transitions.reward.max()})


@pytest.mark.integration
def test_atari_reports_whole_games_and_clips_only_for_the_learner():
    run = rlnb.Run("atari:SpaceInvaders", Gunner(), steps=2560, outcomes=["lives"])
    games = run.train(progress=False).episodes
    assert run.metrics.reward.max() == 1 and len(games) > 1 and (games.lives == 0).all()
    assert (games.episode_return % 5 == 0).all() and games.episode_return.min() > 0


@pytest.mark.slow
def test_atari_makes_no_step_of_its_own_between_games():
    env = rlnb.make("atari:Pong", max_num_frames_per_episode=80, noop_max=0, use_fire_reset=False)
    run = rlnb.Run(env, Gunner(), steps=256).train(progress=False)
    assert run.episodes.episode_length.tolist() == [20] * 12 and env.longest_episode() == 20


def test_a_vector_simulator_gets_each_part_of_a_dict_action():
    class Mixed(gymnasium.Env):
        observation_space = gym.Box(0, 1, (1,))
        action_space = gym.Dict(gear=gym.Discrete(2, start=5), speed=gym.Box(10, 11, (1,)))

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), float(action in self.action_space), True, False, {}

    env = rlnb.from_vector(lambda count: gymnasium.vector.SyncVectorEnv([Mixed] * count))
    policy = rlnb.Run(env, rlnb.A2C(num_envs=2, hidden=(4,)), steps=100).policy
    assert rlnb.evaluate(env, policy, episodes=4).episode_return.tolist() == [1] * 4
