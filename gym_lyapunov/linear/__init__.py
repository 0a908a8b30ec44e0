"""Linear models of sampled plants and loops: linearisation, stability, margins and Riccati equations."""

from gym_lyapunov.linear.model import LinearModel, linearize

__all__ = ["LinearModel", "linearize"]
