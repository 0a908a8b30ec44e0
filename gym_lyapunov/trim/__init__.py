"""Trimming: finding the equilibria of a plant, and how they move with its parameters and set-points."""

from gym_lyapunov.trim.equilibria import find_operating_point, find_operating_points
from gym_lyapunov.trim.operating_point import OperatingPoint, OperatingPoints
from gym_lyapunov.trim.problem import Trim

__all__ = ["OperatingPoint", "OperatingPoints", "Trim", "find_operating_point", "find_operating_points"]
