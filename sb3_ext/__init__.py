"""Stable-Baselines3 extensions: the two papers' algorithms, and the workflows built on them."""

from sb3_ext.aplr import APLRPPO
from sb3_ext.aplr_rule import aplr_factor
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.convert import load_model, to_controller
from sb3_ext.evaluation import MaxMinEvalCallback, evaluate_objectives
from sb3_ext.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.maxmin import MaxMinPPO
from sb3_ext.monitoring import ControlCallback
from sb3_ext.snapshot import Resumable
from sb3_ext.vec_env import PlantVecEnv, make_vec_env
from sb3_ext.vector_rewards import MinReturn
from sb3_ext.workflows.design import design

__all__ = [
    "APLRPPO",
    "ControlCallback",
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
    "to_controller",
]
