"""XQC, and the memory, priorities and atoms of DQN and SAC, as parts of a run."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from helpers import assert_close_runs, assert_same_run

import rlnb
from rlnb import XQC
from rlnb.training import update
from rlnb.utils.errors import NonFiniteError
from rlnb.utils.trees import select, take

integration, slow = pytest.mark.integration, pytest.mark.slow
TINY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 8, "gradient_steps": 2}
TINY |= {"minibatch_size": 16, "learning_starts": 64, "buffer_size": 128}
SMALL_XQC = XQC(**TINY, actor_hidden=(8,), atoms=11)
MEMORY = {"rnn_size": 4, "sequence_length": 4, "burn_in": 2, "n_step": 2}
RAINBOW = rlnb.DQN(**TINY, **MEMORY, rnn="lstm", prioritized=True, atoms=11)
RUNS = {
    "xqc": ("Pendulum", SMALL_XQC),
    "dqn": ("CartPole", RAINBOW),
    "sac": ("Pendulum", rlnb.SAC(**TINY, **MEMORY, rnn="gru")),
}


def trained(env, learner, steps=256, **options):
    return rlnb.Run(env, learner, steps=steps, **options).train(progress=False)


@integration
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_exactly_and_exports(name, tmp_path):
    whole = trained(*RUNS[name])
    rlnb.Run(*RUNS[name], steps=256, dir=tmp_path / "run").train(144, progress=False)
    assert_same_run(whole, rlnb.load(tmp_path / "run").train(progress=False), tmp_path)
    assert np.isfinite(whole.metrics.loss.iloc[-1])
    assert whole.policy.export(tmp_path / "agent.onnx").exists()  # It compares the actions.


@slow
@pytest.mark.parametrize("name", RUNS)
def test_a_sweeps_member_is_the_run_alone_and_can_be_explored(name, tmp_path):
    member = rlnb.sweep(*RUNS[name], steps=128, seeds=2, progress=False).runs[1]
    added = {k: x for k, x in member.settings.items() if k.startswith("eval_")}
    alone = trained(*RUNS[name], steps=128, seed=1, **added)
    assert_close_runs(member, alone, tmp_path, 1e-3)
    explorer = alone.explore()
    assert all(len(explorer[view].outputs()["image/png"]) > 4000 for view in explorer.names)


class Lamp(rlnb.Env):
    """One step. The picture is bright on the left or the right, and the action should say which."""

    observation_space = gym.Box(0, 255, (4, 4, 3), np.uint8)
    action_space = gym.Box(-1, 1, (1,))

    def sample_level(self, key):
        return jax.random.rademacher(key, ())

    def reset(self, key, level):
        lit = (jnp.arange(4) >= 2) == (level > 0)
        return level, jnp.broadcast_to(lit[:, None] * jnp.uint8(255), (4, 4, 3))

    def step(self, key, state, action):
        return state, rlnb.Step(self.reset(key, state)[1], action[0] * state, terminated=True)


@integration
def test_xqc_learns_from_pixels():
    run = trained(Lamp(), SMALL_XQC.replace(lr=0.01, gradient_steps=16), steps=640)
    assert run.evaluate(episodes=8, greedy=True).episode_return.min() > 0.7


class Upfront(rlnb.probes.Constant):
    """The first action pays 6 or 10, and then every step pays 1."""

    def step(self, key, state, action):
        reward = jnp.where(state == 0, 6.0 + 4 * action, 1.0)
        return state + 1, rlnb.Step(jnp.ones(1), reward, jax.random.bernoulli(key, 0.01))


@integration
def test_atoms_hold_a_value_above_every_running_return():
    options = {"hidden": (16,), "lr": 0.01, "n_step": 1, "target_period": 10, "final_epsilon": 1}
    run = trained(Upfront(), rlnb.DQN(atoms=51, gamma=0.9, **options), steps=20_000)
    stream = 0.9 * 0.99 / (1 - 0.9 * 0.99)
    assert np.allclose(run.policy.q_values([[0.0]]), [6 + stream, 10 + stream], atol=1)


class Steady(rlnb.probes.Constant):
    action_space = gym.Box(-1, 1, (1,))


@integration
def test_xqcs_atoms_reach_a_value_that_no_episode_lasts_long_enough_to_collect():
    fixed = {"temperature": 1e-6, "learn_temperature": False, "gamma": 0.9, "tau": 0.2}
    learner = SMALL_XQC.replace(**fixed, lr=0.05, final_lr_fraction=0.02, gradient_steps=32)
    run = trained(rlnb.wrappers.TimeLimit(Steady(), 2), learner, steps=1600)
    assert run.policy.value([[0.0]])[0] == pytest.approx(1 / (1 - 0.9), rel=0.03)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: "Pendulum", marks=integration, id="compiled"),
        pytest.param(lambda: "gymnasium:Pendulum-v1", marks=integration, id="host"),
        pytest.param(
            lambda: rlnb.from_vector(lambda n: gymnasium.make_vec("Pendulum-v1", n)),
            marks=slow,
            id="vector",
        ),
    ],
)
def test_xqc_holds_its_noise_in_training(make):
    class Noise(XQC):
        def select_action(self, state, key, obs, mode):
            return jax.random.uniform(key, (len(obs), 1, 1))

    sizes = {"noise_steps": 2, "rollout_steps": 100, "learning_starts": 400, "buffer_size": 2400}
    state = trained(make(), Noise(**SMALL_XQC.options() | sizes), steps=2200).policy.state
    held = np.diff(state.replay.steps.action[0, :1100, 0, 0]) == 0
    # None in the warm-up. Then one draw in five lasts two steps.
    assert not held[:199].any() and held[200:].mean() == pytest.approx(1 / 6, abs=0.04)


@integration
@pytest.mark.parametrize("rnn", ["gru", pytest.param("lstm", marks=slow)])
def test_replayed_features_are_those_of_acting_from_each_episodes_start(rnn):
    """The weights stand still, episodes end in both ways, and the ring has wrapped around."""
    raw = {"normalize_obs": False, "normalize_reward": False, "lr": 0}
    learner = rlnb.DQN(**TINY | MEMORY | raw, rnn=rnn)
    state = trained(rlnb.wrappers.TimeLimit(rlnb.make("CartPole"), 14), learner).policy.state
    state = state.replace(target=jax.tree.map(jnp.copy, state.params["critic"]))
    steps = state.replay.read(0, *np.mgrid[:64, :2])  # Two whole turns, so in order of time.
    assert steps.terminated.any() and (steps.truncated > steps.terminated).any()

    @jax.jit
    def played(steps):
        def step(memory, x):
            memory = select(x.episode_start, learner.initial_memory(state, 2), memory)
            now, memory = learner.recall(state, x.obs, memory)
            memory = learner.with_action(state, memory, x.action)
            return memory, (now, learner.recall(state, x.next_obs, memory)[0])

        return jax.lax.scan(step, take(steps.extras, 0), steps)[1]

    now, after = jax.device_get(played(steps))
    batch = jax.jit(lambda: learner.draw_batch(state, jax.random.key(0), 500, 0))()
    obs, ended = np.asarray(steps.obs), np.asarray(steps.ended)
    time, env = np.array([np.argwhere((obs == x[:4]).all(-1))[0] for x in np.array(batch.obs)]).T
    last = time + ~ended[time, env]
    np.testing.assert_allclose(batch.obs, now[time, env], atol=1e-5)
    np.testing.assert_allclose(batch.next_obs, after[last, env], atol=1e-5)
    np.testing.assert_allclose(batch.target_obs, batch.next_obs, atol=1e-6)
    np.testing.assert_allclose(batch.reward, 1 + learner.gamma * (last - time), rtol=1e-6)
    assert ((batch.discount == 0) == steps.terminated[last, env]).all()
    assert time.min() == learner.burn_in and ended[last, env].any()


class Lottery(rlnb.probes.Constant):
    """One step, which pays 10 one time in ten."""

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros(1), 10.0 * jax.random.bernoulli(key, 0.1), True)


@integration
def test_priorities_are_the_errors_and_their_weights_keep_the_mean():
    options = {"minibatch_size": 256, "buffer_size": 512, "gradient_steps": 16, "lr": 0.1}
    options |= {"prioritized": True, "priority_exponent": 1.0, "final_lr_fraction": 0}
    learner = rlnb.DQN(**TINY | options, final_epsilon=1, normalize_reward=False)
    policy = trained(Lottery(), learner.replace(importance_exponent=1), steps=512).policy
    steps, q = take(policy.state.replay.steps, 0), np.asarray(policy.q_values([[0.0]])[0])
    # Without weights, errors of 9 and 1 would be drawn equally often, and Q would settle at 2.5.
    assert q.mean() == pytest.approx(steps.reward.mean(), abs=0.25)
    ratios = (
        policy.state.replay.priorities.levels[0].ravel()
        / abs(steps.reward - q[steps.action]).ravel()
    )
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


@integration
def test_on_gymnasium_priorities_change_in_place_and_a_held_policy_keeps_its_own(monkeypatch):
    learner = rlnb.DQN(**TINY, prioritized=True)
    whole = trained("gymnasium:CartPole-v1", learner).policy.state.replay.priorities
    run = rlnb.Run("gymnasium:CartPole-v1", learner, steps=256).train(128, progress=False)
    held, original, used_up = run.policy.state.replay.priorities, update.one_update, []
    before = np.array(held.levels[0])

    def spy(components, state, *arguments):
        result = original(components, state, *arguments)
        used_up.append(state.learner.replay.priorities.levels[0].is_deleted())
        return result

    monkeypatch.setattr(update, "one_update", spy)
    found = run.train(progress=False).policy.state.replay.priorities
    assert used_up == [True] * 8 and np.array_equal(held.levels[0], before)
    assert np.array_equal(found.levels[0], whole.levels[0]) and len(np.unique(found.levels[0])) > 50


@integration
def test_a_nan_on_gymnasium_leaves_a_prioritized_run_whole(tmp_path):
    def make():
        rewards = iter([1.0] * 100 + [np.nan] * 100)
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("CartPole-v1"), lambda _: next(rewards)
        )

    run = rlnb.Run(make, rlnb.DQN(**TINY, prioritized=True), steps=256)
    with pytest.raises(NonFiniteError):
        run.train(progress=False)
    assert run.step == 192 and np.isfinite(run.policy.state.replay.priorities.levels[-1]).all()
    run.save(tmp_path)


def test_what_cannot_work_is_refused():
    for base in XQC(), rlnb.DQN(atoms=5), rlnb.DQN(prioritized=True), rlnb.SAC(rnn="gru"):
        with pytest.raises(ValueError, match="has no task heads"):
            rlnb.OWL(base)
    for other in {"variance": True}, {"huber_delta": 1.0}, {"normalize_reward": False}:
        with pytest.raises(ValueError, match=f"Leave out {next(iter(other))}"):
            rlnb.DQN(atoms=5, **other)
    for learner in rlnb.DQN(prioritized=True), rlnb.SAC(rnn="gru"):
        with pytest.raises(ValueError, match="or data="):
            learner.with_head_start(data=True, weights=False)
