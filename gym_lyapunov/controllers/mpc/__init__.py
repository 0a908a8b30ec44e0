"""Model predictive control on the plant's own equations."""

from gym_lyapunov.controllers.mpc.controller import MPC

__all__ = ["MPC"]
