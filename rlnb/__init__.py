"""A Jupyter-first reinforcement-learning lab in JAX. A run = environment + learner + curriculum.

This file is written by hand; every other module is exported from a notebook in nbs/api.
Names load on first use, so that `import rlnb` is quick and changes nothing.
"""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .analysis.continual import forgetting as forgetting
    from .analysis.continual import task_curves as task_curves
    from .analysis.continual import transfer as transfer
    from .analysis.evaluation import evaluate as evaluate
    from .analysis.latents import probe_latents as probe_latents
    from .analysis.level_scores import level_scores as level_scores
    from .analysis.value_maps import along as along
    from .analysis.value_maps import value_map as value_map
    from .analysis.value_maps import visit_map as visit_map
    from .analysis.worst_case import worst_case as worst_case
    from .core.advantages import gae as gae
    from .core.caching import cache_compilation as cache_compilation
    from .core.errors import CheckpointError as CheckpointError
    from .core.errors import NonFiniteError as NonFiniteError
    from .core.learner import Decision as Decision
    from .core.learner import Learner as Learner
    from .core.learner import Update as Update
    from .core.losses import ppo_loss as ppo_loss
    from .core.options import option as option
    from .core.policy import Policy as Policy
    from .core.spaces import Entities as Entities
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
    from .envs.to_gymnasium import to_gymnasium as to_gymnasium
    from .envs.visit_bonus import VisitBonus as VisitBonus
    from .experience.queue import LevelQueue as LevelQueue
    from .learners.a2c import A2C as A2C
    from .learners.bandit import Bandit as Bandit
    from .learners.denoised import DenoisedMDP as DenoisedMDP
    from .learners.dqn import DQN as DQN
    from .learners.dreamer import DreamerV1 as DreamerV1
    from .learners.last_layers import BayesianLayers as BayesianLayers
    from .learners.owl import OWL as OWL
    from .learners.owl import with_bandit as with_bandit
    from .learners.ppo import PPO as PPO
    from .learners.protection import EWC as EWC
    from .learners.protection import Functional as Functional
    from .learners.sac import SAC as SAC
    from .learners.vpg import VPG as VPG
    from .networks.actor_critic import Heads as Heads
    from .networks.attention import EntityAttention as EntityAttention
    from .runs.comparison import compare as compare
    from .runs.presets import preset as preset
    from .runs.presets import presets as presets
    from .runs.pretrained import pretrained as pretrained
    from .runs.run import Run as Run
    from .runs.run import load as load
    from .runs.sweeps import load_sweep as load_sweep
    from .runs.sweeps import sweep as sweep
    from .runs.trackers import TensorBoard as TensorBoard
    from .runs.trackers import Tracker as Tracker
    from .runs.trackers import WandB as WandB
    from .views.attention_video import attention_video as attention_video
    from .views.continual import filmstrip as filmstrip
    from .views.continual import plot_along as plot_along
    from .views.continual import plot_bars as plot_bars
    from .views.continual import plot_tasks as plot_tasks
    from .views.heatmaps import plot_map as plot_map
    from .views.latents import film_model as film_model
    from .views.latents import plot_probes as plot_probes
    from .views.level_scores import plot_level_scores as plot_level_scores
else:
    # The module that holds each public name. A test compares it with the imports above.
    _HOMES = {
        "forgetting": "analysis.continual",
        "task_curves": "analysis.continual",
        "transfer": "analysis.continual",
        "evaluate": "analysis.evaluation",
        "probe_latents": "analysis.latents",
        "level_scores": "analysis.level_scores",
        "along": "analysis.value_maps",
        "value_map": "analysis.value_maps",
        "visit_map": "analysis.value_maps",
        "worst_case": "analysis.worst_case",
        "gae": "core.advantages",
        "cache_compilation": "core.caching",
        "CheckpointError": "core.errors",
        "NonFiniteError": "core.errors",
        "Decision": "core.learner",
        "Learner": "core.learner",
        "Update": "core.learner",
        "ppo_loss": "core.losses",
        "option": "core.options",
        "Policy": "core.policy",
        "Entities": "core.spaces",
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
        "to_gymnasium": "envs.to_gymnasium",
        "VisitBonus": "envs.visit_bonus",
        "LevelQueue": "experience.queue",
        "A2C": "learners.a2c",
        "Bandit": "learners.bandit",
        "DenoisedMDP": "learners.denoised",
        "DQN": "learners.dqn",
        "DreamerV1": "learners.dreamer",
        "BayesianLayers": "learners.last_layers",
        "OWL": "learners.owl",
        "with_bandit": "learners.owl",
        "PPO": "learners.ppo",
        "EWC": "learners.protection",
        "Functional": "learners.protection",
        "SAC": "learners.sac",
        "VPG": "learners.vpg",
        "Heads": "networks.actor_critic",
        "EntityAttention": "networks.attention",
        "compare": "runs.comparison",
        "preset": "runs.presets",
        "presets": "runs.presets",
        "pretrained": "runs.pretrained",
        "Run": "runs.run",
        "load": "runs.run",
        "load_sweep": "runs.sweeps",
        "sweep": "runs.sweeps",
        "TensorBoard": "runs.trackers",
        "Tracker": "runs.trackers",
        "WandB": "runs.trackers",
        "attention_video": "views.attention_video",
        "filmstrip": "views.continual",
        "plot_along": "views.continual",
        "plot_bars": "views.continual",
        "plot_tasks": "views.continual",
        "plot_map": "views.heatmaps",
        "film_model": "views.latents",
        "plot_probes": "views.latents",
        "plot_level_scores": "views.level_scores",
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
