"""Stable-Baselines3 extensions: the two papers' algorithms, a learner that differentiates the plant, and workflows."""

from typing import TYPE_CHECKING

from sb3_ext.algorithms.apg import MaxMinAPG
from sb3_ext.algorithms.aplr import APLRPPO
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.callbacks.evaluation import MaxMinEvalCallback, evaluate_objectives
from sb3_ext.callbacks.monitoring import ControlCallback
from sb3_ext.callbacks.selection import BestScoreCallback
from sb3_ext.checkpoints.snapshot import Resumable
from sb3_ext.convert import load_model, to_controller
from sb3_ext.envs.vec_env import PlantVecEnv, make_vec_env
from sb3_ext.envs.vector_rewards import MinReturn
from sb3_ext.training.aplr_rule import aplr_factor
from sb3_ext.workflows.design import design

if TYPE_CHECKING:
    from sb3_ext.workflows.study import run_study

__all__ = [
    "APLRPPO",
    "BestScoreCallback",
    "ControlCallback",
    "MaxMinAPG",
    "MaxMinEvalCallback",
    "MaxMinFuzzyAC",
    "MaxMinPPO",
    "MinReturn",
    "PeriodicCallback",
    "PlantVecEnv",
    "Resumable",
    "aplr_factor",
    "design",
    "evaluate_objectives",
    "load_model",
    "make_vec_env",
    "run_study",
    "to_controller",
]


def __getattr__(name: str) -> object:
    """Studies load their statistics and plots, which would make every import a third slower."""
    if name != "run_study":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sb3_ext.workflows.study import run_study

    return run_study
