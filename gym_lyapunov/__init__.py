"""Gymnasium envs, controllers and proofs for nonlinear plants. Importing this package registers the envs.

The whole public API is here. It loads neither torch, numba nor matplotlib.
"""

from gym_lyapunov.analysis.margins import MarginCheck, check_margins
from gym_lyapunov.analysis.pareto import dominates, expected_utility, hypervolume, pareto_front
from gym_lyapunov.analysis.scoring import Score, score
from gym_lyapunov.benchmark import PolicyScore, score_policy
from gym_lyapunov.controllers import (
    LQG,
    LQR,
    MPC,
    PID,
    ActionMap,
    Controller,
    ControllerInterface,
    Features,
    Fuzzy,
    FuzzySystem,
    KalmanFilter,
    Law,
    Layer,
    Loop,
    Network,
    Supervisory,
    UserLaw,
    frame,
    load_controller,
)
from gym_lyapunov.envs import make_env
from gym_lyapunov.errors import InputError, NonFiniteError
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.fuzzy import Mamdani, Partition, RuleTable
from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.loop import Trajectory
from gym_lyapunov.pipeline import Candidate, Design, DesignContext, Method, design
from gym_lyapunov.pipeline.fitting import Fit, fit
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Numbers
from gym_lyapunov.simulation import simulate
from gym_lyapunov.symbolic import array
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, tune
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.trim import OperatingPoint, find_operating_point
from gym_lyapunov.verify import Certificate, certify, load_certificate
from gym_lyapunov.wrappers import FuzzyReward, LyapunovFuzzyReward, LyapunovReward, SatisfactionReward

__all__ = [
    "LQG",
    "LQR",
    "MPC",
    "PID",
    "ActionMap",
    "Candidate",
    "Certificate",
    "Controller",
    "ControllerInterface",
    "Design",
    "DesignContext",
    "Features",
    "Fit",
    "Fuzzy",
    "FuzzyReward",
    "FuzzySystem",
    "InputError",
    "KalmanFilter",
    "Law",
    "Layer",
    "LinearModel",
    "Loop",
    "LyapunovFuzzyReward",
    "LyapunovReward",
    "Mamdani",
    "MarginCheck",
    "Method",
    "Network",
    "NonFiniteError",
    "Numbers",
    "OperatingPoint",
    "Parametrization",
    "Partition",
    "Plant",
    "PolicyScore",
    "RuleTable",
    "SatisfactionReward",
    "Score",
    "Supervisory",
    "Task",
    "Trajectory",
    "Tuned",
    "UnsuitedError",
    "UserLaw",
    "array",
    "certify",
    "check_margins",
    "design",
    "dominates",
    "expected_utility",
    "find_operating_point",
    "fit",
    "frame",
    "hypervolume",
    "linearize",
    "load_certificate",
    "load_controller",
    "load_task",
    "make_env",
    "pareto_front",
    "score",
    "score_policy",
    "simulate",
    "to_c",
    "to_onnx",
    "tune",
]
