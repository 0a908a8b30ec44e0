"""`Plant`, and the built-in plants."""

from gym_lyapunov.plants.plant import Plant
from gym_lyapunov.plants.proof_scope import ProofScope

__all__ = ["Plant", "ProofScope"]
