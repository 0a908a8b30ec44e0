"""Controllers as plain data. Each has one control law, which simulation, proof and export all read."""

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.fuzzy import Fuzzy, Supervisory
from gym_lyapunov.controllers.fuzzy_system import FuzzySystem
from gym_lyapunov.controllers.interface import ControllerInterface, frame
from gym_lyapunov.controllers.kalman_filter import KalmanFilter
from gym_lyapunov.controllers.law import Law
from gym_lyapunov.controllers.lqg import LQG
from gym_lyapunov.controllers.mpc import MPC
from gym_lyapunov.controllers.network import Layer, Network
from gym_lyapunov.controllers.pid import PID, Loop
from gym_lyapunov.controllers.state_feedback import LQR
from gym_lyapunov.controllers.storage import load_controller
from gym_lyapunov.controllers.user_law import UserLaw
from gym_lyapunov.controllers.wiring import ActionMap, Features

__all__ = [
    "LQG",
    "LQR",
    "MPC",
    "PID",
    "ActionMap",
    "Controller",
    "ControllerInterface",
    "Features",
    "Fuzzy",
    "FuzzySystem",
    "KalmanFilter",
    "Law",
    "Layer",
    "Loop",
    "Network",
    "Supervisory",
    "UserLaw",
    "frame",
    "load_controller",
]
