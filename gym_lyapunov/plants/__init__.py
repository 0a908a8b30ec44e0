"""`Plant`, and the built-in plants."""

from gym_lyapunov.plants.plant import Duty, Plant, Rest

__all__ = ["Duty", "Plant", "Rest"]
