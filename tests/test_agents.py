"""Several agents, on probes whose values are known."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym

import rlnb
from rlnb.analysis.trajectories import rollout
from rlnb.core.agents import as_rows
from rlnb.core.losses import Prediction, Target, ppo_loss, standardize
from rlnb.core.normalizers import Moments
from rlnb.curricula.contract import Plan, Played
from rlnb.curricula.learnability import learnability
from rlnb.curricula.regret import max_mc
from rlnb.experience.collector import begin, collect
from rlnb.experience.queue import LevelQueue
from rlnb.experience.scoring import count_wins

KEY = jax.random.key(0)
SMALL = {"hidden": (32,), "num_envs": 8, "rollout_steps": 12, "gamma": 0.5}


class Team(rlnb.Env):
    action_space = gym.Discrete(2)

    def sample_level(self, key):
        return jnp.int32(0)


class Relay(Team):
    """Agent i sees the steps that it has left, i + 1 at first. Each pays 1, and agent 1 succeeds.

    Whatever an agent gets once it has finished is nonsense.
    """

    num_agents, outcomes, max_steps = 3, ("time",), 3
    observation_space = gym.Box(0, 3, (1,))

    def reset(self, key, level):
        return jnp.int32(0), jnp.array([[1.0], [2], [3]])

    def step(self, key, time, action):
        left = jnp.arange(3) - time
        obs, reward = jnp.where(left < 0, jnp.nan, left), jnp.where(left < 0, jnp.nan, 1)
        won = (left == 0) & (jnp.arange(3) == 1)
        info = {"time": time + 1}
        return time + 1, rlnb.Step(obs[:, None], reward, left == 0, success=won, info=info)

    def action_masks(self, time):
        return jnp.repeat((jnp.arange(3) >= time)[:, None], 2, 1)


class Endless(Team):
    """Pays both agents 1 for ever."""

    num_agents, observation_space = 2, gym.Box(0, 1, (1,))

    def reset(self, key, level):
        return level, jnp.zeros((2, 1))

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros((2, 1)), 1.0)


class Cues(Team):
    """Each agent sees a cue once. After two steps, all are paid the share that name their own."""

    num_agents, observation_space, max_steps = 2, gym.Box(-1, 1, (1,)), 2

    def sample_level(self, key):
        return jax.random.rademacher(key, (2,), jnp.float32)

    def reset(self, key, level):
        return (level, jnp.array(False)), level[:, None]

    def step(self, key, state, action):
        cues, last = state
        right = action == (cues > 0)
        step = rlnb.Step(jnp.zeros((2, 1)), last * right.mean(), last, success=right)
        return (cues, jnp.array(True)), step


class Secrets(Cues):
    """One step, which pays each agent what the other saw."""

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros((2, 1)), state[0][::-1], True)


class Hidden(Secrets):
    """Nobody sees the pay, but it is the global state. The episode is cut short, and never ends."""

    state_space = gym.Box(-1, 1, (1,))

    def reset(self, key, level):
        return level[0], jnp.zeros((2, 1))

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros((2, 1)), state, truncated=True)

    def global_state(self, state):
        return state[None]


class Large(Hidden):
    """Nothing that the agents see needs normalising, but the global state does."""

    observation_space, state_space = gym.Discrete(2), gym.Box(500, 1500, (1,))

    def reset(self, key, level):
        return level[0], jnp.zeros(2, int)

    def step(self, key, state, action):
        info = {"own": jnp.arange(2), "shared": state}
        return state, rlnb.Step(jnp.zeros(2, int), state, truncated=True, info=info)

    def global_state(self, state):
        return 1000 + 500 * state[None]


class Coins(Team):
    """A level is each agent's chance of success, which agent i learns after i + 1 steps."""

    num_agents, observation_space, max_steps = 2, gym.Box(0, 1, (1,)), 2

    def sample_level(self, key):
        return jax.random.randint(key, (2,), 0, 3) / 2

    def mutate(self, key, level):
        return level[::-1]

    def reset(self, key, level):
        return (level, jnp.int32(0)), level[:, None]

    def step(self, key, state, action):
        chances, time = state
        won = jax.random.bernoulli(key, chances) & (last := jnp.arange(2) == time)
        return (chances, time + 1), rlnb.Step(chances[:, None], 1.0 * won, last, success=won)


def fixed(env, steps=6):
    policy = rlnb.Policy.from_function(env.spaces, lambda key, obs: 1)
    return policy.replace(learner=policy.learner.replace(rollout_steps=steps))


def played(env, policy, levels):
    queue = LevelQueue.replaying(levels)
    _, rollout, episodes = collect(env, policy, KEY, begin(env, policy, KEY, levels), queue)
    return Played(Plan(queue), rollout, episodes, None, None)


def test_a_level_restarts_when_all_have_finished():
    rlnb.check_env(env := Relay(), steps=8)
    found = played(env, fixed(env), jnp.zeros(1, int))
    steps, episodes = jax.tree.map(np.squeeze, (found.rollout.transitions, found.episodes))
    assert steps.active.tolist() == steps.reward.tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 1]] * 2
    assert steps.obs.tolist() == [[1, 2, 3], [1, 1, 2], [1, 1, 1]] * 2
    assert episodes.ended.tolist() == [0, 0, 1] * 2
    assert episodes.agents.episode_return[-1].tolist() == [1, 2, 3]
    # Each agent's mean of 10 - V over its own steps, where V is the step's number: 10, 9.5 and 9.
    values = jnp.broadcast_to((jnp.arange(6.0) % 3)[:, None, None], (6, 1, 3))
    assert max_mc(found.replace(values=values), jnp.array([10.0])) == pytest.approx(9.5)


def test_evaluation_gives_the_mean_or_each_agent():
    policy = fixed(env := Relay())
    columns = ["episode_return", "episode_length", "success", "time"]
    assert np.allclose(rlnb.evaluate(env, policy, episodes=200)[columns], [2, 3, 1 / 3, 2])
    each = rlnb.evaluate(env, policy, episodes=200, per_agent=True)
    assert each[columns].to_numpy().tolist() == [[1, 1, 0, 1], [2, 2, 1, 2], [3, 3, 0, 3]] * 200
    assert each.agent.tolist()[:4] == [0, 1, 2, 0] and each.episode.tolist()[:4] == [0, 0, 0, 1]
    cut = rlnb.evaluate(env, policy, episodes=1, per_agent=True, max_steps=2)
    np.testing.assert_equal(
        cut[columns].to_numpy(), [[1, 1, 0, 1], [2, 2, 1, 2], [2, 2, 0, np.nan]]
    )


def test_finished_steps_count_in_no_loss_or_moment():
    x = np.random.default_rng(0).normal(size=(7, 4, 5)).astype(np.float32)
    active = x[0] > 0
    whole = ppo_loss(Prediction(*x[:3]), Target(*x[3:], active), entropy_coef=0.1)
    kept = ppo_loss(Prediction(*x[:3, active]), Target(*x[3:, active]), entropy_coef=0.1)
    assert np.allclose(jax.tree.leaves(whole), jax.tree.leaves(kept))
    assert np.allclose(standardize(x[1], active)[active], standardize(x[1][active]), atol=1e-6)
    moments = Moments.empty((7,)).update(jnp.moveaxis(x, 0, -1), jnp.asarray(active))
    assert np.allclose(moments.variance, x[:, active].var(1)) and moments.count == active.sum()


@pytest.mark.integration
@pytest.mark.parametrize(
    "learner",
    [
        rlnb.PPO(**SMALL, lr=1e-2),
        rlnb.VPG(**SMALL, lr=1e-2),
        rlnb.A2C(**SMALL, lr=3e-3),
        rlnb.PQN(**SMALL, lr=1e-2),
    ],
    ids=lambda x: type(x).__name__,
)
def test_agents_that_end_at_different_times(learner):
    run = rlnb.Run(Relay(), learner, steps=4e4).train(progress=False)
    values = run.policy.value(jnp.array([[1.0], [2], [3]]), mask=np.ones((3, 2)))
    assert np.allclose(values, [1, 1.5, 1.75], atol=0.05)
    # Agents act on 1; 2, 1; and 3, 2, 1.
    assert run.policy.normalizers.obs.mean == pytest.approx(10 / 6, abs=1e-3)
    assert np.allclose(run.metrics[["episode_return", "episode_length", "time"]], [2, 3, 2])
    assert run.metrics.episodes.sum() == run.step / 3


@pytest.mark.integration
def test_a_time_limit_bootstraps_a_shared_reward():
    env = rlnb.wrappers.TimeLimit(Endless(), 2)
    run = rlnb.Run(env, rlnb.PPO(**SMALL, lr=1e-2), steps=2e4).train(progress=False)
    assert np.allclose(run.policy.value(jnp.zeros((2, 1))), 2, atol=0.05)
    assert (run.episodes.episode_return == 2).all()


@pytest.mark.integration
@pytest.mark.parametrize(
    "learner",
    [
        rlnb.PPO(**SMALL, lr=1e-2, rnn="gru", rnn_size=8, central_critic=True, last_reward=True),
        rlnb.PQN(**SMALL, lr=1e-2, rnn="gru", rnn_size=8, minibatches=2),
    ],
    ids=["MAPPO", "PQN"],
)
def test_each_agent_has_its_own_memory(learner, tmp_path):
    run = rlnb.Run(Cues(), learner, steps=2e4, dir=tmp_path).train(1e4, progress=False)
    resumed = rlnb.load(tmp_path, env=Cues())
    run.train(progress=False)
    assert run.evaluate(greedy=True).episode_return.mean() == 1
    resumed._trainer.folder = None
    same = jax.tree.map(
        np.array_equal, resumed.train(progress=False).policy.params, run.policy.params
    )
    assert jax.tree.all(same)


def critics_values(run, levels):
    """The values of the first step on each level, as the update sees them: [levels, agents]."""
    policy = run.policy
    rows = as_rows(played(run.env, policy, levels).rollout, run.env.spaces, run.learner.reads_team)
    target = run.learner.targets(policy.state, policy.normalizers.scale(rows.transitions))
    return target.value[0].reshape(-1, 2) * policy.normalizers.reward_unit


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "central", "values"),
    [
        (Secrets(), False, [[0, 0], [0, 0]]),
        (Secrets(), True, [[-1, 1], [-1, -1]]),
        (Hidden(), True, [[2, 2], [-2, -2]]),
        (Large(), True, [[2, 2], [-2, -2]]),
    ],
    ids=["independent", "observations", "global state", "large state"],
)
def test_only_a_central_critic_values_what_others_see(env, central, values):
    run = rlnb.Run(env, rlnb.PPO(**SMALL, lr=1e-2, central_critic=central), steps=2e4)
    found = critics_values(run.train(progress=False), jnp.array([[1.0, -1], [-1, -1]]))
    assert np.allclose(found, values, atol=0.05 if central else 0.15)


def test_each_row_has_its_own_agents_info():
    run, levels = rlnb.Run(Large(), rlnb.PPO(**SMALL), steps=96), jnp.array([[1.0, 0], [-1, 0]])
    rows = as_rows(played(run.env, run.policy, levels).rollout, run.env.spaces, False)
    assert rows.transitions.info["own"][0].tolist() == [0, 1, 0, 1]
    assert rows.transitions.info["shared"][0].tolist() == [1, 1, -1, -1]
    assert "per agent" in run.summary().value["agents"]


def test_learnability_is_summed_over_agents():
    levels = jnp.array([[0.5, 0.5], [0.5, 1], [0, 1]])
    found = count_wins(env := Coins(), fixed(env), KEY, levels, 2000)
    assert found.episodes.tolist() == [1000] * 3
    assert np.allclose(learnability(found.wins, found.episodes), [0.5, 0.25, 0], atol=0.01)
    assert np.allclose(found.success_rate, [0.5, 0.75, 0.5], atol=0.04)


@pytest.mark.integration
def test_sfl_keeps_the_levels_on_which_every_agent_is_unsure():
    sfl = rlnb.SFL(num_levels=256, buffer_size=4, shortlist=32, score_steps=200, screen_steps=12)
    run = rlnb.Run(Coins(), rlnb.A2C(**SMALL), sfl, steps=192).train(progress=False)
    assert run.buffer_levels.arrays.tolist()[0] == [0.5, 0.5]
    assert run.buffer.learnability[0] == pytest.approx(0.5, abs=0.03)
    assert run.worst_case(100, episodes=4, percents=(1,)).success[0] <= 0.5


@pytest.mark.integration
def test_accel_scores_each_level():
    accel = rlnb.ACCEL(buffer_size=8, score="pvl")
    run = rlnb.Run(Coins(), rlnb.A2C(**SMALL), accel, steps=2000).train(progress=False)
    assert (run.metrics.unknown_share == 0).all() and run.metrics.replayed.max() == 1
    levels = rlnb.LevelSet(run.env, jnp.array([[0.5, 0.5], [0, 1]]))
    scores = rlnb.level_scores(run.env, run.policy, levels, steps=400)
    assert np.allclose(scores.learnability, [0.5, 0], atol=0.02) and scores.maxmc.notna().all()
    assert (run.buffer.best_return <= np.ceil(run.buffer_levels.arrays).mean(1)).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rlnb.Run(Relay(), rlnb.DQN(), steps=1e4), "DQN is for a single agent.*PPO"),
        (lambda: rlnb.Run(Relay(), rlnb.PPO(), steps=1e4, bonus=rlnb.RND()), "bonus is for a"),
        (lambda: rlnb.Run("CartPole", rlnb.PPO(central_critic=True), steps=1e4), "has one"),
        (lambda: rlnb.PPO(central_critic=True, shared=True), "layers of its own"),
        (lambda: rlnb.record(Relay(), lambda obs: 0, 1), "data set is for a single"),
        (lambda: rlnb.to_gymnasium(Relay()), "single agent"),
        (lambda: rlnb.wrappers.FrameStack(Relay(), 3), "single agent"),
        (lambda: rlnb.check_env(type("Four", (Relay,), {"num_agents": 4})()), "num_agents say"),
        (lambda: rlnb.check_env(type("No", (Hidden,), {"state_space": None})()), "its Box"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_trajectory_gives_each_agents_own():
    (episode,) = rollout(env := Relay(), fixed(env))
    assert (len(episode), episode.episode_return, episode.outcomes) == (3, 2, {"time": 2})
    own = [(len(x), x.episode_return, x.success, x.outcomes["time"]) for x in episode.agents]
    assert own == [(1, 1, False, 1), (2, 2, True, 2), (3, 3, False, 3)]
    assert episode.agents[1].states.tolist() == [0, 1, 2]


@pytest.mark.integration
def test_the_views_and_the_export_follow_one_agent(tmp_path):
    env = rlnb.make("Navigation", robots=2, beams=4, discrete=True, repeat=5, max_ticks=20)
    run = rlnb.Run(env, rlnb.PPO(**SMALL, central_critic=True), steps=96)
    entries = json.loads(run.player().data)["episodes"]
    assert [x["title"] for x in entries] == ["level 0, agent 0", "level 0, agent 1"]
    chosen = run.explore(agent=1).selection.episode
    assert chosen.agent == 1 and chosen.steps.obs.shape == (len(chosen), 9)
    assert run.video().frames.ndim == 4
    for view in "episode", "failures", "why":
        assert run.explore(env.sample_levels(1), view, agent=1).figure.axes
    text = "env: Navigation\nrobot: 0,0 > 0,2\nrobot: 0,2 < 1,0\n...\n..."
    (file := tmp_path / "a.txt").write_text(text)
    editor = run.explore(file, "editor", agent=1)
    editor.stroke([(1, 0), (1, 1)])  # No wall is drawn on a goal.
    editor["tool"].value = "agent"
    editor.stroke([(0, 0), (0, 1)])
    editor.stroke([(0, 1), (0, 2)])  # Nor does one robot take another's place.
    assert editor.trial.rows == ["..g", "G#."] and editor.trial.others == [[0, 1, 0]]
    session = pytest.importorskip("onnxruntime").InferenceSession(run.policy.export(tmp_path / "a"))
    (actions,) = session.run(None, {"obs": chosen.steps.obs})
    assert np.array_equal(actions, run.policy.act(chosen.steps.obs)[0])
