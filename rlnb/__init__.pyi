# The public names. Type checkers read this file, and so does lazy_loader in __init__.py.

# lazy_loader skips this form, which suits the two modules that __init__.py loads itself.
import rlnb.envs.probes as _probes
import rlnb.envs.wrappers as _wrappers

from .analysis.methods.continual import forgetting as forgetting
from .analysis.methods.continual import task_curves as task_curves
from .analysis.methods.continual import transfer as transfer
from .analysis.evaluation import evaluate as evaluate
from .analysis.methods.world_models import probe_latents as probe_latents
from .analysis.methods.curricula import level_scores as level_scores
from .analysis.methods.continual import along as along
from .analysis.value_maps import value_map as value_map
from .analysis.value_maps import visit_map as visit_map
from .analysis.worst_case import worst_case as worst_case
from .core.advantages import gae as gae
from .compiling.caching import cache_compilation as cache_compilation
from .utils.errors import CheckpointError as CheckpointError
from .utils.errors import NonFiniteError as NonFiniteError
from .core.learner import Decision as Decision
from .core.learner import Learner as Learner
from .core.learner import Update as Update
from .core.losses import ppo_loss as ppo_loss
from .core.options import option as option
from .core.policy import Policy as Policy
from .core.schedules import Schedule as Schedule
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
from .envs.adapters.pettingzoo import from_pettingzoo as from_pettingzoo
from .envs.adapters.vector import from_vector as from_vector
from .datasets.dataset import Dataset as Dataset
from .datasets.dataset import load_dataset as load_dataset
from .datasets.play import play as play
from .datasets.recording import record as record
from .envs.catalog import load_levels as load_levels
from .envs.catalog import make as make
from .envs.catalog import register_adapter as register_adapter
from .envs.check import check_env as check_env
from .envs.contract import Env as Env
from .envs.contract import Step as Step
from .envs.levels import LevelSet as LevelSet
from .envs.meta_episodes import MetaEpisode as MetaEpisode
from .envs.suites.base import Suite as Suite
from .envs.to_gymnasium import to_gymnasium as to_gymnasium
from .envs.grids.perfect import perfect_mazes as perfect_mazes
from .envs.grids.visit_bonus import VisitBonus as VisitBonus
from .experience.queue import LevelQueue as LevelQueue
from .learners.on_policy.a2c import A2C as A2C
from .learners.continual.bandit import Bandit as Bandit
from .learners.world_models.denoised import DenoisedMDP as DenoisedMDP
from .learners.off_policy.dqn import DQN as DQN
from .learners.world_models.dreamer import DreamerV1 as DreamerV1
from .learners.world_models.dreamer_v3 import DreamerV3 as DreamerV3
from .learners.continual.last_layers import BayesianLayers as BayesianLayers
from .learners.continual.owl import OWL as OWL
from .learners.continual.owl import with_bandit as with_bandit
from .learners.exploration.rnd import RND as RND
from .learners.offline.bc import BC as BC
from .learners.offline.iql import IQL as IQL
from .learners.on_policy.ppo import PPO as PPO
from .learners.continual.regularizers import EWC as EWC
from .learners.continual.regularizers import Functional as Functional
from .learners.off_policy.sac import SAC as SAC
from .learners.off_policy.xqc import XQC as XQC
from .learners.on_policy.vpg import VPG as VPG
from .networks.actor_critic import Heads as Heads
from .networks.attention import EntityAttention as EntityAttention
from .studies.comparison import compare as compare
from .runs.presets import preset as preset
from .runs.presets import presets as presets
from .runs.pretrained import pretrained as pretrained
from .runs.run import Run as Run
from .runs.run import load as load
from .studies.sweep import load_sweep as load_sweep
from .studies.sweep import sweep as sweep
from .studies.tuning import tune as tune
from .tracking.trackers import TensorBoard as TensorBoard
from .tracking.trackers import Tracker as Tracker
from .tracking.trackers import WandB as WandB
from .views.methods.attention import attention_video as attention_video
from .views.methods.continual import filmstrip as filmstrip
from .views.methods.continual import plot_along as plot_along
from .views.methods.continual import plot_bars as plot_bars
from .views.methods.continual import plot_tasks as plot_tasks
from .views.plots.heatmaps import plot_map as plot_map
from .views.methods.imagination import plot_imagined as plot_imagined
from .views.methods.world_models import film_model as film_model
from .views.methods.world_models import plot_probes as plot_probes
from .views.methods.curricula import plot_level_scores as plot_level_scores

__version__: str
probes = _probes
wrappers = _wrappers
from .core.options import Options as Options
from .core.transition import Rollout as Rollout
from .core.transition import Transition as Transition
from .learners.off_policy.pqn import PQN as PQN
