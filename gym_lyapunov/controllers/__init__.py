"""Controllers as plain data. Each has one control law, which simulation, proof and export all read."""

from gym_lyapunov.controllers.base import Controller, Law, frame, load_controller
from gym_lyapunov.controllers.fuzzy import Fuzzy, Supervisory
from gym_lyapunov.controllers.fuzzy_system import FuzzySystem
from gym_lyapunov.controllers.network import Layer, Network
from gym_lyapunov.controllers.pid import PID, Loop
from gym_lyapunov.controllers.state_feedback import LQR
from gym_lyapunov.controllers.wiring import ActionMap, Features

__all__ = [
    "LQR",
    "PID",
    "ActionMap",
    "Controller",
    "Features",
    "Fuzzy",
    "FuzzySystem",
    "Law",
    "Layer",
    "Loop",
    "Network",
    "Supervisory",
    "frame",
    "load_controller",
]
