"""Gymnasium envs, controllers and proofs for nonlinear plants. Importing this package registers the envs."""

from gym_lyapunov.controllers import load_controller
from gym_lyapunov.envs import make_env
from gym_lyapunov.errors import InputError, NonFiniteError
from gym_lyapunov.loop import simulate
from gym_lyapunov.plants import Plant
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify import certify, load_certificate

__all__ = [
    "InputError",
    "NonFiniteError",
    "Plant",
    "Task",
    "certify",
    "load_certificate",
    "load_controller",
    "load_task",
    "make_env",
    "simulate",
]
