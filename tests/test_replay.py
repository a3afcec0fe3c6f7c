"""Replay is updated in place, holds each observation once, and keeps a run's promises."""

import copy
import pickle
import signal
import tracemalloc

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from helpers import ROOT, assert_same_run, forbid_compiling, python

import rlnb
from rlnb.core.spaces import Spaces
from rlnb.core.transition import Transition
from rlnb.experience import tables
from rlnb.experience.replay import Replay, sample_batch
from rlnb.storage.directory import Folder
from rlnb.training import staging
from rlnb.training.update import run_updates
from rlnb.utils.trees import count_bytes

WIDTH, CAPACITY = 4, 80
WIDE = gym.spaces.Box(-np.inf, np.inf, (WIDTH,))
QUIET = {"progress": False}


@pytest.fixture
def large(monkeypatch):
    """Makes the buffers here count as large, with room to stage four rollouts."""
    monkeypatch.setattr("rlnb.experience.replay._FEW_BYTES", 0)
    monkeypatch.setattr(staging, "SMALL", 0)
    monkeypatch.setattr(staging, "CPU_STAGING", 4 * 4 * (2 * 4 * WIDTH + 19))


class Wide(rlnb.probes.Counter):
    """Shows a level's number, plus the time. It ends after `length` steps, or gives a NaN."""

    length: float = 1000.0
    breaks_at: float = -1.0
    width: int = WIDTH

    @property
    def observation_space(self):
        return gym.spaces.Box(-np.inf, np.inf, (self.width,))

    def sample_level(self, key):
        return 1000.0 * jax.random.randint(key, (), 1, 1000)

    def reset(self, key, level):
        return (level, jnp.float32(0)), jnp.full(self.width, level)

    def step(self, key, state, action):
        level, time = state[0], state[1] + 1
        reward = jnp.where(time == self.breaks_at, jnp.nan, 1.0)
        return (level, time), rlnb.Step(
            jnp.full(self.width, level + time), reward, time >= self.length
        )


class WideGymnasium(gym.Env):
    observation_space, action_space, fails_at = WIDE, gym.spaces.Discrete(2), None

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(WIDTH, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.time == self.fails_at:
            raise OSError("The simulator broke.")
        return np.full(WIDTH, self.time, np.float32), 1.0, False, self.time == 50, {}


class State(struct.PyTreeNode):
    params: jax.Array
    store: dict


class Recorder(rlnb.Learner):
    """A user's learner. Its one weight sums the observations that it draws."""

    num_envs: int = 2
    rollout_steps: int = 2
    on: str = "device"
    adds: int = 1

    def init(self, key, spaces):
        return State(jnp.float32(0), {"steps": Replay.create(spaces, CAPACITY, 2, on=self.on)})

    def act(self, state, key, percept, memory, mode):
        return rlnb.Decision(jnp.zeros(len(percept.start), jnp.int32))

    def update(self, state, key, rollout, progress):
        replay = state.store["steps"]
        for _ in range(self.adds):
            replay = replay.add(rollout.transitions)
        batch = sample_batch(replay, key, 8, 1.0)
        wrong = jnp.abs(batch.next_obs - batch.obs - 1).max()
        state = State((state.params + batch.obs[:, 0].sum()) % 9973, {"steps": replay})
        return rlnb.Update(state, batch.reward.sum(), {"wrong": wrong})


def recording(steps=120, env=None, learner=None, **options):
    return rlnb.Run(env or Wide(), learner or Recorder(), steps=steps, **options)


def buffer(run):
    return run.policy.state.store["steps"]


def address(run):
    obs = buffer(run).steps.obs
    return obs.ctypes.data if isinstance(obs, np.ndarray) else obs.unsafe_buffer_pointer()


def test_random_rollouts_read_back_as_a_plain_ring_holds_them():
    """With gaps, endings and two parts, before and after staged rows are committed."""
    random, spaces = (
        np.random.default_rng(0),
        Spaces(gym.spaces.Box(0, 2, ()), gym.spaces.Discrete(2)),
    )
    replay, plain, rows = Replay.create(spaces, 14, 2, parts=2), np.zeros((2, 2, 7, 2)), [0, 0]
    add, read = jax.jit(Replay.add), jax.jit(lambda x: x.read(*np.mgrid[:2, :7, :2]))

    def check(replay):
        steps, filled = read(replay), np.arange(7) < np.array(rows)[:, None]
        assert np.array_equal(np.array([steps.obs, steps.next_obs])[:, filled], plain[:, filled])

    for _ in range(20):
        replay, room = staging.Staging(2, 3).stage(replay)
        for part in random.integers(2, size=random.integers(room + 1)):
            pair, flag = random.integers(2, size=(2, 2, 2)).astype("f"), np.zeros((2, 2), bool)
            replay = add(replay, Transition(pair[0], *[flag] * 6, pair[1]), part)
            plain[:, part, (rows[part] + np.arange(2)) % 7] = pair
            rows[part] += 2
            check(replay)
        check(replay := staging.prepare_commit(replay)())


def test_images_are_held_once():
    spaces = Spaces(gym.spaces.Box(0, 255, (84, 84, 4), np.uint8), gym.spaces.Discrete(4))
    state = jax.eval_shape(lambda: Replay.create(spaces, 10**6, 8))
    assert count_bytes(state) < 1.13 * 10**6 * 84 * 84 * 4


def test_no_program_of_an_update_has_room_for_a_second_buffer():
    learner = rlnb.DQN(hidden=(4,), buffer_size=2**22)
    trainer = rlnb.Run("CartPole", learner, steps=1)._trainer
    state = trainer.run_state.train_state
    state = state.replace(learner=staging.Staging(4, 8).stage(state.learner)[0])
    arguments = (
        trainer.config.components,
        state,
        jax.random.split(jax.random.key(0)),
        np.zeros(2),
        2,
    )
    programs = [jax.jit(run_updates).lower(*arguments)]
    for table in (state.learner.replay.obs, state.learner.replay.columns):
        rows = np.zeros((1, 1), np.int32), np.zeros((1, table.room), np.int32), table.new
        programs.append(
            jax.jit(tables.write_rows.function, donate_argnums=0).lower(table.base.arrays, *rows)
        )
    for sizes in (x.compile().memory_analysis() for x in programs):
        new = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        assert new + sizes.temp_size_in_bytes < 2**20


@pytest.mark.integration
@pytest.mark.parametrize("on", ["device", "host"])
@pytest.mark.usefixtures("large")
def test_a_buffer_stays_where_it_is_and_resumes_exactly(on, tmp_path):
    held, learner = [], Recorder(on=on)
    options = {"learner": learner, "eval_every": 60, "eval_random_levels": 1, "log_every": 20}
    options |= {"env": Wide(length=12.0)}
    run = recording(
        **options, dir=tmp_path / "run", callbacks=lambda run, row: held.append(run.policy)
    )
    place = address(run.train(40, **QUIET))
    twin, loaded = (
        copy.deepcopy(run),
        rlnb.load(run.save(tmp_path / "copy"), env=run.env, learner=learner),
    )
    loaded_place, weight = address(loaded), float(held[1].params)
    assert address(run.train(**QUIET)) == place and address(loaded.train(**QUIET)) == loaded_place
    assert not run.metrics.wrong.any() and twin.step == 40 and buffer(twin).steps.obs[0, 19].all()
    assert_same_run(run, loaded, tmp_path)

    for policy in (held[1], copy.deepcopy(held[1]), pickle.loads(pickle.dumps(held[1]))):
        assert policy.params == weight != run.policy.params
        assert policy.act(np.zeros((1, WIDTH), "f"))[0].tolist() == [0]
        with pytest.raises(ValueError, match="updated this replay buffer in place"):
            policy.state.store["steps"].steps  # noqa: B018


def test_a_held_policy_keeps_a_small_buffer():
    run = rlnb.Run("CartPole", rlnb.DQN(hidden=(4,), buffer_size=1000), steps=2000)
    policy = run.train(64, **QUIET).policy
    before = [np.array(x) for x in jax.tree.leaves(policy.state)]
    run.train(**QUIET)
    assert all(np.array_equal(*x) for x in zip(before, jax.tree.leaves(policy.state), strict=True))


@pytest.mark.integration
@pytest.mark.usefixtures("large")
def test_episodes_of_one_step_are_exact_on_the_device_and_the_host(tmp_path):
    env = Wide(length=1.0)
    runs = [
        recording(env=env, learner=Recorder(on=on)).train(100, **QUIET) for on in ("device", "host")
    ]
    runs[0] = rlnb.load(runs[0].save(tmp_path), env=env, learner=runs[0].learner)
    for run in runs:
        assert not run.train(**QUIET).metrics.wrong.any() and buffer(run).finals.slots == 88
    assert runs[0].policy.params == runs[1].policy.params


@pytest.mark.integration
@pytest.mark.usefixtures("large")
def test_a_learner_may_add_more_than_one_rollout_in_an_update():
    run = recording(16, learner=Recorder(adds=5)).train(**QUIET)
    times = np.asarray(buffer(run).steps.obs[0, :, 0, 0]) % 1000
    assert times.tolist() == [t for first in (0, 2, 4, 6) for t in [first, first + 1] * 5]


@pytest.mark.usefixtures("large")
def test_after_a_nan_the_buffer_is_that_of_the_last_good_update():
    run, whole = recording(env=Wide(breaks_at=48.0)), recording(92).train(**QUIET)
    with pytest.raises(rlnb.NonFiniteError, match="after step 92"):
        run.train(**QUIET)
    states = (jax.tree.leaves(x.policy.state) for x in (run, whole))
    assert all(np.array_equal(*pair) for pair in zip(*states, strict=True))


@pytest.mark.usefixtures("large")
def test_a_stop_in_the_middle_of_a_commit_waits_for_its_end(monkeypatch, tmp_path):
    run, prepare = recording().train(8, **QUIET), tables.DeviceTable.prepare_write

    def stopped(*arguments):
        write = prepare(*arguments)
        return lambda: (write(), signal.raise_signal(signal.SIGINT))[0]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables.DeviceTable, "prepare_write", stopped)
        run.train(**QUIET)
    assert 8 < run.step < 120
    assert_same_run(run.train(**QUIET), recording().train(**QUIET), tmp_path)


@pytest.mark.integration
@pytest.mark.usefixtures("large")
def test_a_simulator_that_raises_leaves_the_buffer_whole(monkeypatch):
    run = recording(env=WideGymnasium).train(8, **QUIET)
    place = address(run)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="broke"):
        patch.setattr(WideGymnasium, "fails_at", 15)
        run.train(**QUIET)
    assert (
        buffer(run).size[0] == run.step // 2 and not buffer(run).steps.obs[0, run.step // 2 :].any()
    )
    assert not run.train(**QUIET).metrics.wrong.any() and address(run) == place


@pytest.mark.integration
@pytest.mark.parametrize("on", ["device", "host"])
@pytest.mark.usefixtures("large")
def test_a_sweep_neither_stacks_nor_mixes_its_buffers(on):
    env, learner = Wide(length=12.0), Recorder(on=on)
    study = rlnb.sweep(env, learner, steps=120, seeds=2, until=8, together=2, **QUIET)
    places = [address(run) for run in study.runs]
    assert [address(run) for run in study.train(**QUIET).runs] == places
    alone = recording(env=env, learner=learner, seed=1).train(**QUIET)
    assert alone.policy.params == study.runs[1].policy.params != study.runs[0].policy.params


@pytest.mark.integration
@pytest.mark.usefixtures("large")
def test_dqn_learns_the_same_from_host_memory_and_compiles_once(tmp_path, monkeypatch):
    base = rlnb.DQN(hidden=(4,), buffer_size=200, learning_starts=64, n_step=2, gradient_steps=2)
    device, host = (
        rlnb.Run("CartPole", base.replace(buffer_on=on), steps=512).train(**QUIET)
        for on in ("device", "host")
    )
    assert_same_run(device, host, tmp_path)
    recording(8, learner=Recorder(on="host")).train(**QUIET)
    forbid_compiling(monkeypatch)
    rlnb.Run("CartPole", host.learner.replace(lr=0.1), steps=256, seed=1).train(**QUIET)
    recording(12, learner=Recorder(on="host"), seed=1).train(**QUIET)


def test_loading_and_saving_hold_no_copy_of_the_buffer(tmp_path):
    env = Wide(width=2**17)
    run = recording(env=env)
    checkpoint, name = Folder(run.save(tmp_path)).read(), "world/learner/store/steps/obs/arrays"
    checkpoint.arrays[name][:] = np.arange(CAPACITY).reshape(1, -1, 2, 1)
    Folder(tmp_path).write(checkpoint)
    tracemalloc.start()
    try:
        loaded = rlnb.load(tmp_path, env=env, learner=run.learner)
        loaded.save(tmp_path / "copy"), loaded.save(tmp_path / "copy")
        assert tracemalloc.get_traced_memory()[1] < 0.6 * buffer(run).steps.obs.nbytes
    finally:
        tracemalloc.stop()
    assert np.array_equal(buffer(loaded).steps.obs, checkpoint.arrays[name])


def test_the_memory_check_counts_a_buffer_once(monkeypatch):
    env, frames = Wide(width=2**17), CAPACITY * 2**19
    monkeypatch.setattr("rlnb.utils.memory.memory_limit", lambda on_host: 1.9 * frames)
    recording(env=env)
    monkeypatch.setattr("rlnb.utils.memory.memory_limit", lambda on_host: frames)
    with pytest.raises(MemoryError, match="lower buffer_size"):
        recording(env=env)
    monkeypatch.setattr("rlnb.utils.memory.memory_limit", lambda on_host: frames * (1 + on_host))
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    with pytest.raises(MemoryError, match='buffer_on="host"'):
        recording(env=env)
    recording(env=env, learner=Recorder(on="host"))


@pytest.mark.integration
def test_two_devices_train_as_one_and_refuse_host_memory():
    code = """
    import jax, pytest
    jax.config.update("jax_num_cpu_devices", 2)
    from test_replay import Recorder, recording, staging
    staging.SMALL = 0
    one, two = (recording(devices=n).train(progress=False) for n in (None, 2))
    assert one.policy.params == two.policy.params != 0
    with pytest.raises(ValueError, match="cannot share a replay buffer in host memory"):
        recording(learner=Recorder(on="host"), devices=2)
    """
    python(code, cwd=ROOT / "tests")
