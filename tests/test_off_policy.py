"""What replay learners promise as parts of a run, and what their presets reach."""

import jax
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box
from helpers import assert_same_run, python

import rlnb
from rlnb.core.learner import Percept
from rlnb.experience.replay import sample_batch
from rlnb.learners.off_policy.dqn import DQN
from rlnb.learners.off_policy.sac import SAC

TINY = {"hidden": [8], "num_envs": 4, "learning_starts": 32, "buffer_size": 96, "steps": 480}
TINY |= {"steps_per_task": 64, "eval_every": None, "eval_levels": None, "samples": 16}


@pytest.mark.integration
def test_owl_resumes_exactly_in_a_new_process(tmp_path):
    whole = rlnb.preset("crossing-owl", **TINY).train(progress=False)
    rlnb.preset("crossing-owl", dir=tmp_path / "run", **TINY).train(160, progress=False)
    python("import rlnb, sys; rlnb.load(sys.argv[1]).train(progress=False)", tmp_path / "run")
    assert_same_run(whole, rlnb.load(tmp_path / "run"), tmp_path)
    assert whole.metrics.penalty.iloc[-1] > 0
    with pytest.raises(ValueError, match="head"):
        whole.evaluate("crossing-five", head=5)


@pytest.mark.integration
@pytest.mark.parametrize(("name", "learner"), [("CartPole", DQN), ("Pendulum", SAC)])
def test_replay_learners_train_on_gymnasium(name, learner):
    options = learner(hidden=(8,), num_envs=2, learning_starts=64, buffer_size=600)
    run = rlnb.Run(f"gymnasium:{name}-v1", options, steps=600).train(progress=False)
    stored = jax.tree.map(lambda x: np.asarray(x[0]), run.policy.state.replay.steps)
    assert np.array_equal(stored.episode_start[1:], stored.ended[:-1]) and stored.ended.any()
    assert np.isfinite(run.metrics.loss.iloc[-1]) and len(run.evaluate(episodes=2)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "bar"), [("cartpole-dqn", 475), ("pendulum-sac", -200)])
def test_presets_for_one_task(name, bar):
    run = rlnb.preset(name).train(progress=False)
    assert run.evaluate(greedy=True).episode_return.mean() >= bar


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crossing", "swapped"])
def test_owl_solves_five_tasks(name):
    runs = [rlnb.preset(f"{name}-owl", seed=seed).train(progress=False) for seed in range(3)]
    for head, bar in ((None, 0.8), (range(5), 0.9)):
        results = [run.evaluate(f"{name}-five", head=head).success.mean() for run in runs]
        assert np.mean(results) >= bar


@pytest.mark.slow
def test_owl_beats_any_policy_that_is_blind_to_the_pendulums_target():
    run = rlnb.preset("pendulum-owl").train(progress=False)
    assert run.evaluate("pendulum-sides").episode_return.mean() > -250


@pytest.mark.parametrize("kind", [rlnb.DQN, rlnb.SAC])
def test_layer_norm_bounds_the_values_of_observations_far_from_any_seen(kind):
    spaces = rlnb.make("CartPole" if kind is rlnb.DQN else "Pendulum").spaces
    near = np.random.default_rng(0).normal(size=(8, *spaces.observation.shape))

    def growth(layer_norm):
        learner = kind(hidden=(8,), buffer_size=1000, layer_norm=layer_norm)
        state = jax.eval_shape(lambda key: learner.init(key, spaces), jax.random.key(0))
        rng = np.random.default_rng(1)
        params = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), state.params)
        state = state.replace(params=params)
        values = jax.jit(lambda obs: learner.value(state, Percept(obs, None, None, None), None))
        return np.abs(values(1e6 * near)).mean() / np.abs(values(1e3 * near)).mean()

    assert growth(True) == pytest.approx(1, rel=0.05) and growth(False) > 500


class Far(rlnb.Env):
    """The observation is 1000 ± 1, and an action pays 1 less its squared distance from the ±."""

    observation_space = Box(990, 1010, (1,))
    action_space = Box(-1, 1, (1,))

    def sample_level(self, key):
        return jax.random.uniform(key, (1,), minval=999, maxval=1001)

    def reset(self, key, level):
        return level, level

    def step(self, key, state, action):
        return state, rlnb.Step(state, 1 - (action[0] + 1000 - state[0]) ** 2, terminated=True)


@pytest.fixture(scope="module")
def far():
    options = {"hidden": (16,), "minibatch_size": 32, "learning_starts": 64, "lr": 0.01}
    learner = SAC(normalize_obs=True, policy_delay=4, temperature=0.01, **options)
    return rlnb.Run(Far(), learner, steps=1200).train(progress=False)


def test_a_buffer_keeps_raw_observations_and_samples_them_as_the_policy_reads_them(far, tmp_path):
    policy = rlnb.load(far.save(tmp_path), env=Far()).policy
    replay = policy.state.replay
    raw = np.asarray(replay.steps.obs)[0, : int(replay.size[0])].ravel().astype(float)
    assert len(raw) == 1200 and np.abs(raw - 1000).max() <= 1
    batch = jax.jit(lambda: sample_batch(replay, jax.random.key(0), 64, 0.9))()
    wanted = (raw - raw.mean()) / raw.std()
    for found in (batch.obs, batch.next_obs):
        assert np.abs(np.asarray(found) - wanted).min(1).max() < 0.01 and np.std(found) > 0.8
    windows = jax.jit(lambda: replay.sequences(jax.random.key(0), 32, 2))()
    assert np.abs(np.reshape(windows.obs, (-1, 1)) - wanted).min(1).max() < 0.01
    assert np.allclose(policy.act([[999.5], [1000.5]])[0], [[-0.5], [0.5]], atol=0.15)


def test_a_delayed_actor_takes_a_share_of_the_critics_steps(far):
    counts = {k: optax.tree.get(x, "count") for k, x in far.policy.state.optimizer.items()}
    steps = 8 * ((1200 - 64) // 8 + 1)
    assert counts == {"critic": steps, "actor": steps // 4, "log_temperature": steps // 4}


def test_owl_refuses_a_base_that_normalises():
    with pytest.raises(ValueError, match="OWL cannot use normalize_obs"):
        rlnb.OWL(DQN(normalize_obs=True))
    with pytest.raises(ValueError, match="OWL cannot use normalize_reward"):
        rlnb.OWL(DQN(normalize_reward=True))
