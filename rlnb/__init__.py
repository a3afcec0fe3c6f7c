"""A Jupyter-first reinforcement-learning lab in JAX. A run = environment + learner + curriculum.

This file is written by hand; every other module is exported from a notebook in nbs/api.
Names load on first use, so that `import rlnb` is quick and changes nothing.
"""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .analysis.evaluation import evaluate as evaluate
    from .analysis.worst_case import worst_case as worst_case
    from .analysis.level_scores import level_scores as level_scores
    from .views.level_scores import plot_level_scores as plot_level_scores
    from .core.spaces import Entities as Entities
    from .core.advantages import gae as gae
    from .core.errors import CheckpointError as CheckpointError
    from .core.errors import NonFiniteError as NonFiniteError
    from .core.learner import Decision as Decision
    from .core.learner import Learner as Learner
    from .core.learner import Update as Update
    from .core.losses import ppo_loss as ppo_loss
    from .core.options import option as option
    from .core.policy import Policy as Policy
    from .curricula.contract import Curriculum as Curriculum
    from .curricula.contract import Plan as Plan
    from .curricula.learnability import learnability as learnability
    from .curricula.plr import ACCEL as ACCEL
    from .curricula.plr import PLR as PLR
    from .curricula.sfl import SFL as SFL
    from .curricula.stages import Stages as Stages
    from .curricula.tasks import Tasks as Tasks
    from .curricula.uniform import Uniform as Uniform
    from .envs import probes as probes
    from .envs import wrappers as wrappers
    from .envs.catalog import load_levels as load_levels
    from .envs.catalog import make as make
    from .envs.check import check_env as check_env
    from .envs.contract import Env as Env
    from .envs.contract import Step as Step
    from .envs.levels import LevelSet as LevelSet
    from .experience.queue import LevelQueue as LevelQueue
    from .envs.to_gymnasium import to_gymnasium as to_gymnasium
    from .learners.dreamer import DreamerV1 as DreamerV1
    from .learners.denoised import DenoisedMDP as DenoisedMDP
    from .analysis.latents import probe_latents as probe_latents
    from .learners.a2c import A2C as A2C
    from .learners.dqn import DQN as DQN
    from .learners.owl import OWL as OWL
    from .learners.ppo import PPO as PPO
    from .learners.sac import SAC as SAC
    from .learners.vpg import VPG as VPG
    from .networks.actor_critic import Heads as Heads
    from .networks.attention import EntityAttention as EntityAttention
    from .runs.presets import preset as preset
    from .runs.presets import presets as presets
    from .runs.sweeps import sweep as sweep
    from .runs.comparison import compare as compare
    from .runs.trackers import Tracker as Tracker
    from .runs.trackers import TensorBoard as TensorBoard
    from .runs.trackers import WandB as WandB
    from .runs.sweeps import load_sweep as load_sweep
    from .runs.run import Run as Run
    from .runs.run import load as load
else:
    # The module that holds each public name. A test compares it with the imports above.
    _HOMES = {
        "evaluate": "analysis.evaluation",
        "worst_case": "analysis.worst_case",
        "level_scores": "analysis.level_scores",
        "plot_level_scores": "views.level_scores",
        "Entities": "core.spaces",
        "gae": "core.advantages",
        "CheckpointError": "core.errors",
        "NonFiniteError": "core.errors",
        "Decision": "core.learner",
        "Learner": "core.learner",
        "Update": "core.learner",
        "ppo_loss": "core.losses",
        "option": "core.options",
        "Policy": "core.policy",
        "Curriculum": "curricula.contract",
        "Plan": "curricula.contract",
        "learnability": "curricula.learnability",
        "ACCEL": "curricula.plr",
        "PLR": "curricula.plr",
        "SFL": "curricula.sfl",
        "Stages": "curricula.stages",
        "Tasks": "curricula.tasks",
        "Uniform": "curricula.uniform",
        "probes": "envs",
        "wrappers": "envs",
        "load_levels": "envs.catalog",
        "make": "envs.catalog",
        "check_env": "envs.check",
        "Env": "envs.contract",
        "Step": "envs.contract",
        "LevelSet": "envs.levels",
        "LevelQueue": "experience.queue",
        "to_gymnasium": "envs.to_gymnasium",
        "DreamerV1": "learners.dreamer",
        "DenoisedMDP": "learners.denoised",
        "probe_latents": "analysis.latents",
        "A2C": "learners.a2c",
        "DQN": "learners.dqn",
        "OWL": "learners.owl",
        "PPO": "learners.ppo",
        "SAC": "learners.sac",
        "VPG": "learners.vpg",
        "Heads": "networks.actor_critic",
        "EntityAttention": "networks.attention",
        "preset": "runs.presets",
        "presets": "runs.presets",
        "sweep": "runs.sweeps",
        "compare": "runs.comparison",
        "Tracker": "runs.trackers",
        "TensorBoard": "runs.trackers",
        "WandB": "runs.trackers",
        "load_sweep": "runs.sweeps",
        "Run": "runs.run",
        "load": "runs.run",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'rlnb' has no attribute {name!r}")
        seeded = random.getstate()  # Importing flax draws from Python's generator.
        try:
            if _HOMES[name] == "envs":
                found = import_module(f".envs.{name}", __name__)
            else:
                found = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        finally:
            random.setstate(seeded)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
