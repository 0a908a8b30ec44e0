"""`Plant`, and the built-in plants."""

from gym_lyapunov.plants.duty import Duty
from gym_lyapunov.plants.plant import Plant, Rest

__all__ = ["Duty", "Plant", "Rest"]
