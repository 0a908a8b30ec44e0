"""`Plant`, and the built-in plants."""

from gym_lyapunov.plants.plant import Plant, Rest

__all__ = ["Plant", "Rest"]
