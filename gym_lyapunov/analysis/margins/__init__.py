"""A controller's margins over a task's whole operating range, in the linearised loop and in runs."""

from gym_lyapunov.analysis.margins.check import MarginCheck, check_margins

__all__ = ["MarginCheck", "check_margins"]
