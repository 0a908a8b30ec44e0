"""Stable-Baselines3 extensions: the two papers' algorithms, a learner that differentiates the plant, and workflows."""

from importlib import import_module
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
    from sb3_ext.workflows.front import Front, ReferencePointError, pareto_front
    from sb3_ext.workflows.papers import paper_figures
    from sb3_ext.workflows.study import run_study

__all__ = [
    "APLRPPO",
    "BestScoreCallback",
    "ControlCallback",
    "Front",
    "MaxMinAPG",
    "MaxMinEvalCallback",
    "MaxMinFuzzyAC",
    "MaxMinPPO",
    "MinReturn",
    "PeriodicCallback",
    "PlantVecEnv",
    "ReferencePointError",
    "Resumable",
    "aplr_factor",
    "design",
    "evaluate_objectives",
    "load_model",
    "make_vec_env",
    "paper_figures",
    "pareto_front",
    "run_study",
    "to_controller",
]
# These workflows load their statistics and plots, which would make every import a third slower.
_LOADED_ON_USE = {
    "Front": "front",
    "ReferencePointError": "front",
    "pareto_front": "front",
    "paper_figures": "papers",
    "run_study": "study",
}


def __getattr__(name: str) -> object:
    """Import a workflow when one of its names is first used."""
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{_LOADED_ON_USE[name]}"), name)
