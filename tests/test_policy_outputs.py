"""distrax policies, mixed actions, auxiliary losses, the last action and reward, and target_kl."""

import subprocess
import sys

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_run
from scipy import stats

import rlnb
from rlnb import probes
from rlnb.core.distrax_policies import in_env_units, policy_distribution, to_distrax
from rlnb.core.distributions import action_distribution, action_noise, output_size
from rlnb.core.normalizers import Normalizers
from rlnb.core.spaces import Spaces, action_rows, to_env_action

KEY = jax.random.key(0)
SMALL = {"num_envs": 16, "rollout_steps": 8, "lr": 0.02, "gamma": 0.9}
OBS = np.float32([[0], [1]])
BOX = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
MIXED = spaces.Dict(
    pedal=spaces.Box(2, 6, (1,)),
    gear=spaces.Discrete(3, start=-1),
    rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[5, 0])]),
)


def untrained(learner, actions):
    both = Spaces(spaces.Box(-1, 3, (1,)), actions)
    state = jax.jit(learner.init, static_argnums=1)(KEY, both)
    return rlnb.Policy(learner, state, Normalizers(), both)


class Driver(probes.RandomGoal):
    """One step. The best gear is the observation, and the best pedal 3 or 5 with it."""

    @property
    def action_space(self):
        return MIXED

    def step(self, key, state, action):
        lights, dials = action["rest"]
        right = jnp.float32(action["gear"] == state) + (lights == np.array([1, 0])).sum()
        right += (dials == np.array([6, 2])).sum()
        reward = right - 5 - jnp.abs(action["pedal"][0] - 3 - 2 * state)
        return state, rlnb.Step(jnp.zeros(1), reward, terminated=True)


def assert_drives(policy):
    action = policy.act(OBS)[0]
    assert action["gear"].tolist() == [0, 1]
    assert np.allclose(action["pedal"], [[3], [5]], atol=0.4)
    assert [x.tolist() for x in action["rest"]] == [[[1, 0]] * 2, [[6, 2]] * 2]


def test_a_mixed_action_is_a_member_and_its_density_is_the_product_of_its_parts():
    outputs = np.random.default_rng(0).normal(size=(1, 1, output_size(MIXED))).astype("float32")

    @jax.jit
    def draw(outputs):
        policy = action_distribution(MIXED, jnp.tile(outputs, (1, 3000, 1)), -3.0)
        raw = policy.given(action_noise(MIXED, KEY, 3000))
        action = to_env_action(MIXED, raw[0])
        peer = in_env_units(MIXED, to_distrax(policy))
        return action, policy.log_prob(raw)[0], policy.entropy()[0, 0], peer.log_prob(action)

    outputs[..., 3] = 0.5  # The pedal's mean, far from where it is clipped.
    action, log_prob, entropy, peer = jax.device_get(draw(outputs))
    assert all(map(MIXED.contains, action_rows(MIXED, jax.tree.leaves(action))[:200]))
    assert np.allclose(log_prob - np.log(2), peer, atol=1e-3)  # The pedal's range is twice as wide.
    assert abs(-log_prob.mean() - entropy) < 0.1
    gears = np.exp(outputs[0, 0, :3])
    assert np.allclose(np.bincount(action["gear"] + 1) / 3000, gears / gears.sum(), atol=0.03)


@pytest.mark.integration
def test_mixed_actions_learn_with_a_beta_and_the_run_saves_draws_and_evaluates(tmp_path):
    learner = rlnb.PPO(**SMALL, hidden=(16,), action_distribution="beta", epochs=2)
    run = rlnb.Run(Driver(), learner, steps=20_000, dir=tmp_path / "run").train(progress=False)
    assert_drives(run.policy)
    loaded = rlnb.load(run.dir, env=Driver())
    assert_same_run(run, loaded, tmp_path)
    mode = loaded.policy.distribution(OBS).mode()
    assert jax.tree.all(jax.tree.map(np.allclose, mode, run.policy.act(OBS)[0]))


@pytest.mark.slow
@pytest.mark.parametrize("learner", [rlnb.VPG, rlnb.A2C, rlnb.PPO])
@pytest.mark.parametrize("path", ["compiled", "gymnasium"])
def test_mixed_actions_learn(learner, path, tmp_path):
    rlnb.check_env(Driver(), steps=4)
    env = Driver() if path == "compiled" else lambda: rlnb.to_gymnasium(Driver())
    options = SMALL | {"hidden": (16,), "lr": 0.01, "initial_log_std": -1}
    run = rlnb.Run(env, learner(**options), steps=20_000).train(progress=False)
    assert_drives(run.policy)
    assert run.evaluate(episodes=8, greedy=True).episode_return.mean() > -0.4
    (episode,) = run.rollout()
    assert all(map(MIXED.contains, action_rows(MIXED, jax.tree.leaves(episode.steps.action))))
    if learner is rlnb.PPO:
        assert run.report(tmp_path / "report.html").exists()


@pytest.mark.integration
def test_gymnasium_gets_members_of_its_own_space():
    seen = []

    def make():
        env = rlnb.to_gymnasium(Driver())
        step = env.step
        env.step = lambda action: seen.append(action) or step(action)
        return env

    rlnb.Run(make, rlnb.A2C(hidden=(), num_envs=2), steps=1).train(progress=False)
    assert seen and all(map(MIXED.contains, seen))


@pytest.mark.parametrize("learner", [rlnb.DQN, rlnb.PQN, rlnb.SAC, rlnb.DreamerV1, rlnb.DreamerV3])
def test_other_learners_refuse_mixed_actions_by_name(learner):
    with pytest.raises(ValueError, match=r"needs .*not Dict.*PPO"):
        rlnb.Run(Driver(), learner(), steps=1)


def squashed(x):
    return distrax.Transformed(distrax.Normal(x[..., :1], jnp.exp(x[..., 1:2])), distrax.Tanh())


def mixture(x):
    peaks = distrax.Normal(x[..., None, :2], jnp.exp(x[..., None, 2:4] - 1))
    return distrax.MixtureSameFamily(distrax.Categorical(x[..., None, 4:]), peaks)


FAMILIES = {
    "beta": lambda x: distrax.Beta(jnp.exp(x[..., :1]), jnp.exp(x[..., 1:2])),
    "squashed": squashed,
    "mixture": mixture,
    "full": lambda x: distrax.MultivariateNormalTri(x[..., :1], jnp.exp(x[..., 1:2, None])),
    "normal": lambda x: distrax.Normal(x[..., :1], jnp.exp(x[..., 1:2])),
}


class Own(nn.Module):
    family: str

    @nn.compact
    def __call__(self, obs, memory, start):
        return rlnb.Heads(FAMILIES[self.family](nn.Dense(6)(obs)), nn.Dense(1)(obs)[..., 0]), memory


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_network_may_return_a_distrax_distribution(family, tmp_path):
    env, learner = probes.ContinuousTarget(), rlnb.PPO(**SMALL, network=Own(family))
    run = rlnb.Run(env, learner, steps=12_000, dir=tmp_path / "run").train(6000, progress=False)
    loaded = rlnb.load(run.dir, learner=learner).train(progress=False)
    assert abs(loaded.policy.act(OBS[:1])[0] - 5) < 0.3
    assert loaded.metrics.entropy.iloc[-1] < loaded.metrics.entropy.iloc[0] - 0.5
    many = np.zeros((2000, 1), np.float32)
    given = loaded.policy.distribution(many).sample(seed=jax.random.key(1))
    acted = loaded.policy.act(many, key=KEY)[0]
    assert stats.ks_2samp(np.clip(given, 2, 6)[:, 0], acted[:, 0]).pvalue > 0.001


@pytest.mark.parametrize("family", ["beta", "squashed"])
def test_a_sample_on_the_bound_has_a_finite_gradient(family):
    def score(outputs):
        policy = policy_distribution(spaces.Box(-1, 1, (1,)), FAMILIES[family](outputs))
        return policy.log_prob(np.float32([[[-1], [1]]])).sum()

    found = jax.jit(jax.value_and_grad(score))(np.ones((1, 2, 2), np.float32))
    assert all(np.isfinite(x).all() for x in found)


def test_any_distribution_over_choices_becomes_a_table():
    chances = np.float32([[[0.2, 0.9]]])
    coins = distrax.Independent(distrax.Bernoulli(probs=chances), 1)
    found = jax.jit(lambda: policy_distribution(spaces.MultiBinary(2), coins).probs)
    assert np.allclose(found()[..., 1], chances)


@pytest.mark.parametrize(
    ("learner", "actions"),
    [
        (rlnb.DQN(hidden=(4,), buffer_size=2048, eval_epsilon=0.3), spaces.Discrete(3, start=4)),
        pytest.param(rlnb.SAC(hidden=(4,), buffer_size=2048), BOX, marks=pytest.mark.integration),
        pytest.param(rlnb.PQN(hidden=(4,)), spaces.Discrete(3), marks=pytest.mark.slow),
        pytest.param(rlnb.PPO(rnn="gru", initial_log_std=-2), BOX, marks=pytest.mark.slow),
    ],
    ids=["dqn", "sac", "pqn", "ppo"],
)
def test_the_distribution_is_the_one_that_act_samples(learner, actions):
    policy, many = untrained(learner, actions), np.ones((2000, 1), np.float32)
    given = policy.distribution(many)
    assert isinstance(given, distrax.Distribution)
    sample, acted = (
        jax.jit(lambda x: x.sample(seed=jax.random.key(1)))(given),
        policy.act(many, key=KEY)[0],
    )
    assert sample.shape == acted.shape
    assert np.all(stats.ks_2samp(*jax.device_get((sample, acted)), method="asymp").pvalue > 0.001)


def test_a_learner_with_no_distribution_says_so():
    policy = rlnb.Policy.from_function(probes.Counter().spaces, lambda key, obs: 0)
    with pytest.raises(TypeError, match="no action distribution"):
        policy.distribution(OBS)


@pytest.mark.slow
def test_distrax_is_not_imported_until_it_is_used(tmp_path):
    code = f"""import sys, rlnb
run = rlnb.Run("Pendulum", rlnb.PPO(), steps=1, dir={str(tmp_path)!r}).train(progress=False)
rlnb.load(run.dir)
assert "distrax" not in sys.modules
for _ in range(2):  # The first import is inside a trace, and must keep nothing of it.
    run = rlnb.Run("Pendulum", rlnb.PPO(action_distribution="beta", hidden=(_ + 1,)), steps=1)
    run.train(progress=False).policy.distribution([[1.0, 0.0, 0.0]]).entropy()"""
    subprocess.run([sys.executable, "-c", code], check=True)


class Guessing(nn.Module):
    """Has a weight that only an auxiliary loss can move."""

    @nn.compact
    def __call__(self, obs, memory, start):
        guess = nn.Dense(1, name="guess")(obs)
        return rlnb.Heads(
            nn.Dense(2)(obs), nn.Dense(1, name="critic")(obs)[..., 0], aux=guess
        ), memory


def next_obs_error(guess, steps):
    return (guess - steps.next_obs) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("learner", [rlnb.VPG, rlnb.A2C, rlnb.PPO])
def test_an_auxiliary_loss_trains_its_outputs_by_its_weight(learner):
    def trained(weight):
        options = {"network": Guessing(), "aux_loss": next_obs_error, "aux_coef": weight}
        return rlnb.Run(probes.Counter(), learner(**SMALL, **options), steps=40_000).train(
            progress=False
        )

    run, idle = trained(1), trained(0)
    assert np.allclose([x.item() for x in run.policy.params["guess"].values()], 1, atol=0.05)
    assert run.metrics.aux_loss.iloc[-1] < 0.01 and idle.policy.params["guess"]["bias"] == 0


def test_an_auxiliary_loss_needs_outputs():
    with pytest.raises(ValueError, match="aux_loss needs"):
        rlnb.Run(probes.Counter(), rlnb.PPO(aux_loss=next_obs_error), steps=1)


class Tipped(probes.Constant):
    """Pays the action plus 1 and shows nothing. Its bonus must not reach the network's input."""

    def step(self, key, state, action):
        return state, rlnb.Step(jnp.zeros(1), 1.0 + action)

    def shape_rewards(self, shared, steps):
        return shared, steps.reward + 100


class Reader(nn.Module):
    """Its value is the last reward plus ten times the last action, and its policy reads both."""

    @nn.compact
    def __call__(self, obs, memory, start):
        last = obs[1]
        return rlnb.Heads(nn.Dense(2)(last), last @ np.float32([0, 10, 1])), memory


class Audited(rlnb.A2C):
    def update(self, state, key, rollout, progress):
        steps, target = rollout.transitions, self.targets(state, rollout.transitions)
        after = 1 + 11 * steps.action
        before = jnp.where(steps.episode_start[1:], 0, after[:-1])
        errors = {
            "acting": steps.extras.value[1:] - before,
            "replay": self.predict(state, rollout).log_prob - steps.extras.log_prob,
            "bootstrap": target.returns - (101 + steps.action + self.gamma * after),
        }
        return rlnb.Update(state, 0.0, {name: jnp.abs(x).max() for name, x in errors.items()})


def test_the_last_action_and_reward_are_the_same_in_acting_replay_and_bootstrap():
    options = {"last_action": True, "last_reward": True, "normalize_reward": False}
    learner = Audited(network=Reader(), gae_lambda=0, rollout_steps=4, **options)
    run = rlnb.Run(rlnb.wrappers.TimeLimit(Tipped(), 3), learner, steps=192).train(progress=False)
    assert run.metrics[["acting", "replay", "bootstrap"]].max(axis=None) < 1e-4
    action, memory = run.policy.act(OBS)
    assert np.allclose(run.policy.value(OBS, memory, reward=7), 7 + 10 * action)
    for method in (run.policy.act, run.policy.value, run.policy.distribution):
        with pytest.raises(ValueError, match="needs reward="):
            method(OBS, memory)


class TwoArms(probes.RandomGoal):
    """Five pulls, of which those of one hidden arm pay."""

    def reset(self, key, level):
        return (level, 0 * level), jnp.zeros(1)

    def step(self, key, state, action):
        arm, pulls = state[0], state[1] + 1
        return (arm, pulls), rlnb.Step(jnp.zeros(1), jnp.float32(action == arm), pulls == 5)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["compiled", "gymnasium"])
def test_with_the_last_action_and_reward_an_agent_finds_the_arm_that_pays(path, tmp_path):
    env = TwoArms() if path == "compiled" else lambda: rlnb.to_gymnasium(TwoArms())
    options = SMALL | {"lr": 0.005, "hidden": (16,), "layer_norm": True, "activation": "gelu"}
    options |= {"rnn": "gru", "rnn_size": 8} if path == "compiled" else {}
    learner = rlnb.PPO(**options, last_action=True, last_reward=True)
    run = rlnb.Run(env, learner, steps=12_000, dir=tmp_path / "run").train(progress=False)
    assert set(run.evaluate(episodes=32, greedy=True).episode_return) == {4, 5}
    assert_same_run(run, rlnb.load(run.dir, env=env), tmp_path)
    assert run.report(tmp_path / "report.html").exists()


@pytest.mark.integration
def test_target_kl_stops_an_update_and_changes_nothing_until_then():
    def trained(**options):
        learner = rlnb.PPO(**SMALL, hidden=(), minibatches=1, **{"epochs": 4} | options)
        return rlnb.Run(probes.RandomGoal(), learner, steps=1).train(progress=False)

    tight, loose, one = trained(target_kl=1e-7), trained(target_kl=9), trained(epochs=1)
    assert [x.metrics.step_fraction[0] for x in (tight, loose)] == [0.25, 1]
    assert jax.tree.all(jax.tree.map(np.allclose, tight.policy.params, one.policy.params))
    assert 0 < tight.metrics.kl[0] < loose.metrics.kl[0]
    assert np.isclose(tight.metrics.entropy[0], np.log(2), atol=0.01)  # A mean of those tried.


@pytest.mark.slow
def test_each_member_of_a_sweep_stops_at_its_own_target_kl():
    learner = rlnb.PPO(**SMALL, hidden=(), minibatches=1, action_distribution="beta")
    grid = {"target_kl": [1e-7, 9.0]}
    done = rlnb.sweep(Driver(), learner, steps=1, seeds=1, grid=grid, together=2, progress=False)
    assert done.metrics.sort_values("target_kl").step_fraction.tolist() == [0.25, 1]
