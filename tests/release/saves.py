"""Scripts as a user of a release wrote them, and what is recorded of their runs.

The releases and the present code all run this file, so it uses public names only. Changing a
script means making its fixture again: see make_fixtures.py.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces as gym

import rlnb

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release"

# Each run is saved after 12 updates of 32 steps, and has 4 to go.
SAVED_AT, BUDGET = 384, 512
ROLLOUT = {"num_envs": 4, "rollout_steps": 8}
# The rate is large, so that one wrong update moves the weights by far more than the tolerance.
SMALL = ROLLOUT | {"hidden": (8,), "lr": 0.01}
# Replay wraps round before the save, and not on the edge of a rollout.
REPLAY = {"buffer_size": 108, "learning_starts": 64, "gradient_steps": 2, "minibatch_size": 16}
WORLD_MODEL = {
    "x_size": (6, 2),
    "embedding_size": 6,
    "encoder_hidden": (8,),
    "reward_hidden": (8,),
    "value_hidden": (8,),
    "sequence_length": 5,
    "minibatch_size": 4,
    "model_lr": 0.01,
    "free_nats": 0.01,
}

# Without the staleness term, which the release counted wrongly.
LEVEL_REPLAY = {"buffer_size": 8, "staleness_coef": 0.0, "replay_probability": 0.6}


def _train(env, learner, curriculum=None, *, dir, until, **options):
    run = rlnb.Run(env, learner, curriculum, steps=BUDGET, seed=1, dir=dir, log_every=64, **options)
    return [run.train(until, progress=False)]


def _maze():
    return rlnb.make("Maze", size=3, walls=2, max_steps=8)


def vpg_stages(**where):
    """The stage rises once before the save, and once from a window that spans it."""
    env = rlnb.make("Pendulum", max_steps=12)
    levels = [rlnb.LevelSet(env, jnp.float32([-angle, angle])) for angle in (0.5, 1, 2)]
    stages = rlnb.Stages(levels, measure="return", threshold=-500, window=(12, 20))
    learner = rlnb.VPG(**SMALL, critic_steps=2, value_lr=0.02, normalize_obs=True)
    return _train(env, learner, stages, **where)


def a2c_plr(**where):
    env = rlnb.make("CartPole", max_steps=8)
    learner = rlnb.A2C(**SMALL, normalize_obs=True, normalize_reward=True, weight_decay=0.1)
    return _train(env, learner, rlnb.PLR(**LEVEL_REPLAY, score="pvl", robust=False), **where)


def ppo_accel(**where):
    learner = rlnb.PPO(**SMALL, epochs=2, minibatches=2, encoder="mlp", shared=True, clip_value=0.2)
    return _train(_maze(), learner, rlnb.ACCEL(**LEVEL_REPLAY, edits=2), **where)


def recurrent_muon_sfl(**where):
    memory = {"rnn": "gru", "rnn_size": 8, "mix_hidden": (), "normalize_reward": True}
    learner = rlnb.PPO(**SMALL, **memory, epochs=1, minibatches=2, encoder="mlp", optimizer="muon")
    sfl = rlnb.SFL(num_levels=16, buffer_size=4, screen_steps=None, score_steps=32, refresh_every=7)
    return _train(_maze(), learner, sfl, snapshot_every=256, **where)


def dqn_sweep(**where):
    """Its replay holds both falls and time limits."""
    learner = rlnb.DQN(**SMALL, **REPLAY, n_step=3, target_period=5, epsilon_steps=600)
    env, grid = rlnb.make("CartPole", max_steps=14), {"lr": [0.01, 0.003]}
    options = {"steps": BUDGET, "seeds": [3], "grid": grid, "log_every": 64, "progress": False}
    return rlnb.sweep(env, learner, **options, **where).runs


def ppo_gymnasium(**where):
    env = rlnb.make("gymnasium:CartPole-v1", max_episode_steps=14)
    learner = rlnb.PPO(**SMALL, epochs=2, minibatches=2, normalize_obs=True, normalize_reward=True)
    return _train(env, learner, **where)


def sac_gymnasium(**where):
    env = rlnb.make("gymnasium:Pendulum-v1", max_episode_steps=7)
    learner = rlnb.SAC(**SMALL, **REPLAY, n_step=2, value_lr=0.02, final_lr_fraction=0.5)
    return _train(env, learner, rlnb.Uniform(env.sample_levels(5)), **where)


def owl_ewc_visit_bonus(**where):
    """The task changes twice before the save, and once right after it."""
    env = rlnb.VisitBonus(rlnb.make("Crossing", size=5, max_steps=10), tasks=2)
    sizes = SMALL | REPLAY | {"minibatch_size": 64}
    base = rlnb.DQN(**sizes, encoder="mlp", target_period=5, variance=True)
    # A floor gives the weights of unseen inputs a gradient of pure rounding, which Adam magnifies.
    learner = rlnb.OWL(base, heads=2, penalty=rlnb.EWC(samples=16, floor=0), rehearsal=0.3)
    return _train(env, learner, rlnb.Tasks(env.sample_levels(2), steps_per_task=128), **where)


def owl_functional(**where):
    env = rlnb.wrappers.TimeLimit(rlnb.probes.Echo(ending=0.1), 7)
    learner = rlnb.OWL(
        rlnb.SAC(**SMALL, **REPLAY),
        heads=2,
        penalty=rlnb.Functional(samples=16, minibatch_size=4),
        bayesian=rlnb.BayesianLayers(samples=16, refit_steps=96),
    )
    return _train(env, learner, rlnb.Tasks(env.sample_levels(2), steps_per_task=128), **where)


def dreamer(**where):
    env = rlnb.wrappers.TimeLimit(rlnb.probes.Echo(ending=0.1), 7)
    learner = rlnb.DreamerV1(**SMALL | REPLAY | WORLD_MODEL, horizon=3)
    return _train(env, learner, **where)


def denoised_sac(**where):
    parts = {"y_size": (4, 2), "z_size": (4, 2), "policy_learner": "sac"}
    learner = rlnb.DenoisedMDP(**SMALL | REPLAY | WORLD_MODEL, **parts)
    return _train(rlnb.make("Pendulum", max_steps=7), learner, **where)


def pqn_recurrent(**where):
    learner = rlnb.PQN(**SMALL, rnn="gru", rnn_size=8, epochs=1, minibatches=2)
    return _train(rlnb.make("CartPole", max_steps=14), learner, **where)


def ppo_rnd_best(**where):
    learner = rlnb.PPO(**SMALL, epochs=1, last_action=True, layer_norm=True, target_kl=0.5)
    best = {"eval_every": 256, "eval_random_levels": 2, "keep_best": "eval/random/episode_return"}
    return _train(rlnb.make("Acrobot", max_steps=9), learner, bonus=rlnb.RND(), **best, **where)


def sac_normalized(**where):
    learner = rlnb.SAC(**SMALL, **REPLAY, normalize_obs=True, policy_delay=2)
    return _train(rlnb.make("Pendulum", max_steps=7), learner, **where)


def ppo_preset(*, dir, until):
    small = {"steps": BUDGET, "num_envs": 4, "rollout_steps": 8, "lr": 0.01}
    return [rlnb.preset("cartpole-ppo", **small, dir=dir).train(until, progress=False)]


BEST_PRICE = 11.0


class Pricing(rlnb.Env):
    """The user's own code, with actions that are bounded on one side."""

    observation_space, action_space = gym.Box(0, 1, (1,)), gym.Box(0, np.inf, (1,))

    def sample_level(self, key):
        return jax.random.uniform(key, (1,))

    def reset(self, key, level):
        return level, level

    def step(self, key, state, action):
        return state, rlnb.Step(state, -jnp.abs(action[0] - BEST_PRICE), terminated=True)


def halved_loss(prediction, target, **options):
    loss, metrics = rlnb.ppo_loss(prediction, target, **options)
    return loss / 2, metrics


def own_code(**where):
    return _train(Pricing(), rlnb.PPO(**SMALL, epochs=1, loss=halved_loss), **where)


def search(dir, trials):
    learner, space = rlnb.PPO(**SMALL, epochs=1), {"lr": [0.01, 0.003, 0.001]}
    options = {"steps": 128, "fresh_seeds": 2, "together": 1, "parallel": 1, "progress": False}
    return rlnb.tune(rlnb.probes.Coin(), learner, space=space, trials=trials, dir=dir, **options)


FIRST = [vpg_stages, a2c_plr, ppo_accel, recurrent_muon_sfl, dqn_sweep, ppo_gymnasium]
FIRST += [sac_gymnasium, owl_ewc_visit_bonus, owl_functional, dreamer, denoised_sac]
SECOND = [*FIRST, pqn_recurrent, ppo_rnd_best, sac_normalized, ppo_preset, own_code]
SCRIPTS = {script.__name__: script for script in SECOND}
SAVED_BY = {"6076727": [x.__name__ for x in FIRST], "f576771": list(SCRIPTS)}


def train_to_save(name, dir):
    """Runs a script from the start to the step of its save."""
    if name == "sac_gymnasium":  # Resuming cuts episodes off, which leaves a gap in replay.
        SCRIPTS[name](dir=dir, until=SAVED_AT - 64)
    return SCRIPTS[name](dir=dir, until=SAVED_AT)


def open_saved(name, dir):
    """The runs in a script's folder, opened without the script."""
    if name == "own_code":
        return [rlnb.load(dir, env=Pricing(), loss=halved_loss)]
    return rlnb.load_sweep(dir).runs if name.endswith("sweep") else [rlnb.load(dir)]


def named(tree):
    """The leaves of `tree` as arrays, by their paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(k, simple=True, separator="/"): np.asarray(x) for k, x in leaves}


def _columns(table):
    numeric = table.select_dtypes(["number", "bool"]).drop(columns="seconds", errors="ignore")
    return {name: x.to_numpy(float, na_value=np.nan) for name, x in numeric.items()}


def contents(run):
    """All that a user can read of a run, but for the time that it took."""
    counters = ("step", "steps", "scoring_steps", "eval_steps", "seed")
    found = {name: getattr(run, name) for name in counters} | {
        "snapshots": np.array(run.snapshots, int),
        "settings": {name: repr(x) for name, x in run.settings.items()},
        "metrics": _columns(run.metrics),
        "episodes": _columns(run.episodes),
        "params": run.policy.params,
    }
    if isinstance(run.curriculum, rlnb.PLR | rlnb.SFL):
        found |= {"buffer": _columns(run.buffer), "levels": run.buffer_levels.arrays}
    return found


def behaviour(run, obs):
    """A greedy step, a sampled step from the memory that it leaves, and the values after both."""
    policy, rows = run.policy, len(jax.tree.leaves(obs)[0])
    greedy, memory = policy.act(obs)
    sampled, memory = policy.act(obs, memory, key=jax.random.key(0), reward=np.ones(rows))
    return {"greedy": greedy, "sampled": sampled, "value": policy.value(obs, memory)}
