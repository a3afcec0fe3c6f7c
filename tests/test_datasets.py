"""Recorded episodes: Minari's files, learning from them, and warm starts."""

import json
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces as gym
from helpers import assert_close_runs, assert_same_run

import rlnb
from rlnb.core.spaces import Spaces
from rlnb.experience.data_collector import shaped
from rlnb.experience.recorded import Episode
from rlnb.runs.building import fitted_parts
from rlnb.storage.directory import Folder

GOAL, TARGET = rlnb.probes.RandomGoal(), rlnb.probes.ContinuousTarget()
CLONER = rlnb.BC(hidden=(8,), lr=0.03, num_envs=32)
REPLAY = {"hidden": (8,), "buffer_size": 2000, "minibatch_size": 32, "gradient_steps": 2}
integration = pytest.mark.integration


def trained(*parts, until=None, **options):
    return rlnb.Run(*parts, **options).train(until, progress=False)


def equal(one, other):
    return jax.tree.all(jax.tree.map(np.array_equal, one, other))


@pytest.fixture(scope="module")
def wins():
    return rlnb.record(GOAL, lambda obs: int(obs[0]), 16)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


class Camera(gymnasium.Env):
    """Noise for pictures, and one illegal action. Action 3 terminates, and step 4 truncates."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gym.Dict(
        image=gym.Box(0, 255, (32, 32, 3), np.uint8),
        rest=gym.Tuple([gym.Discrete(5), gym.Box(-1, 1, (2,))]),
    )
    action_space = gym.Discrete(3, start=1)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def look(self):
        image = self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8)
        obs = {"image": image, "rest": (self.time, self.np_random.random(2, np.float32))}
        return obs, {"action_mask": np.int8([self.time % 2, 1, 1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look()

    def step(self, action):
        self.time += 1
        obs, info = self.look()
        return obs, action / 4, bool(action == 3), self.time == 4, info

    def render(self):
        return np.full((8, 8, 3), self.time, np.uint8)


def arrays_of(episode):
    return [getattr(episode, name) for name in Episode._fields[:-1]]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and the like.
def test_what_minaris_collector_records_loads_exactly_and_trains(minari):
    env = minari.DataCollector(Camera(), record_infos=True, jpeg_encoding=False)
    for seed, actions in enumerate([(2, 1, 2, 2), (2, 3)]):
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
    theirs = env.create_dataset("tests/camera-v0")
    ours = rlnb.load_dataset("tests/camera-v0")
    assert ours.summary().values.tolist() == [[1.75, 4, False], [1.25, 2, True]]
    for mine, other in zip(ours, theirs, strict=True):
        assert equal(arrays_of(mine), arrays_of(other))
        assert np.array_equal(mine.masks, other.infos["action_mask"])
    assert rlnb.load_dataset(theirs).name == ours.name
    learner = rlnb.BC(hidden=(8,), encoder="mlp", num_envs=16, lr=3e-4)
    policy = trained(Camera, learner, data="tests/camera-v0", steps=8000).policy
    obs = jax.tree.map(lambda x: x[:-1], ours[0].observations)
    assert policy.act(obs, mask=ours[0].masks[:-1])[0].tolist() == [2, 1, 2, 2]


def by_keyboard():
    game = rlnb.play(Camera)
    game.press("1", "2", "1", "2", "2", "Enter", "2", "3")  # The first is illegal, and is ignored.
    return game.dataset


def by_rule():
    data = rlnb.record(Camera, lambda obs: 1 if obs["rest"][0] == 1 else 2, 1)
    return data + rlnb.record(Camera, lambda obs: 2 + obs["rest"][0], 1)


@pytest.mark.parametrize("make", [by_keyboard, by_rule])
def test_minari_loads_what_rlnb_records(minari, tmp_path, make):
    ours = make()
    assert [x.actions.tolist() for x in ours] == [[2, 1, 2, 2], [2, 3]]
    assert ours[0].masks[:, 0].tolist() == [0, 1, 0, 1, 0]
    assert ours[0].observations["rest"][0].tolist() == [0, 1, 2, 3, 4]
    ours.save(tmp_path / "minari/camera-v0")
    theirs = minari.load_dataset("camera-v0")
    assert theirs.spec.observation_space == Camera.observation_space and theirs.total_steps == 6
    for mine, other in zip(ours, theirs, strict=True):
        assert equal(arrays_of(mine), arrays_of(other))
        assert np.array_equal(mine.masks, other.infos["action_mask"])
    assert "what the agent sees" in rlnb.load_dataset("camera-v0")._repr_html_()


def test_a_damaged_file_or_one_that_names_code_is_refused(minari, tmp_path, wins):
    folder = wins.save(tmp_path / "wins") / "data"
    (folder / "main_data.hdf5").write_bytes((folder / "main_data.hdf5").read_bytes()[:999])
    with pytest.raises(ValueError, match="Minari cannot read"):
        rlnb.load_dataset(folder)
    about = json.loads((folder / "metadata.json").read_text())
    del about["action_space"]
    (folder / "metadata.json").write_text(json.dumps(about))
    with pytest.raises(ValueError, match="does not list its spaces"):
        rlnb.load_dataset(folder)
    with pytest.raises(FileNotFoundError, match="minari download"):
        rlnb.load_dataset("absent-v0")


def test_a_recording_follows_the_environment_and_not_the_levels_of_evaluation():
    run = rlnb.Run("Pendulum", rlnb.PPO(hidden=(8,), normalize_obs=False), steps=1)
    (episode,) = run.record(1, max_steps=20)
    cos, sin, speed = episode.observations.T
    cost = np.arctan2(sin, cos)[:-1] ** 2 + 0.1 * speed[:-1] ** 2 + 0.001 * episode.actions.T**2
    assert np.allclose(episode.rewards, -cost, atol=1e-4) and np.abs(episode.actions).max() > 1
    assert not np.allclose(run.rollout(max_steps=20)[0].steps.obs[0], episode.observations[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": [3, 3, 0.5]}, "Episode second .* 0.5 at step 0, outside Box"),
        ({"x": [0, 255, 0]}, "Episode first .* 255.0 at step 1, far outside Box"),
        ({"r": [0, None, 0]}, "Episode first .* rewards have nan at step 1"),
        ({"x": pd.array([0, 0, None], "Int64")}, "Episode second .* observations have nan"),
        ({"done": ["no", "yes", "yes"]}, "terminations must be numbers"),
        ({"done": [1, 1, 1]}, "Episode first .* goes on after its ending"),
        ({"id": ["first", None, "second"]}, "Row 1 has no value"),
    ],
)
def test_a_faulty_log_is_refused(change, message):
    log = {"x": 0, "a": 3, "r": 0, "done": [0, 1, 1], "id": ["first", "first", "second"]}
    names = {"observations": "x", "actions": "a", "rewards": "r", "terminations": "done"}
    with pytest.raises(ValueError, match=message):
        rlnb.Dataset.from_arrays(TARGET, pd.DataFrame(log | change), **names, episodes="id")


class Walk(rlnb.Env):
    """Two steps, which pay 4 each and end beyond the last category."""

    observation_space, action_space = gym.Discrete(2), gym.Discrete(2)

    def sample_level(self, key):
        return jnp.int32(0)

    def reset(self, key, level):
        return level, level

    def step(self, key, state, action):
        return state + 1, rlnb.Step(state + 1, 4.0, terminated=state == 1)


def test_the_observation_after_a_termination_may_be_in_no_category():
    (episode,) = rlnb.record(Walk(), lambda obs: 0, 1)
    assert episode.observations.tolist() == [0, 1, 2]
    cut = episode._replace(terminations=[0, 0], truncations=[0, 1])
    with pytest.raises(ValueError, match="have 2 at step 2"):
        rlnb.Dataset(Walk(), [cut])


def one_step_in(space, observations):
    spaces = Spaces(space, gym.Discrete(2))
    return rlnb.Dataset(spaces, [Episode(observations, [0], [0], [1], [0])])


def test_bytes_do_not_fit_floats_of_the_same_shape():
    kinds = np.uint8, np.float32, np.float64
    pixels, single, double = (one_step_in(gym.Box(0, 255, (1,), x), [[0], [9]]) for x in kinds)
    assert len(single + double) == 2
    with pytest.raises(ValueError, match="the environment has"):
        pixels.require_fit(single.spaces)


def test_nothing_is_saved_over_other_files_or_that_cannot_be_read(minari, tmp_path, wins):
    data = one_step_in(gym.Dict({"arm/joint": gym.Discrete(2)}), {"arm/joint": [0, 1]})
    with pytest.raises(ValueError, match=r"Rename .*arm/joint"):
        data.save(tmp_path / "arm")
    (tmp_path / "data").mkdir()
    with pytest.raises(FileExistsError):
        wins.save(tmp_path)


def test_a_second_warm_start_keeps_the_rates_of_the_first():
    once = rlnb.SAC().with_head_start(data=False, weights=True)
    twice = once.with_head_start(data=False, weights=True)
    assert (twice.lr, twice.value_lr) == (once.lr, once.value_lr) == (1e-3 / 10, 1e-3)


def test_a_warm_start_slows_the_default_rate_of_ppo_and_not_a_tuned_one():
    for lr, slowed in (1.5e-3, 5e-4), (6e-3, 6e-3):
        learner = rlnb.PPO().with_defaults(lr=lr)
        assert learner.with_head_start(data=False, weights=True).lr == slowed


@integration
def test_a_branch_and_an_extension_keep_to_their_warm_start():
    small = {"num_envs": 8, "rollout_steps": 8, "hidden": (8,)}
    first = rlnb.Run(GOAL, rlnb.PPO(**small), steps=64)
    warm = trained(GOAL, rlnb.PPO(**small), steps=640, init_from=first)
    assert warm.branch(learner=rlnb.PPO(**small, gamma=0.9)).learner.lr == warm.learner.lr == 5e-4
    other = jax.tree.map(lambda x: 2 * x, warm.policy.params)
    assert equal(warm.branch(params=other).policy.state.anchor, other)
    warm.extend(6400).train(1280, progress=False)
    assert warm.policy.state.anchor_share <= 0.101


def test_without_a_critic_warmup_the_defaults_are_those_of_a_new_run():
    keywords = {"env": TARGET, "learner": rlnb.SAC(), "curriculum": rlnb.Uniform(), "steps": 1000}
    plain = fitted_parts(keywords | {"init_from": "weights", "critic_warmup": 0})
    assert plain["learner"].options() == fitted_parts(keywords)["learner"].options()


def test_a_branch_takes_the_path_of_a_data_set(minari, tmp_path, wins):
    run = rlnb.Run(GOAL, CLONER, data=wins, steps=3200)
    assert run.branch(data=wins[:8].save(tmp_path / "few")).settings["data"] == wins[:8].name


@integration
@pytest.mark.parametrize("kind", ["DQN", "IQL"])
def test_recorded_rewards_are_shaped_once(kind):
    """Each step's 4 becomes 1, so the two states are worth 1.5 and 1."""

    class Quartered(Walk):
        def shape_rewards(self, shared, steps):
            return shared, steps.reward / 4

    data = rlnb.record(Walk(), lambda obs: 0, 1) + rlnb.record(Walk(), lambda obs: 1, 1)
    sizes = REPLAY | {"n_step": 1} if kind == "DQN" else {"hidden": (8,), "num_envs": 16}
    learner = getattr(rlnb, kind)(**sizes, gamma=0.5, lr=0.02, final_lr_fraction=0)
    policy = trained(Quartered(), learner, data=data, steps=20_000).policy
    assert np.allclose(policy.value(np.arange(2)), [1.5, 1], atol=0.1)


def test_shaping_that_needs_info_and_a_branch_with_priorities_refuse_data(wins):
    class Reading(rlnb.probes.RandomGoal):
        def shape_rewards(self, shared, steps):
            return shared, steps.info["bonus"]

    with pytest.raises(ValueError, match="without that shaping"):
        shaped(Reading(), wins.replay(GOAL.spaces))
    with pytest.raises(ValueError, match="no priorities"):
        rlnb.Run(GOAL, rlnb.DQN(**REPLAY, prioritized=True), steps=2000).branch(data=wins)


def test_an_update_of_the_users_must_declare_that_it_reads_the_data(wins):
    class Own(rlnb.DQN):
        def update(self, state, key, rollout, progress):
            return self.learn(state, key, rollout, progress, self.replay_loss)

    with pytest.raises(ValueError, match="declare takes_data = True"):
        rlnb.Run(GOAL, Own(**REPLAY), steps=2000, data=wins)

    class Declared(Own):
        takes_data = True

    assert rlnb.Run(GOAL, Declared(**REPLAY), steps=2000, data=wins).step == 0


def test_a_played_episode_with_a_nan_does_not_spoil_the_others():
    class Faulty(Camera):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, np.nan if action == 2 else 0.0, *rest

    (game := rlnb.play(Faulty)).press("3", "Enter")
    with pytest.raises(ValueError, match="nan"):
        game.press("2", "3")
    assert [x.actions.tolist() for x in game.dataset] == [[3]]


def test_parts_that_cannot_use_the_data_are_refused(wins):
    for env, learner, options, message in [
        (GOAL, rlnb.PPO(), {"data": wins}, "PPO cannot learn from data="),
        (GOAL, rlnb.OWL(), {"data": wins}, "OWL cannot learn from data="),
        (GOAL, CLONER, {}, "needs data="),
        (GOAL, CLONER, {"data": wins, "bonus": rlnb.RND()}, "collects nothing"),
        (GOAL, CLONER, {"data": wins, "curriculum": rlnb.SFL()}, "collects nothing"),
        (TARGET, CLONER, {"data": wins}, "Episode 0 .* the environment has"),
        ("CartPole", CLONER, {"data": wins}, "Episode 0 .* the environment has"),
        (GOAL, rlnb.PPO(), {"critic_warmup": 5}, "init_from"),
    ]:
        with pytest.raises(ValueError, match=message):
            rlnb.Run(env, learner, steps=10**5, **options)


def test_a_save_names_its_data_and_resumes_exactly_with_it(wins, tmp_path):
    whole = trained(GOAL, CLONER, data=wins, steps=3200)
    part = trained(GOAL, CLONER, data=wins, steps=3200, dir=tmp_path / "run", until=960)
    saved = Folder(part.dir).read()
    assert saved.about["settings"]["data"] == wins.name
    assert not [name for name in saved.arrays if "data" in name or "replay" in name]
    opened = rlnb.load(part.dir)
    assert opened.evaluate().equals(part.evaluate())
    with pytest.raises(ValueError, match=r"load\(dir, data=dataset\)"):
        opened.train()
    with pytest.raises(rlnb.CheckpointError, match="data: saved '16 episodes with digest"):
        rlnb.load(part.dir, data=wins[1:])
    copy = pickle.loads(pickle.dumps(wins))
    assert_same_run(whole, rlnb.load(part.dir, data=copy).train(progress=False), tmp_path)
    assert trained(GOAL, CLONER, data=wins, steps=3200, dir=part.dir).step == 3200
    assert whole.evaluate(greedy=True).success.all() and whole.episodes.empty


@integration
def test_a_sweep_gives_each_member_its_data_and_compares_evaluations(wins, tmp_path):
    losses = rlnb.record(GOAL, lambda obs: 1 - int(obs[0]), 16)
    options = {"steps": 3200, "seeds": 2, "together": 4, "dir": tmp_path / "sweep"}
    sweep = rlnb.sweep(GOAL, CLONER, grid={"data": [wins, losses]}, progress=False, **options)
    scores = [x.metrics["eval/random/episode_return"].iloc[-1] for x in sweep.runs]
    assert np.allclose(scores, [1, 1, 0, 0], atol=0.03)
    for found in sweep, rlnb.load_sweep(sweep.dir):
        assert np.allclose(sorted(found.summary()["mean"]), [0, 1], atol=0.03)
    evaluation = {k: x for k, x in sweep.runs[3].settings.items() if k.startswith("eval_")}
    alone = trained(GOAL, CLONER, data=losses, steps=3200, seed=1, **evaluation)
    assert_close_runs(alone, sweep.runs[3], tmp_path, 1e-3)


class Mixed(rlnb.Env):
    """One step, with every kind of action."""

    observation_space = gym.Discrete(2)
    action_space = gym.Dict(
        box=gym.Box(0, 10, (2,)),
        choice=gym.Discrete(3, start=-1),
        more=gym.Tuple([gym.MultiDiscrete([2, 4]), gym.MultiBinary(2)]),
    )

    def sample_level(self, key):
        return jax.random.randint(key, (), 0, 2)

    def reset(self, key, level):
        return level, level

    def step(self, key, state, action):
        return state, rlnb.Step(state, 0.0, terminated=True)


@integration
@pytest.mark.parametrize("learner", [CLONER, rlnb.IQL(hidden=(8,), lr=0.03, num_envs=32)], ids=repr)
def test_every_kind_of_action_is_cloned_and_exported(learner, tmp_path):
    actions = {"box": [[2, 9], [7, 1]], "choice": [1, -1], "more": ([[1, 3], [0, 2]], np.eye(2))}
    log = {"observations": [0, 1], "actions": actions, "rewards": 0, "terminations": True}
    data = rlnb.Dataset.from_arrays(Mixed(), **log)
    policy = trained(Mixed(), learner, data=data, steps=16_000).policy
    found = policy.act(np.arange(2))[0]
    assert np.allclose(found["box"], actions["box"], atol=0.1)
    assert found["choice"].tolist() == [1, -1] and all(
        map(np.allclose, found["more"], actions["more"])
    )
    pytest.importorskip("onnxruntime")
    assert policy.export(tmp_path / "clone.onnx").stat().st_size  # It compares the two itself.


@integration
@pytest.mark.parametrize("kind", [rlnb.BC, rlnb.IQL])
def test_an_offline_run_takes_schedules_is_watched_and_branches(kind, wins):
    learner = kind(hidden=(8,), num_envs=32, entropy_coef=rlnb.Schedule(0.5, 0))
    run = trained(GOAL, learner, data=wins, steps=640, watch=["gradients"], until=320)
    branch = run.branch(data=wins[:8]).train(progress=False)
    assert branch.settings["data"] == wins[:8].name and branch.step == 640
    assert np.allclose(branch.metrics.entropy_coef, np.linspace(0.5, 0, 21)[:-1])
    assert (branch.metrics.filter(like="grad_norm/actor_output") > 0).any().any()


@integration
def test_a_clone_remembers_and_ppo_takes_over_its_memory():
    env, cues = rlnb.probes.Recall(length=3), np.tile([-1, 1], 8)
    steps = np.tile([0, 1, 2], 16)
    log = {"observations": cues.repeat(3) * (steps == 0), "terminations": steps == 2}
    actions = (cues.repeat(3) > 0) & (steps == 2)
    data = rlnb.Dataset.from_arrays(env, **log, actions=actions, rewards=steps == 2)
    learner = rlnb.BC(
        hidden=(8,), rnn="gru", rnn_size=8, last_action=True, lr=0.02, rollout_steps=4
    )
    clone = trained(env, learner, data=data, steps=20_000)
    assert clone.evaluate(greedy=True).success.all()
    warm = rlnb.Run(env, rlnb.PPO(), steps=10**5, init_from=clone)
    assert equal(warm.policy.params, clone.policy.params) and warm.learner.rnn == "gru"
    with pytest.raises(ValueError, match="only if neither has a memory"):
        rlnb.Run(env, rlnb.PPO(hidden=(4,)), steps=10**5, init_from=clone)


@integration
@pytest.mark.parametrize("learner", [CLONER, rlnb.IQL(hidden=(8,), num_envs=32)], ids=repr)
def test_other_units_give_the_same_weights(learner):
    class Unbounded(rlnb.probes.ContinuousTarget):
        observation_space = gym.Box(-np.inf, np.inf, (1,))

    def weights(scale, reward_scale):
        x = np.random.default_rng(0).random((3, 50))
        log = {"observations": scale * x[0], "actions": 2 + x[1], "rewards": reward_scale * x[2]}
        data = rlnb.Dataset.from_arrays(Unbounded(), **log, terminations=np.arange(50) % 5 == 4)
        return trained(TARGET, learner, data=data, steps=640).policy.params

    assert equal(weights(1, 1), weights(2.0**10, 2.0**-20))


def test_half_of_each_minibatch_comes_from_the_data():
    """The data says that action 1 pays 3, the environment that it pays 1. So its value is 2."""
    env = rlnb.probes.ActionReward()
    log = {"observations": [0], "actions": [1], "rewards": 3, "terminations": True}
    always = {"epsilon": 0, "final_epsilon": 0, "learning_starts": 0, "final_lr_fraction": 0}
    learner = rlnb.DQN(
        **REPLAY | {"buffer_size": 256}, **always, n_step=1, lr=0.02, normalize_reward=False
    )
    run = trained(env, learner, data=rlnb.Dataset.from_arrays(env, **log), steps=20_000)
    assert run.policy.q_values([[0.0]])[0, 1] == pytest.approx(2, abs=0.05)


def test_a_warm_start_holds_the_actor_while_the_critic_learns(wins, tmp_path):
    clone = trained(GOAL, CLONER, data=wins, steps=3200)
    clone.save(tmp_path / "clone")
    learner = rlnb.PPO(num_envs=8, rollout_steps=8, epochs=8, minibatches=1, lr=0.03)
    options = {"steps": 6400, "init_from": tmp_path / "clone"}
    run = trained(GOAL, learner, **options, dir=tmp_path / "run", until=1280)

    def actor(x):
        return (
            x.policy.params["actor_trunk"],
            x.policy.params["actor_output"],
            x.policy.normalizers.obs,
        )

    assert run.settings["critic_warmup"] == 1280 and equal(actor(run), actor(clone))
    assert np.allclose(run.policy.value([[0.0], [1.0]]), 1, atol=0.3)
    resumed = trained(GOAL, learner, **options, dir=run.dir)
    assert not equal(actor(resumed), actor(clone))
    assert_same_run(resumed, trained(GOAL, learner, **options), tmp_path)


@integration
def test_noise_does_not_carry_ppo_away_from_the_given_policy():
    """No action changes the reward, so only noise and the entropy bonus move the policy."""
    env = rlnb.probes.Coin()
    clone = trained(env, CLONER, data=rlnb.record(env, lambda obs: 0, 16), steps=320)
    small = {"num_envs": 8, "rollout_steps": 8, "lr": 0.01, "entropy_coef": 0.05}

    def moved(**options):
        run = trained(env, rlnb.PPO(**small, **options), steps=6400, init_from=clone, until=4000)
        return abs(run.metrics.entropy.iloc[-10:].mean() - run.metrics.entropy.iloc[:10].mean())

    assert moved() < moved(anchor_coef=0) / 2


@integration
@pytest.mark.parametrize("kind", ["SAC", "XQC"])
def test_a_clone_starts_an_off_policy_learner_without_random_actions(kind, tmp_path):
    """Uniform actions earn -2.3, and guesses of 4.5 earn -0.25."""
    data = rlnb.record(TARGET, lambda obs: 4.5, 2)
    clone = trained(TARGET, CLONER, data=data, steps=6400, dir=tmp_path)
    learner = getattr(rlnb, kind)(
        **REPLAY, num_envs=4, rollout_steps=2, learning_starts=400, lr=0.01
    )
    learner = learner.replace(actor_hidden=(8,), atoms=21) if kind == "XQC" else learner
    run = rlnb.Run(TARGET, learner, steps=4000, init_from=clone.dir)
    first = run.policy.act([[0.0]])[0]
    assert jnp.allclose(first, 4.5, atol=0.05)
    assert (
        run.train(run.settings["critic_warmup"], progress=False).episodes.episode_return.min() > -1
    )
    assert run.policy.act([[0.0]])[0] == first
    assert abs(run.train(progress=False).policy.act([[0.0]])[0] - 5) < 0.4


def test_the_returns_of_recorded_episodes_are_shaped_too(wins):
    class Negated(rlnb.probes.RandomGoal):
        def shape_rewards(self, shared, steps):
            return shared, -steps.reward

    columns = shaped(Negated(), wins.replay(GOAL.spaces)).columns.arrays
    assert (columns["episode_return"] == -1).all()


def test_the_atoms_span_the_returns_of_the_data_after_a_warm_start():
    """The first run has seen no return above 1, and the data has one of 100."""
    env, learner = rlnb.probes.ActionReward(), rlnb.DQN(**REPLAY, atoms=11)
    first = rlnb.Run(env, learner, steps=64).policy
    seen = first.normalizers.returns.span(jnp.ones(1), learner.return_limit)
    first = first.replace(normalizers=first.normalizers.replace(returns=seen))
    log = {"observations": [0], "actions": [1], "rewards": 100, "terminations": True}
    data = rlnb.Dataset.from_arrays(env, **log)
    run = rlnb.Run(env, learner, steps=64, data=data, init_from=first)
    assert 100 / run.policy.normalizers.reward_unit == pytest.approx(learner.return_limit)


def test_iql_follows_the_few_good_episodes_where_advantages_say_nothing():
    """Action 1 is paid a step later, which the critics cannot see with a discount of 0."""
    log = {"observations": [0, 0.5] * 3 + [0, 1], "actions": [0] * 6 + [1, 0]}
    log |= {"rewards": [0] * 7 + [1], "terminations": [False, True] * 4}
    data = rlnb.Dataset.from_arrays(GOAL, **log)
    for episode_beta, action in (0, 0), (3, 1):
        options = {"gamma": 0, "beta": 0, "episode_beta": episode_beta}
        learner = rlnb.IQL(hidden=(8,), lr=0.03, num_envs=32, **options)
        run = trained(GOAL, learner, data=data, steps=6400, eval_every=None)
        assert run.policy.act([[0.0]])[0] == action
